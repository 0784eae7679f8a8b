"""Signals from the latest acts alone, which therefore follow a change within moments.

`session-knn` is VMIS-kNN (Kersbergen et al., "Serenade", 2022): among the most recent visits that
share an item with this one, the most alike vote for their items. `recent-users` does the same with
whole users. `just-after` is fast-decaying co-occurrence: what people went on to from these items.
`hot` is the last few hundred acts of everyone.
"""

import numpy as np

from upwell.arrays import Array, Items, Scores, best, kernel
from upwell.mirror.popularity import Popularity
from upwell.mirror.recent import (
    NEXT_IN_VISIT,
    RING,
    SAME_ITEM,
    SAME_USER,
    USER_LENGTH,
    VISIT_LENGTH,
    VISIT_START,
    before,
    latest,
    latest_of_user,
    slot,
)
from upwell.signals.base import Signal, Taste
from upwell.signals.tally import Tallied, Tally, tally, unless_empty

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
        ring, written = self._recent.ring[:4], self._recent.written
        return unless_empty(_neighbours(*taste[:3], self._by_visit, *ring, written))


class JustAfter(Tallied):
    def __init__(self, popularity: Popularity) -> None:
        self._recent = popularity.recent

    def encode(self, taste: Taste) -> Tally | None:
        return unless_empty(_followers(*taste[:3], *self._recent.ring[:3], self._recent.written))


class Hot(Tallied):
    def __init__(self, popularity: Popularity) -> None:
        self._popularity = popularity
        self._written, self._tally = -1, unless_empty(_latest(popularity.recent.ring.acts, 0, 0))

    def encode(self, taste: Taste) -> Tally | None:
        recent = self._popularity.recent
        if self._written != recent.written:
            found = _latest(recent.ring.acts, recent.written, self._popularity.time)
            self._written, self._tally = recent.written, unless_empty(found)
        return self._tally


@kernel
def _latest(acts: Array, written: int, time: int) -> tuple[Items, Array, Items]:
    voted, votes, count = np.empty(_HOT_ACTS, np.int32), np.empty((_HOT_ACTS, 6), np.float32), 0
    for age in range(min(written, _HOT_ACTS)):
        act = acts[slot(written - age)]
        minutes = (time - act["time"]) / 60_000
        halvings = (age / 32, age / 2, age / 8, minutes / 5, minutes / 60, age / 128)
        for column in range(6):
            vote = np.exp2(-halvings[column]) if halvings[column] < 14 else 0
            votes[count, column] = vote * (1 if act["first"] else 0.3 * (column < 5))
        voted[count] = act["item"]
        count += act["weight"] > 0
    return tally(voted[:count], votes[:count])


@kernel
def _neighbours(
    items: Items,
    weights: Scores,
    user: int,
    by_visit: bool,
    acts: Array,
    links: Array,
    item_heads: Array,
    user_heads: Array,
    written: int,
) -> tuple[Items, Array, Items]:
    # Chains are walked side by side, a step of each in turn, so that their cache misses overlap.
    used = min(len(items), _ITEMS)
    depth, oldest = min(_ACTS // max(used, 1), 150), max(written - RING, 0)
    numbers, reached = np.empty(used, np.int64), np.zeros(used, np.int64)
    for index in range(used):
        numbers[index] = latest(item_heads, items[index], written)
    visited, count = np.empty((used * depth, 3), np.int64), 0
    for step in range(depth):
        for index in range(used):
            if numbers[index]:
                visited[count, 0], visited[count, 1], visited[count, 2] = (
                    numbers[index],
                    index,
                    step,
                )
                count, reached[index] = count + 1, step + 1
                numbers[index] = before(links, numbers[index], SAME_ITEM, written)
    pulls = np.empty(used, np.float32)
    for index in range(used):
        rarity = np.log(2 + (written - max(numbers[index], oldest)) / (reached[index] + 1))
        pulls[index] = weights[index] * rarity

    # A neighbour is known by the ring slot of its visit's first act, or of its user's last.
    slots, overlaps, found = np.empty(count + 1, np.int32), np.empty((count + 1, 1), np.float32), 0
    for at in range(count):
        act = acts[slot(visited[at, 0])]
        if by_visit:
            neighbour = visited[at, 0] - links[slot(visited[at, 0]), VISIT_START]
        else:
            neighbour = latest_of_user(acts, user_heads, act["user"], written)
        slots[found] = slot(neighbour)
        overlaps[found, 0] = pulls[visited[at, 1]] * (1 - visited[at, 2] / (2 * depth))
        found += (act["user"] != user) & (act["weight"] > 0) & (neighbour > oldest)
    slots, overlaps, _ = tally(slots[:found], overlaps[:found])
    likeness = np.empty(len(slots), np.float32)
    for at in range(len(slots)):
        length = links[slots[at], VISIT_LENGTH if by_visit else USER_LENGTH]
        likeness[at] = overlaps[at, 0] / np.sqrt(np.float32(length + 3)) * (length > 1)

    nearest = best(np.arange(len(slots), dtype=np.int32), likeness, _NEIGHBOURS)
    numbers = np.empty(len(nearest), np.int64)
    for at in range(len(nearest)):
        numbers[at] = (written - (written - slots[nearest[at]]) % RING) * (
            likeness[nearest[at]] > 0
        )
    voted = np.empty(len(nearest) * _VOTES + 1, np.int32)
    votes, count = np.empty((len(voted), 2), np.float32), 0
    for step in range(_VOTES):
        fading = np.float32(1 if by_visit else 1 / (1 + step / 8))
        for at in range(len(nearest)):
            number = numbers[at]
            if number:
                vote, voted[count] = likeness[nearest[at]] ** 2, acts[slot(number)]["item"]
                votes[count, 0] = vote * fading
                votes[count, 1] = vote * np.float32(32) / np.float32(32 + written - number)
                count += acts[slot(number)]["weight"] > 0
                if by_visit:
                    onward = links[slot(number), NEXT_IN_VISIT]
                    numbers[at] = number + onward if onward else 0
                else:
                    numbers[at] = before(links, number, SAME_USER, written)
    return tally(voted[:count], votes[:count])


@kernel
def _followers(
    items: Items,
    weights: Scores,
    user: int,
    acts: Array,
    links: Array,
    item_heads: Array,
    written: int,
) -> tuple[Items, Array, Items]:
    voted = np.empty(_FOLLOWED_ITEMS * _FOLLOWED_ACTS * 3, np.int32)
    votes, count = np.zeros((len(voted), 2), np.float32), 0
    for index in range(min(len(items), _FOLLOWED_ITEMS)):
        first, total, freshness = count, 2.0, 1.0
        number = latest(item_heads, items[index], written)
        for _ in range(_FOLLOWED_ACTS >> index):
            if not number:
                break
            own = links[slot(number)]
            if acts[slot(number)]["user"] != user and acts[slot(number)]["weight"] > 0:
                following = number + own[NEXT_IN_VISIT] if own[NEXT_IN_VISIT] else 0
                onward = links[slot(following), NEXT_IN_VISIT] if following else 0
                preceding = before(links, number, SAME_USER, written) if own[VISIT_START] else 0
                others = (following, following + onward if onward else 0, preceding)
                for place in range(3):
                    if others[place] and acts[slot(others[place])]["weight"] > 0:
                        voted[count] = acts[slot(others[place])]["item"]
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
