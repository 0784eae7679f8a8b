"""The latest acts, in a ring, each linked to the one before it on its item, user and segments."""

from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, Items, aligned_zeros, grown, kernel
from upwell.learning.counting import VISIT_GAP_MS
from upwell.learning.segments import SEGMENTS
from upwell.store.layout import ACT

RING = 1 << 17
_USER_SLOTS = 1 << 18
_TAKEN_BACK_WITHIN = 200  # of the user's acts

# The columns of `links`. A link is a distance in acts, and 0 is none.
SAME_ITEM, SAME_USER, NEXT_IN_VISIT, VISIT_START, VISIT_LENGTH, USER_LENGTH = range(6)
# These repeat the act, so that a walk reads one cache line a step. LIKED is its item, or -1.
LIKED, USER = 6, 7


class Ring(NamedTuple):
    """Act number s, counting from 1, is at s % RING. A head is the number of the latest act."""

    acts: Array
    links: Array
    item_heads: Array
    user_heads: Array
    segment_heads: Array
    segment_links: Array  # a column for each of the act's segments


class Recent:
    def __init__(self, held: Array | None = None) -> None:
        self.written = 0
        self.ring = Ring(
            acts=np.zeros(RING, ACT),
            links=aligned_zeros(RING, USER + 1, np.int32),
            item_heads=np.zeros(0, np.int64),
            user_heads=np.zeros(_USER_SLOTS, np.int64),
            segment_heads=np.zeros(1 << 16, np.int64),
            segment_links=np.zeros((RING, SEGMENTS), np.int32),
        )
        if held is not None and len(held):
            acts = held.view(ACT)
            self.make_room(int(acts["item"].max()) + 1)
            self.add(acts)

    def make_room(self, item_count: int) -> None:
        if item_count > len(self.ring.item_heads):
            self.ring = self.ring._replace(item_heads=grown(self.ring.item_heads, item_count))

    def add(self, acts: Array) -> None:
        _link(*self.ring, self.written, acts)
        self.written += len(acts)

    def forget(self, user: int) -> None:
        acts = self.ring.acts
        own = np.flatnonzero(acts["user"] == user)
        for field in ("weight", "user", "item", "time", "tick"):
            acts[field][own] = 0
        self.ring.links[own, LIKED], self.ring.links[own, USER] = -1, 0

    def held(self) -> Array:
        """The acts as bytes, oldest first."""
        acts = self.ring.acts.take(self._slots_since(self.written - RING))
        acts["segments"][acts["weight"] == 0] = 0
        return acts.view(np.uint8)

    def items_since(self, written: int) -> Items:
        return np.asarray(self.ring.acts["item"][self._slots_since(written)])

    def _slots_since(self, written: int) -> Array:
        return np.arange(max(written, 0) + 1, self.written + 1) % RING


@kernel
def slot(number: int) -> int:
    """`number % RING`, in a form that the compiler knows cannot be negative."""
    return number & RING - 1


@kernel
def before(links: Array, number: int, column: int, written: int) -> int:
    """The act that a link leads back to, or 0 if there is none in the ring."""
    distance = links[slot(number), column]
    return number - distance if distance and number - distance > written - RING else 0


@kernel
def latest(heads: Array, index: int, written: int) -> int:
    return heads[index] if index < len(heads) and heads[index] > written - RING else 0


@kernel
def latest_of_user(links: Array, user_heads: Array, user: int, written: int) -> int:
    number = latest(user_heads, user & _USER_SLOTS - 1, written)
    return number if links[slot(number), USER] == np.int32(user) else 0


@kernel
def segment_at(segments: np.uint64, place: int) -> int:
    return int(np.int64(segments) >> 16 * place & 0xFFFF)


@kernel
def _link(
    acts: Array,
    links: Array,
    item_heads: Array,
    user_heads: Array,
    segment_heads: Array,
    segment_links: Array,
    written: int,
    new: Array,
) -> None:
    for act in new:
        written += 1
        previous = latest_of_user(links, user_heads, act["user"], written)
        acts[slot(written)] = act
        own = links[slot(written)]
        own[:] = segment_links[slot(written)] = 0
        own[LIKED], own[USER] = act["item"] if act["weight"] > 0 else -1, act["user"]
        if act["weight"] <= 0:
            for _ in range(_TAKEN_BACK_WITHIN):
                earlier = acts[slot(previous)]
                if previous and earlier["tick"] == act["tick"] and earlier["item"] == act["item"]:
                    earlier["weight"] = max(earlier["weight"] + act["weight"], 0)
                    if earlier["weight"] == 0:
                        links[slot(previous), LIKED] = -1
                    break
                previous = before(links, previous, SAME_USER, written) if previous else 0
            acts[slot(written)]["weight"] = 0
            continue
        number = latest(item_heads, act["item"], written)
        own[SAME_ITEM] = written - number if number else 0
        item_heads[act["item"]] = user_heads[act["user"] % _USER_SLOTS] = written
        own[VISIT_LENGTH] = own[USER_LENGTH] = 1
        if previous:
            last = links[slot(previous)]
            own[SAME_USER], own[USER_LENGTH] = written - previous, last[USER_LENGTH] + 1
            start = previous - last[VISIT_START]
            gap = abs(act["time"] - acts[slot(previous)]["time"])
            if gap <= VISIT_GAP_MS and start > written - RING:
                last[NEXT_IN_VISIT], own[VISIT_START] = written - previous, written - start
                links[slot(start), VISIT_LENGTH] += 1
        for place in range(SEGMENTS):
            segment = segment_at(act["segments"], place)
            if segment:
                number = latest(segment_heads, segment, written)
                segment_links[slot(written), place] = written - number if number else 0
                segment_heads[segment] = written
