"""What an evaluation reports. The fields are the keys of its JSON."""

from dataclasses import asdict, dataclass, field
from typing import Any

import orjson

from upwell.evaluation.intervals import Estimate
from upwell.evaluation.outcomes import Plan


@dataclass(frozen=True)
class Quality:
    ndcg: Estimate
    hit_rate: Estimate
    mrr: Estimate
    coverage: float  # the share of all items that some list held
    novelty: float | None  # in bits; None if every list was empty


@dataclass(frozen=True)
class Lift:
    """The default's NDCG as a multiple of the best other strategy's."""

    over: str
    ratio: Estimate


@dataclass(frozen=True)
class Group:
    definition: str
    questions: int
    users: int
    strategies: dict[str, Quality]  # by overall NDCG, best first; empty if there is no question
    branches: dict[str, float]  # the share of the default's lists that each served
    lift: Lift | None  # None without the default, or without another strategy that hit


@dataclass(frozen=True)
class RatingError:
    rmse: float
    mae: float
    ratings: int


@dataclass(frozen=True)
class Log:
    files: list[str]
    events: int
    users: int
    items: int
    rejected: int  # rows, of all the files
    first_rejects: list[str]


@dataclass(frozen=True)
class Report:
    log: Log
    plan: Plan
    groups: dict[str, Group]  # "all" comes first
    ratings: dict[str, RatingError] = field(default_factory=dict)  # by enabled rating model
    left_out: list[str] = field(default_factory=list)  # methods that had nothing to go on

    @property
    def overall(self) -> Group:
        return self.groups["all"]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def to_json(self) -> str:
        return orjson.dumps(self, option=orjson.OPT_INDENT_2).decode()

    def to_html(self) -> str:
        """One page that needs no other file and no script."""
        from upwell.evaluation.page import render

        return render(self)
