"""The latest acts, in a ring, each linked to the one before it on its item, user and segments.

The ring is in the order in which acts happened, with ties shuffled, and not in the order in which
they arrived. An act that belongs further back is put there, and those after it are linked again.
That is slow for an act that belongs far back, so such acts wait and go in together.
"""

from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Record, aligned_zeros, grown, kernel
from upwell.feedback.counting import VISIT_GAP_MS
from upwell.feedback.segments import SEGMENTS
from upwell.feedback.ties import tie_rank
from upwell.schema.layout import ACT

RING = 1 << 17
_USER_SLOTS = 1 << 18
_FAR_BACK, _MOST_WAITING = 4096, 1024  # acts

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
    displaced: Array  # the link to the act that was the head of this one's user slot


class Recent:
    ring: Ring
    written: int  # the number of the latest act

    def __init__(self, held: Array | None = None) -> None:
        self._hold(np.empty(0, ACT) if held is None else held.view(ACT), 0)

    def make_room(self, item_count: int) -> None:
        if item_count > len(self.ring.item_heads):
            self.ring = self.ring._replace(item_heads=grown(self.ring.item_heads, item_count))

    def add(self, acts: Array) -> None:
        likings = acts["weight"] > 0
        if likings.all():
            self._add_likings(acts)
            return
        self._add_likings(acts.compress(likings))
        changes = acts.compress(~likings)
        if self._has_waiting(changes["user"]):
            self._settle()
        _take_back(self.ring.acts, self.ring.links, self.written, changes)

    def forget(self, users: Array) -> None:
        if self._has_waiting(users) or np.isin(self.ring.acts["user"], users).any():
            acts = self.held().view(ACT)
            self._hold(acts.compress(~np.isin(acts["user"], users)), len(self.ring.item_heads))

    def held(self) -> Array:
        """The acts as bytes, oldest first."""
        self._settle()
        numbers = np.arange(max(self.written - RING, 0), self.written) + 1
        return self.ring.acts.take(numbers % RING).view(np.uint8)

    def _hold(self, acts: Array, item_count: int) -> None:
        """Start again with these acts."""
        self.written, self._waiting = 0, np.empty(0, ACT)
        self.ring = Ring(
            acts=np.zeros(RING, ACT),
            links=aligned_zeros(RING, USER + 1, np.int32),
            item_heads=np.zeros(max(item_count, acts["item"].max(initial=-1) + 1), np.int64),
            user_heads=np.zeros(_USER_SLOTS, np.int64),
            segment_heads=np.zeros(1 << 16, np.int64),
            segment_links=np.zeros((RING, SEGMENTS), np.int32),
            displaced=np.zeros(RING, np.int32),
        )
        if len(acts):
            self._insert(_ordered(acts))

    def _add_likings(self, acts: Array) -> None:
        acts = _ordered(acts)
        far_back = _count_far_back(self.ring.acts, self.written, acts)
        self._insert(acts[far_back:])
        if far_back:
            self._waiting = np.concatenate([self._waiting, acts[:far_back]])
            if len(self._waiting) > _MOST_WAITING:
                self._settle()

    def _has_waiting(self, users: Array) -> bool:
        return len(self._waiting) > 0 and bool(np.isin(self._waiting["user"], users).any())

    def _settle(self) -> None:
        self._insert(_ordered(self._waiting))
        self._waiting = np.empty(0, ACT)

    def _insert(self, acts: Array) -> None:
        """`acts` are in order."""
        ring, written = self.ring, self.written
        kept, tail = _merged_tail(ring.acts, written, acts)
        if kept < written:
            _unlink(*ring, written, kept)
        _link(*ring, written, kept, tail)
        self.written = kept + len(tail)


def _ordered(acts: Array) -> Array:
    if _in_order(acts):
        return acts
    return acts.take(np.lexsort((_tie_ranks(acts), acts["time"], acts["tick"])))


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
def _rank(act: Record) -> int:
    return tie_rank(act["time"], act["user"], act["item"])


@kernel
def _tie_ranks(acts: Array) -> Array:
    ranks = np.empty(len(acts), np.int64)
    for at, act in enumerate(acts):
        ranks[at] = _rank(act)
    return ranks


@kernel
def _precedes(act: Record, other: Record) -> bool:
    if act["tick"] != other["tick"]:
        return bool(act["tick"] < other["tick"])
    if act["time"] != other["time"]:
        return bool(act["time"] < other["time"])
    return _rank(act) < _rank(other)


@kernel
def _in_order(acts: Array) -> bool:
    at = 1
    while at < len(acts) and not _precedes(acts[at], acts[at - 1]):
        at += 1
    return at >= len(acts)


@kernel
def _count_far_back(acts: Array, written: int, new: Array) -> int:
    count, near = 0, acts[slot(written - _FAR_BACK)]
    while written > _FAR_BACK and count < len(new) and _precedes(new[count], near):
        count += 1
    return count


@kernel
def _last_up_to(acts: Array, written: int, act: Record) -> int:
    """The number of the last act that `act` does not precede, or of the one before the ring."""
    low, high = max(written - RING, 0), written
    if high == low or not _precedes(act, acts[slot(high)]):
        return high
    while low < high:
        middle = (low + high + 1) // 2
        low, high = (low, middle - 1) if _precedes(act, acts[slot(middle)]) else (middle, high)
    return low


@kernel
def _take_back(acts: Array, links: Array, written: int, changes: Array) -> None:
    """Equal acts lose weight oldest first, so it does not matter how many have followed since."""
    for change in changes:
        last = first = _last_up_to(acts, written, change)
        while first > max(written - RING, 0) and not _precedes(acts[slot(first)], change):
            first -= 1
        owed = -change["weight"]
        for number in range(first + 1, last + 1):
            act = acts[slot(number)]
            if act["type"] == change["type"]:
                taken = min(owed, act["weight"])
                act["weight"], owed = act["weight"] - taken, owed - taken
                if act["weight"] == 0:
                    links[slot(number), LIKED] = -1


@kernel
def _merged_tail(acts: Array, written: int, new: Array) -> tuple[int, Array]:
    """The last act that keeps its number, and those that follow it once `new` are among them."""
    while written >= RING and len(new) and _precedes(new[0], acts[slot(written + 1)]):
        new = new[1:]  # it is older than a full ring
    kept = _last_up_to(acts, written, new[0]) if len(new) else written
    tail = np.empty(written - kept + len(new), ACT)
    next_new, number = 0, kept + 1
    for at in range(len(tail)):
        if next_new < len(new) and (
            number > written or _precedes(new[next_new], acts[slot(number)])
        ):
            tail[at], next_new = new[next_new], next_new + 1
        else:
            tail[at], number = acts[slot(number)], number + 1
    return kept, tail


@kernel
def _push(heads: Array, index: int, number: int, written: int) -> int:
    """Make an act the head of a chain, and return its link to the head before."""
    previous, heads[index] = latest(heads, index, written), number
    return number - previous if previous else 0


@kernel
def _pop(heads: Array, index: int, link: int) -> None:
    heads[index] = heads[index] - link if link else 0


@kernel
def _link(
    acts: Array,
    links: Array,
    item_heads: Array,
    user_heads: Array,
    segment_heads: Array,
    segment_links: Array,
    displaced: Array,
    written: int,
    number: int,
    new: Array,
) -> None:
    """Put acts after this number. `written` is the highest yet, and tells what left the ring."""
    for act in new:
        number += 1
        written, place = max(written, number), slot(number)
        previous = latest_of_user(links, user_heads, act["user"], written)
        acts[place] = act
        own = links[place]
        own[:] = 0
        own[LIKED], own[USER] = act["item"] if act["weight"] > 0 else -1, act["user"]
        own[SAME_ITEM] = _push(item_heads, act["item"], number, written)
        displaced[place] = _push(user_heads, act["user"] % _USER_SLOTS, number, written)
        own[VISIT_LENGTH] = own[USER_LENGTH] = 1
        if previous:
            last = links[slot(previous)]
            own[SAME_USER], own[USER_LENGTH] = number - previous, last[USER_LENGTH] + 1
            start = previous - last[VISIT_START]
            gap = abs(act["time"] - acts[slot(previous)]["time"])
            if gap <= VISIT_GAP_MS and start > written - RING:
                last[NEXT_IN_VISIT], own[VISIT_START] = number - previous, number - start
                links[slot(start), VISIT_LENGTH] += 1
        for column in range(SEGMENTS):
            segment = segment_at(act["segments"], column)
            link = _push(segment_heads, segment, number, written) if segment else 0
            segment_links[place, column] = link


@kernel
def _unlink(
    acts: Array,
    links: Array,
    item_heads: Array,
    user_heads: Array,
    segment_heads: Array,
    segment_links: Array,
    displaced: Array,
    written: int,
    kept: int,
) -> None:
    """Undo `_link` for the acts after number `kept`."""
    for number in range(written, kept, -1):
        act, place = acts[slot(number)], slot(number)
        _pop(item_heads, act["item"], links[place, SAME_ITEM])
        _pop(user_heads, act["user"] % _USER_SLOTS, displaced[place])
        previous = before(links, number, SAME_USER, written)
        start = before(links, number, VISIT_START, written)
        if previous:
            links[slot(previous), NEXT_IN_VISIT] = 0
        if start:
            links[slot(start), VISIT_LENGTH] -= 1
        for column in range(SEGMENTS - 1, -1, -1):
            segment = segment_at(act["segments"], column)
            if segment:
                _pop(segment_heads, segment, segment_links[place, column])
