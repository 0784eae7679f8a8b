"""The same for everyone: `popular` is all-time activity, and `trending` the recent rate of it.

The rate is averaged over the ladder of half-lives, which weighs an act by about 1 / its age. That
has no time scale of its own, so it suits a busy site and a quiet one alike.
"""

from typing import Any

import numpy as np

from upwell.arrays import Array, Items, Mask, Scores, best, distinct, kernel
from upwell.mirror.popularity import FIRST_TICK, FIRST_TIME, HALF_LIVES, LAST_TICK, Popularity
from upwell.mirror.recent import RING
from upwell.signals.base import Signal, Taste

_ACTS_BETWEEN_SORTS = 2048
_LEADERS = 384
_SHORTEST_HALF_LIFE = 512  # over fewer events, a rate is mostly noise
_OLDEST = 1_000_000  # ticks; the switch's replay is too short to tell greater ages apart
_DETAILED_RUNGS = (0, 1, 2, 3, 4, 5, 6, 10)
DETAILS = (
    *(f"share {HALF_LIVES[rung]:g}" for rung in _DETAILED_RUNGS),
    *("age", "idle", "minutes", "passed over"),
)
AGE_COLUMN = DETAILS.index("age")


def signals(popularity: Popularity) -> dict[str, Signal]:
    rates = np.where(HALF_LIVES >= _SHORTEST_HALF_LIFE, _SHORTEST_HALF_LIFE / HALF_LIVES, 0)
    rates[-1] = rates[-2] / 8  # so that even the oldest backfill is in order
    return {
        "trending": Trending(popularity, rates),
        "popular": Ranking(popularity, np.isinf(HALF_LIVES).astype(np.float64)),
    }


class Ranking:
    """A mix of half-lives. Sorting every item is rare: between sorts, only the leaders and the
    items that had activity since are ranked afresh.
    """

    def __init__(self, popularity: Popularity, mix: Array) -> None:
        self._popularity = popularity
        self._mix = mix
        self._order = self._touched = self._leaders = np.empty(0, np.int32)
        self._factors = mix
        self._acts_sorted = self._acts_ranked = -1

    def encode(self, taste: Taste) -> Array:
        popularity = self._popularity
        if self._acts_ranked != popularity.recent.written or len(self._order) != len(
            popularity.values
        ):
            self._rank()
        return self._factors

    def propose(self, query: Array, allowed: Mask, count: int) -> Items:
        """Short only if no other item is allowed."""
        values = self._popularity.values
        return _propose(self._leaders, self._touched, self._order, allowed, count, values, query)

    def score(self, query: Array, items: Items) -> Scores:
        return _scores(items, self._popularity.values, query)

    def _rank(self) -> None:
        popularity = self._popularity
        values, self._factors = popularity.values, self._mix * popularity.decay()
        recent = popularity.recent
        patience = min(max(_ACTS_BETWEEN_SORTS, len(values) // 16), RING)
        if recent.written - self._acts_sorted > patience or len(self._order) != len(values):
            self._order = self._sorted(np.arange(len(values), dtype=np.int32))
            self._acts_sorted = recent.written
        self._touched = distinct(recent.items_since(self._acts_sorted))
        contenders = distinct(np.concatenate([self._order[: 2 * _LEADERS], self._touched]))
        self._leaders = self._sorted(contenders)[:_LEADERS]
        self._acts_ranked = popularity.recent.written

    def _sorted(self, items: Items) -> Items:
        # A score's bits sort as it does, and the id breaks ties alike in every process.
        scores = self.score(self._factors, items).view(np.int32).astype(np.int64)
        return (np.sort(-scores << 32 | items) & 0xFFFFFFFF).astype(np.int32)


class Trending(Ranking):
    """Its details are each half-life's share of all activity, and an item's ages."""

    def encode(self, taste: Taste) -> Any:
        self._last_tick = taste.last_tick
        return super().encode(taste)

    def details(self, query: Array, items: Items) -> Array:
        known = self._popularity
        return _details(
            items, known.values, known.dates, known.shares(), known.now, known.time, self._last_tick
        )


@kernel
def _details(
    items: Items, values: Array, dates: Array, shares: Array, now: int, time: int, last_tick: int
) -> Array:
    found = np.zeros((len(_DETAILED_RUNGS) + 4, len(items)), np.float32)
    for at in range(len(items)):
        item = items[at]
        for row in range(len(_DETAILED_RUNGS)):
            rung = _DETAILED_RUNGS[row]
            found[row, at] = max(values[item, rung] * shares[rung], 1e-12)
        first, row = dates[item, FIRST_TICK], len(_DETAILED_RUNGS)
        if first:
            found[row, at] = min(now - first, _OLDEST)
            found[row + 1, at] = min(now - dates[item, LAST_TICK], _OLDEST)
            found[row + 2, at] = (
                (time - dates[item, FIRST_TIME]) / 60_000 if now - first < _OLDEST else 1e7
            )
            # How long it had been around when the user was last here, and so had its chance.
            found[row + 3, at] = min(max(last_tick - first, 0), _OLDEST) if last_tick else 0
        else:
            found[row + 1, at] = _OLDEST
    return found


@kernel
def _scores(items: Items, values: Array, factors: Array) -> Scores:
    scores = np.zeros(len(items), np.float32)
    for at in range(len(items)):
        if items[at] < len(values):
            total = 0.0
            for rung in range(len(factors)):
                total += values[items[at], rung] * factors[rung]
            scores[at] = total if total > 0 else 0
    return scores


@kernel
def _first_allowed(items: Items, allowed: Mask, count: int) -> Items:
    found, held = np.empty(min(count, len(items)), np.int32), 0
    for item in items:
        if held == count:
            break
        if item < len(allowed) and allowed[item]:
            found[held], held = item, held + 1
    return found[:held]


@kernel
def _propose(
    leaders: Items,
    touched: Items,
    order: Items,
    allowed: Mask,
    count: int,
    values: Array,
    factors: Array,
) -> Items:
    found = _first_allowed(leaders, allowed, count)
    if len(found) == count:
        return found
    behind = _first_allowed(order, allowed, 2 * count)
    items = distinct(
        np.concatenate((found, behind, _first_allowed(touched, allowed, len(touched))))
    )
    return best(items, _scores(items, values, factors), count)
