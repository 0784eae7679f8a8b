"""What is popular right now among people in the same segments: device, country and the like."""

from typing import NamedTuple

import numpy as np

from upwell.algorithms.base import Signal, Taste
from upwell.algorithms.parts.tally import Tallied, Tally, tally, unless_empty
from upwell.base.arrays import Array, Items, Mask, Scores, kernel
from upwell.feedback.segments import SEGMENTS
from upwell.state.activity import HALF_LIVES, activity_of, age_ms, freshness
from upwell.state.popularity import Popularity
from upwell.state.recent import before, latest, segment_at, slot

DETAILS = ("share", "lift")
_ACTS = 200  # read in each segment
_PRIOR = 3.0  # acts; the lift of an item with fewer is shrunk towards none


def signals(popularity: Popularity) -> dict[str, Signal]:
    return {"segment": Segment(popularity)}


class Query(NamedTuple):
    tally: Tally  # the mean share, then the votes in each segment
    read: Array  # for each segment, the sum of its votes
    rungs: Array  # and the rung whose half-life its acts span


class Segment:
    def __init__(self, popularity: Popularity) -> None:
        self._popularity = popularity
        self._tallied = Tallied()

    def encode(self, taste: Taste) -> Query | None:
        if not taste.segments:
            return None
        recent, present = self._popularity.recent, self._popularity.activity.present
        ring = recent.ring.acts, recent.ring.segment_links, recent.ring.segment_heads
        found, read, rungs = _count(
            np.uint64(taste.segments), taste.user, *ring, recent.written, *present
        )
        return Query(counts, read, rungs) if (counts := unless_empty(found)) else None

    def propose(self, query: Query, allowed: Mask, count: int) -> Items:
        return self._tallied.propose(query.tally, allowed, count)

    def score(self, query: Query, items: Items) -> Scores:
        return self._tallied.score(query.tally, items)

    def details(self, query: Query, items: Items) -> Array:
        counts, known = self._tallied.details(query.tally, items), self._popularity.activity
        shares = known.since, known.before, known.shares()
        return _with_lift(counts, items, query.read, query.rungs, *shares)


@kernel
def _count(
    segments: np.uint64,
    user: int,
    acts: Array,
    links: Array,
    heads: Array,
    written: int,
    time: int,
    divide: int,
    unpaid_ms: int,
) -> tuple[tuple[Items, Array, Array], Array, Array]:
    voted = np.empty(SEGMENTS * _ACTS, np.int32)
    votes, count = np.zeros((len(voted), 1 + SEGMENTS), np.float32), 0
    read, rungs = np.zeros(SEGMENTS), np.zeros(SEGMENTS, np.int64)
    for place in range(SEGMENTS):
        segment, first, span = segment_at(segments, place), count, 0
        number = latest(heads, segment, written) if segment else 0
        for _ in range(_ACTS):
            if not number:
                break
            act, span, column = acts[slot(number)], written - number, 0
            if act["weight"] > 0 and act["user"] != user:
                vote = freshness(age_ms(act["time"], time, divide, unpaid_ms))
                voted[count], votes[count, 1 + place] = act["item"], vote
                count, read[place] = count + 1, read[place] + vote
            while segment_at(act["segments"], column) != segment:
                column += 1
            number = before(links, number, column, written)
        for at in range(first, count):
            votes[at, 0] = votes[at, 1 + place] / (read[place] + 10)
        while HALF_LIVES[rungs[place]] * 4 < span:
            rungs[place] += 1
    return tally(voted[:count], votes[:count]), read, rungs


@kernel
def _with_lift(
    counts: Array,
    items: Items,
    read: Array,
    rungs: Array,
    since: Array,
    earlier: Array,
    shares: Array,
) -> Array:
    """Lift compares an item's votes in each segment with what its overall share predicts."""
    for at in range(len(items)):
        lift = 1.0
        for place in range(SEGMENTS):
            share = activity_of(since, earlier, shares, items[at], rungs[place])
            lift *= (counts[1 + place, at] + _PRIOR) / (read[place] * max(share, 0) + _PRIOR)
        counts[1, at] = lift
    return counts[:2]
