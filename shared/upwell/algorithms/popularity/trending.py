"""The same for everyone: `popular` is all-time activity, and `trending` the recent rate of it.

The rate is averaged over the ladder of half-lives, which weighs an act by about 1 / its age. That
has no time scale of its own, so it suits a busy site and a quiet one alike. Real time ages
an act as well, so that what was read last year is not trending on a site where little happens.
"""

from typing import Any

import numpy as np

from upwell.algorithms.base import Signal, Taste
from upwell.base.arrays import Array, Items, Mask, Scores, best, distinct, kernel
from upwell.state.activity import HALF_LIVES, RUNGS, activity_of, age_ms
from upwell.state.popularity import (
    FIRST_TICK,
    FIRST_TIME,
    LAST_TICK,
    SECOND_TICK,
    SECOND_TIME,
    TOUCHES_KEPT,
    Popularity,
)

_ACTS_BETWEEN_SORTS = 2048
_MS_BETWEEN_SORTS = 6 * 3_600_000
_SORTS_AFTER_A_SILENCE = 40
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
        self._factors = mix * popularity.activity.decay()
        self._acts_sorted = self._acts_ranked = -1
        self._aged_when_sorted = (-1, -1)

    def encode(self, taste: Taste) -> Array:
        popularity = self._popularity
        if self._acts_ranked != popularity.added or len(self._order) != len(popularity.values):
            self._rank()
        return self._factors

    def propose(self, query: Array, allowed: Mask, count: int) -> Items:
        """Short only if no other item is allowed."""
        activity, known = self._popularity.activity, (self._leaders, self._touched, self._order)
        return _propose(*known, allowed, count, activity.since, activity.before, query)

    def score(self, query: Array, items: Items) -> Scores:
        activity = self._popularity.activity
        return _scores(items, activity.since, activity.before, query)

    def _rank(self) -> None:
        popularity, activity = self._popularity, self._popularity.activity
        item_count, self._factors = len(popularity.values), self._mix * activity.decay()
        patience = min(max(_ACTS_BETWEEN_SORTS, item_count // 16), TOUCHES_KEPT)
        # Time reorders items that have had no acts, and so does paying for a silence.
        aged = (popularity.time // _MS_BETWEEN_SORTS, int(activity.paid * _SORTS_AFTER_A_SILENCE))
        is_stale = popularity.added - self._acts_sorted > patience or aged != self._aged_when_sorted
        if is_stale or len(self._order) != item_count:
            self._order = self._sorted(np.arange(item_count, dtype=np.int32))
            self._acts_sorted, self._aged_when_sorted = popularity.added, aged
        self._touched = distinct(popularity.items_since(self._acts_sorted))
        contenders = distinct(np.concatenate([self._order[: 2 * _LEADERS], self._touched]))
        self._leaders = self._sorted(contenders)[:_LEADERS]
        self._acts_ranked = popularity.added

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
        dates, known = self._popularity.dates, self._popularity.activity
        shares = known.since, known.before, known.shares()
        return _details(items, *shares, dates, known.now, self._last_tick, *known.present)


@kernel
def _details(
    items: Items,
    since: Array,
    before: Array,
    shares: Array,
    dates: Array,
    now: int,
    last_tick: int,
    time: int,
    divide: int,
    unpaid_ms: int,
) -> Array:
    found = np.zeros((len(_DETAILED_RUNGS) + 4, len(items)), np.float32)
    for at in range(len(items)):
        item = items[at]
        for row in range(len(_DETAILED_RUNGS)):
            share = activity_of(since, before, shares, item, _DETAILED_RUNGS[row])
            found[row, at] = max(share, 1e-12)
        # An item dates from its second user, so that one backdated event does not make it old.
        born = dates[item, SECOND_TICK] or dates[item, FIRST_TICK]
        born_time = dates[item, SECOND_TIME] or dates[item, FIRST_TIME]
        row = len(_DETAILED_RUNGS)
        if born:
            found[row, at] = min(max(now - born, 1), _OLDEST)  # 0 is for an item with no acts
            found[row + 1, at] = min(max(now - dates[item, LAST_TICK], 0), _OLDEST)
            minutes = age_ms(born_time, time, divide, unpaid_ms) / 60_000
            found[row + 2, at] = minutes if now - born < _OLDEST else 1e7
            # How long it had been around when the user was last here, and so had its chance.
            found[row + 3, at] = min(max(last_tick - born, 0), _OLDEST) if last_tick else 0
        else:
            found[row + 1, at] = _OLDEST
    return found


@kernel
def _scores(items: Items, since: Array, before: Array, factors: Array) -> Scores:
    scores = np.zeros(len(items), np.float32)
    for at in range(len(items)):
        if items[at] < len(since):
            total = 0.0
            for rung in range(RUNGS):
                total += activity_of(since, before, factors, items[at], rung)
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
    since: Array,
    before: Array,
    factors: Array,
) -> Items:
    found = _first_allowed(leaders, allowed, count)
    if len(found) == count:
        return found
    behind = _first_allowed(order, allowed, 2 * count)
    items = distinct(
        np.concatenate((found, behind, _first_allowed(touched, allowed, len(touched))))
    )
    return best(items, _scores(items, since, before, factors), count)
