"""The same for everyone: `popular` is all-time activity, and `trending` the recent rate of it.

The rate is averaged over the ladder of half-lives, which weighs an act by about 1 / its age. That
has no time scale of its own, so it suits a busy site and a quiet one alike.
"""

import numpy as np

from upwell.arrays import Array, Items, Mask, Scores, best, distinct, kernel
from upwell.mirror.popularity import HALF_LIVES, Popularity
from upwell.signals.base import Signal, Taste

_LEADERS = 512
_SHORTEST_HALF_LIFE = 512  # over fewer events, a rate is mostly noise


def signals(popularity: Popularity) -> dict[str, Signal]:
    rates = np.where(HALF_LIVES >= _SHORTEST_HALF_LIFE, _SHORTEST_HALF_LIFE / HALF_LIVES, 0)
    rates[-1] = rates[-2] / 8  # so that even the oldest backfill is in order
    return {
        "trending": Ranking(popularity, rates),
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
        if self._acts_ranked != popularity.acts_seen or len(self._order) != len(popularity.values):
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
        touched = popularity.touched_since(self._acts_sorted)
        if touched is None or len(self._order) != len(values):
            self._order = self._sorted(np.arange(len(values), dtype=np.int32))
            self._acts_sorted, touched = popularity.acts_seen, self._order[:0]
        self._touched = distinct(touched)
        contenders = distinct(np.concatenate([self._order[: 2 * _LEADERS], self._touched]))
        self._leaders = self._sorted(contenders)[:_LEADERS]
        self._acts_ranked = popularity.acts_seen

    def _sorted(self, items: Items) -> Items:
        # A score's bits sort as it does, and the id breaks ties alike in every process.
        scores = self.score(self._factors, items).view(np.int32).astype(np.int64)
        return (np.sort(-scores << 32 | items) & 0xFFFFFFFF).astype(np.int32)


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
