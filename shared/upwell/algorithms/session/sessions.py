"""Signals from the latest acts alone, which therefore follow a change within moments.

`session-knn` is VMIS-kNN (Kersbergen et al., "Serenade", 2022): among the most recent visits that
share an item with this one, the most alike vote for their items. `recent-users` does the same with
whole users. `just-after` is fast-decaying co-occurrence: what people went on to from these items.
`hot` is the last few hundred acts of everyone.
"""

import numpy as np

from upwell.algorithms.base import Signal, Taste
from upwell.algorithms.parts.tally import Tallied, Tally, tally, unless_empty
from upwell.base.arrays import Array, Items, Scores, best, kernel
from upwell.state.activity import age_ms, freshness
from upwell.state.popularity import Popularity
from upwell.state.recent import (
    LIKED,
    NEXT_IN_VISIT,
    RING,
    SAME_ITEM,
    SAME_USER,
    USER,
    USER_LENGTH,
    VISIT_LENGTH,
    VISIT_START,
    before,
    latest,
    latest_of_user,
    slot,
)

JUST_AFTER_DETAILS = ("around", "next")
HOT_DETAILS = ("32 acts", "2 acts", "8 acts", "5 minutes", "1 hour", "128 first acts")
NEIGHBOUR_DETAILS = ("score", "lately")
_HOT_ACTS = 384
_ITEMS = 30  # of the taste, to find neighbours by
_ACTS = 540  # read over all of those items
_NEIGHBOURS = 32
_VOTES = 48  # of one neighbour
_FOLLOWED_ITEMS, _FOLLOWED_ACTS = 3, 128


def signals(popularity: Popularity) -> dict[str, Signal]:
    return {
        "session-knn": Neighbours(popularity, by_visit=True),
        "recent-users": Neighbours(popularity, by_visit=False),
        "hot": Hot(popularity),
        "just-after": JustAfter(popularity),
    }


class Neighbours(Tallied):
    def __init__(self, popularity: Popularity, *, by_visit: bool) -> None:
        self._recent = popularity.recent
        self._by_visit = by_visit

    def encode(self, taste: Taste) -> Tally | None:
        ring, written = self._recent.ring[1:4], self._recent.written
        return unless_empty(_neighbours(*taste[:3], self._by_visit, *ring, written))


class JustAfter(Tallied):
    def __init__(self, popularity: Popularity) -> None:
        self._recent = popularity.recent

    def encode(self, taste: Taste) -> Tally | None:
        return unless_empty(_followers(*taste[:3], *self._recent.ring[1:3], self._recent.written))


class Hot(Tallied):
    def __init__(self, popularity: Popularity) -> None:
        self._popularity = popularity
        self._seen, self._tally = (0, 0), self._counted()

    def encode(self, taste: Taste) -> Tally | None:
        if self._seen != (seen := (self._popularity.added, self._popularity.erasures)):
            self._seen, self._tally = seen, self._counted()
        return self._tally

    def _counted(self) -> Tally | None:
        recent, present = self._popularity.recent, self._popularity.activity.present
        return unless_empty(_latest(recent.ring.acts, recent.written, *present))


@kernel
def _latest(
    acts: Array, written: int, time: int, divide: int, unpaid_ms: int
) -> tuple[Items, Array, Array]:
    voted, votes, count = np.empty(_HOT_ACTS, np.int32), np.empty((_HOT_ACTS, 6), np.float32), 0
    age = 0  # in acts; those of one tie are all as old as its last
    for back in range(min(written, _HOT_ACTS)):
        act = acts[slot(written - back)]
        age = age if act["tick"] == acts[slot(written - age)]["tick"] else back
        elapsed = age_ms(act["time"], time, divide, unpaid_ms)
        minutes, worth = elapsed / 60_000, freshness(elapsed)
        halvings = (age / 32, age / 2, age / 8, minutes / 5, minutes / 60, age / 128)
        for column in range(6):
            vote = worth * np.exp2(-halvings[column]) if halvings[column] < 14 else 0
            votes[count, column] = vote * (1 if act["first"] else 0.3 * (column < 5))
        voted[count] = act["item"]
        count += act["weight"] > 0
    return tally(voted[:count], votes[:count])


@kernel
def _sharers(
    items: Items, weights: Scores, links: Array, item_heads: Array, written: int
) -> tuple[Array, Scores]:
    """The latest acts on these items, and what each says: more on a rare item, less with age."""
    used = min(len(items), _ITEMS)
    depth, oldest = min(_ACTS // max(used, 1), 150), max(written - RING, 0)
    numbers, reached = np.empty(used, np.int64), np.zeros(used, np.int64)
    for index in range(used):
        numbers[index] = latest(item_heads, items[index], written)
    acts, pulls = np.empty(used * depth, np.int64), np.empty(used * depth, np.float32)
    sources, count = np.empty(used * depth, np.uint32), 0
    # Chains are walked side by side, a step of each in turn, so that their cache misses overlap.
    for step in range(depth):
        fading = 1 - step / (2 * depth)
        for index in range(used):
            if numbers[index]:
                acts[count], sources[count], pulls[count] = numbers[index], index, fading
                count, reached[index] = count + 1, step + 1
                numbers[index] = before(links, numbers[index], SAME_ITEM, written)
    worths = np.empty(used, np.float32)
    for index in range(used):
        rarity = np.log(2 + (written - max(numbers[index], oldest)) / (reached[index] + 1))
        worths[index] = weights[index] * rarity
    for at in range(count):
        pulls[at] *= worths[sources[at]]
    return acts[:count], pulls[:count]


@kernel
def _nearest(
    acts: Array, pulls: Scores, user: int, by_visit: bool, links: Array, heads: Array, written: int
) -> tuple[Array, Scores]:
    """The visits or users behind these acts that are most alike, and how alike.

    A neighbour is known by its visit's first act, or by its user's last.
    """
    slots, overlaps = np.empty(len(acts) + 1, np.int32), np.empty((len(acts) + 1, 1), np.float32)
    count, oldest = 0, max(written - RING, 0)
    for at in range(len(acts)):
        place = slot(acts[at])
        if by_visit:
            neighbour = acts[at] - links[place, VISIT_START]
        else:
            neighbour = latest_of_user(links, heads, links[place, USER], written)
        slots[count], overlaps[count, 0] = slot(neighbour), pulls[at]
        is_another = links[place, USER] != np.int32(user)
        count += is_another & (links[place, LIKED] >= 0) & (neighbour > oldest)
    slots, overlaps, _ = tally(slots[:count], overlaps[:count])
    likeness = np.empty(len(slots), np.float32)
    for at in range(len(slots)):
        length = links[slots[at], VISIT_LENGTH if by_visit else USER_LENGTH]
        likeness[at] = overlaps[at, 0] / np.sqrt(np.float32(length + 3)) * (length > 1)
    chosen = best(np.arange(len(slots), dtype=np.int32), likeness, _NEIGHBOURS)
    numbers, kept = np.empty(len(chosen), np.int64), np.empty(len(chosen), np.float32)
    for at in range(len(chosen)):
        kept[at] = likeness[chosen[at]]
        numbers[at] = written - slot(written - slots[chosen[at]]) if kept[at] > 0 else 0
    return numbers, kept


@kernel
def _neighbours(
    items: Items,
    weights: Scores,
    user: int,
    by_visit: bool,
    links: Array,
    item_heads: Array,
    user_heads: Array,
    written: int,
) -> tuple[Items, Array, Array]:
    acts, pulls = _sharers(items, weights, links, item_heads, written)
    numbers, likeness = _nearest(acts, pulls, user, by_visit, links, user_heads, written)
    voted = np.empty(len(numbers) * _VOTES + 1, np.int32)
    votes, count = np.empty((len(voted), 2), np.float32), np.uint64(0)
    for step in range(_VOTES):
        fading = np.float32(1 if by_visit else 1 / (1 + step / 8))
        for at in range(len(numbers)):
            number = numbers[at]
            if number:
                vote, voted[count] = likeness[at] * likeness[at], links[slot(number), LIKED]
                votes[count, 0] = vote * fading
                votes[count, 1] = vote * np.float32(32) / np.float32(32 + written - number)
                count += np.uint64(voted[count] >= 0)
                if by_visit:
                    numbers[at] = _next_in_visit(links, number)
                else:
                    numbers[at] = before(links, number, SAME_USER, written)
    return tally(voted[:count], votes[:count])


@kernel
def _next_in_visit(links: Array, number: int) -> int:
    onward = links[slot(number), NEXT_IN_VISIT]
    return number + onward if number and onward else 0


@kernel
def _followers(
    items: Items, weights: Scores, user: int, links: Array, item_heads: Array, written: int
) -> tuple[Items, Array, Array]:
    voted = np.empty(_FOLLOWED_ITEMS * _FOLLOWED_ACTS * 3, np.int32)
    votes, count = np.zeros((len(voted), 2), np.float32), 0
    for index in range(min(len(items), _FOLLOWED_ITEMS)):
        first, total, freshness = count, 2.0, 1.0
        number = latest(item_heads, items[index], written)
        for _ in range(_FOLLOWED_ACTS >> index):
            if not number:
                break
            own = slot(number)
            if links[own, USER] != np.int32(user) and links[own, LIKED] >= 0:
                following, is_first = _next_in_visit(links, number), not links[own, VISIT_START]
                preceding = 0 if is_first else before(links, number, SAME_USER, written)
                others = (following, _next_in_visit(links, following), preceding)
                for place in range(3):
                    if others[place] and links[slot(others[place]), LIKED] >= 0:
                        voted[count] = links[slot(others[place]), LIKED]
                        votes[count, 0] = freshness * (1 if place == 0 else 0.5)
                        votes[count, 1] = freshness * (place == 0 and index == 0)
                        count += 1
                if following:
                    total, freshness = total + freshness, freshness * 0.975
            number = before(links, number, SAME_ITEM, written)
        for at in range(first, count):
            for column in range(2):
                votes[at, column] *= weights[index] / (total * (1 << index))
    return tally(voted[:count], votes[:count])
