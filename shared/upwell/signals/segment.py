"""What is popular right now among people in the same segments: device, country and the like."""

from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, Items, Mask, Scores, kernel
from upwell.learning.segments import SEGMENTS
from upwell.mirror.popularity import HALF_LIVES, Popularity
from upwell.mirror.recent import before, latest, segment_at, slot
from upwell.signals.base import Signal, Taste
from upwell.signals.tally import Tallied, Tally, tally, unless_empty

DETAILS = ("share", "lift")
_ACTS = 200  # read in each segment
_PRIOR = 3.0  # acts; the lift of an item with fewer is shrunk towards none


def signals(popularity: Popularity) -> dict[str, Signal]:
    return {"segment": Segment(popularity)}


class Query(NamedTuple):
    tally: Tally  # the mean share, then the count in each segment
    read: Array  # for each segment: acts read, and the rung whose half-life they span


class Segment:
    def __init__(self, popularity: Popularity) -> None:
        self._popularity = popularity
        self._tallied = Tallied()

    def encode(self, taste: Taste) -> Query | None:
        if not taste.segments:
            return None
        recent = self._popularity.recent
        acts, *_, heads, links = recent.ring
        found, read = _count(
            np.uint64(taste.segments), taste.user, acts, links, heads, recent.written
        )
        return Query(counts, read) if (counts := unless_empty(found)) else None

    def propose(self, query: Query, allowed: Mask, count: int) -> Items:
        return self._tallied.propose(query.tally, allowed, count)

    def score(self, query: Query, items: Items) -> Scores:
        return self._tallied.score(query.tally, items)

    def details(self, query: Query, items: Items) -> Array:
        counts, known = self._tallied.details(query.tally, items), self._popularity
        return _with_lift(counts, items, query.read, known.values, known.shares())


@kernel
def _count(
    segments: np.uint64, user: int, acts: Array, links: Array, heads: Array, written: int
) -> tuple[tuple[Items, Array, Array], Array]:
    voted = np.empty(SEGMENTS * _ACTS, np.int32)
    votes, count = np.zeros((len(voted), 1 + SEGMENTS), np.float32), 0
    read = np.zeros((SEGMENTS, 2), np.int64)
    for place in range(SEGMENTS):
        segment, first, span = segment_at(segments, place), count, 0
        number = latest(heads, segment, written) if segment else 0
        for _ in range(_ACTS):
            if not number:
                break
            act, span, column = acts[slot(number)], written - number, 0
            if act["weight"] > 0 and act["user"] != user:
                voted[count], votes[count, 1 + place] = act["item"], 1
                count += 1
            while segment_at(act["segments"], column) != segment:
                column += 1
            number = before(links, number, column, written)
        for at in range(first, count):
            votes[at, 0] = 1 / (count - first + 10)
        read[place, 0] = count - first
        while HALF_LIVES[read[place, 1]] * 4 < span:
            read[place, 1] += 1
    return tally(voted[:count], votes[:count]), read


@kernel
def _with_lift(counts: Array, items: Items, read: Array, values: Array, shares: Array) -> Array:
    """Lift compares an item's count in each segment with what its overall share predicts."""
    for at in range(len(items)):
        lift = 1.0
        for place in range(SEGMENTS):
            rung = read[place, 1]
            expected = read[place, 0] * max(values[items[at], rung] * shares[rung], 0)
            lift *= (counts[1 + place, at] + _PRIOR) / (expected + _PRIOR)
        counts[1, at] = lift
    return counts[:2]
