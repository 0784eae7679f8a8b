"""What the API answers: one definition for serving, its OpenAPI page and the client."""

from typing import Any, NotRequired

from typing_extensions import TypedDict


class Reason(TypedDict):
    """A signal's share in an item's score, with the user's items behind it; or a rule."""

    signal: NotRequired[str]
    share: NotRequired[float]
    because: NotRequired[list[str]]
    rule: NotRequired[str]


class ListedItem(TypedDict):
    """Also holds the `fields` that were asked for."""

    item_id: str
    score: float
    shelf: NotRequired[str]
    reasons: NotRequired[list[Reason]]


class Recommendations(TypedDict):
    recommendation_id: str
    strategy: str
    next_cursor: str | None
    items: list[ListedItem]
    degraded: NotRequired[bool]  # Redis did not answer, so this is from what the process last knew
    experiment: NotRequired[str]
    variant: NotRequired[str]


class Absence(TypedDict):
    item_id: str
    listed: bool
    reason: str
    detail: str
    rank: int | None


class Rating(TypedDict):
    item_id: str
    rating: float


class Ratings(TypedDict):
    strategy: str
    scale: tuple[float, float]
    ratings: list[Rating]


class Interest(TypedDict):
    value: str | float
    score: float
    new: bool  # none of the user's latest items has it


class Interests(TypedDict):
    field: str
    values: list[Interest]


class Accepted(TypedDict):
    accepted: int
    applied: bool
    not_stored: NotRequired[dict[str, int]]  # once applied: how many messages, by the reason
    trimmed: NotRequired[int]  # once applied: how many of its users' oldest events it pushed out
    ignored_fields: NotRequired[list[str]]  # so that a misspelt one is noticed


class Strategy(TypedDict):
    name: str
    ready: bool
    ndcg: NotRequired[float]  # at 10, on the traffic that the last refresh held back


class Strategies(TypedDict):
    strategies: list[Strategy]
    switch: dict[str, Any]


class Scenarios(TypedDict):
    scenarios: list[str]
    reload_error: str | None


class Experiment(TypedDict):
    name: str
    scenario: str | None
    variants: list[dict[str, Any]]


class Experiments(TypedDict):
    experiments: list[Experiment]
