"""Experiments: who gets which variant, and how the variants compare.

The unit is the user. A rate is the share of a variant's users who clicked, or bought, something
from one of its lists; one user's many lists are not independent, so they are not counted apart.
"""

import math
import secrets
from bisect import bisect
from itertools import accumulate
from statistics import NormalDist
from typing import Any, NamedTuple

from xxhash import xxh3_64_hexdigest, xxh3_64_intdigest

from upwell.schema.queries import Query, Scenario
from upwell.settings import Experiment, Settings

FALSE_POSITIVE_RATE = 0.05
OUTCOMES = ("clicked", "bought")


class Ticket(NamedTuple):
    """What a `recommendation_id` carries, so that an event can be credited with no look-up."""

    arm: str  # a hash of the experiment and the variant
    unit: str  # a hash of the user

    def recommendation_id(self) -> str:
        return f"{secrets.token_hex(6)}-{self.arm}-{self.unit}"

    @classmethod
    def within(cls, recommendation_id: str) -> "Ticket | None":
        parts = recommendation_id.split("-")
        return cls(*parts[1:]) if list(map(len, parts)) == [12, 16, 16] else None


class Assignment(NamedTuple):
    experiment: str
    variant: str
    options: Scenario
    ticket: Ticket


def arm_of(experiment: str, variant: str) -> str:
    return xxh3_64_hexdigest(repr((experiment, variant)).encode())


def unit_of(user: str) -> str:
    return xxh3_64_hexdigest(user.encode())


def variant_of(name: str, experiment: Experiment, user: str) -> str:
    """The same in every process, and independent between experiments."""
    bounds = list(accumulate(variant.weight for variant in experiment.variants.values()))
    draw = xxh3_64_intdigest(repr((name, user)).encode()) >> 11
    return list(experiment.variants)[bisect(bounds, draw / 2**53 * bounds[-1])]


def assigned(settings: Settings, query: Query) -> Assignment | None:
    """A request that names its own strategy stays out, since a variant could not change it."""
    for name, experiment in settings.experiments.items():
        if query.user_id and not query.strategy and experiment.scenario == query.scenario:
            variant = variant_of(name, experiment, query.user_id)
            ticket = Ticket(arm_of(name, variant), unit_of(query.user_id))
            return Assignment(name, variant, experiment.variants[variant].options, ticket)
    return None


def results(counts: dict[str, tuple[int, ...]]) -> list[dict[str, Any]]:
    """From each variant's users, clickers and buyers. The first variant is the control."""
    control = next(iter(counts.values()))
    # Each of the other variants is compared with it, and they share the rate of false alarms.
    alarm = FALSE_POSITIVE_RATE / max(1, len(counts) - 1)
    found = []
    for name, own in counts.items():
        found.append(result := {"variant": name, "users": own[0]})
        for at, outcome in enumerate(OUTCOMES, 1):
            rate, low, high = _wilson(own[at], own[0], FALSE_POSITIVE_RATE)
            result[outcome] = figures = {"users": own[at], "rate": rate, "interval": [low, high]}
            if len(found) > 1:
                change, low, high = _difference((own[at], own[0]), (control[at], control[0]), alarm)
                significant = low > 0 or high < 0
                figures["against_control"] = {
                    "difference": change,
                    "interval": [low, high],
                    "significant": significant,
                }
    return found


def _wilson(successes: int, trials: int, alarm: float) -> tuple[float, float, float]:
    if not trials:
        return 0.0, 0.0, 1.0
    z, rate = NormalDist().inv_cdf(1 - alarm / 2), successes / trials
    centre = successes + z * z / 2
    reach = z * math.sqrt(successes * (1 - rate) + z * z / 4)
    return (
        rate,
        max(0.0, (centre - reach) / (trials + z * z)),
        min(1.0, (centre + reach) / (trials + z * z)),
    )


def _difference(
    own: tuple[int, int], control: tuple[int, int], alarm: float
) -> tuple[float, float, float]:
    """Newcombe's hybrid score interval (1998)."""
    (rate, low, high), (base, base_low, base_high) = _wilson(*own, alarm), _wilson(*control, alarm)
    change = rate - base
    return (
        change,
        change - math.hypot(rate - low, base_high - base),
        change + math.hypot(high - rate, base - base_low),
    )
