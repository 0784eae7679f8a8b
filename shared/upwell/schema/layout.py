"""The byte layouts in Redis. A change here is a new FORMAT, and needs a migration."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from xxhash import xxh32_intdigest

from upwell.base.arrays import Array, Mask

FORMAT = 2
SHARDS = 16

# One event in a user's log. It holds what happened, never a weight.
RECORD = np.dtype(
    [
        ("time", "<i8"),  # epoch milliseconds, capped at bus time
        ("tick", "<i8"),
        ("identity", "<u8"),  # equal for two copies of one event
        ("position", "<i8"),  # on the bus; see `first_position`
        ("segments", "<u8"),  # up to four 16-bit hashes of context and profile values
        ("item", "<i4"),  # NO_ITEM if it has no dense id; the note then names it
        ("value", "<f4"),  # NaN if none was sent
        ("session", "<u4"),  # a hash; 0 if none was sent
        ("type", "<u2"),
        ("flags", "<u2"),
    ]
)
OFFSET_BITS = 43
NO_ITEM = -1

STAMPED = 1  # `time` is the event's own timestamp
NOTED = 2  # the user's notes hold a line for it: session, context, ids
NAMELESS = 4  # it came with neither timestamp nor event_id
# How a visitor sent it. In an account's log, the note holds that id.
BY_ANONYMOUS_ID = 8
BY_SESSION_ID = 16
BY_VISITOR = BY_ANONYMOUS_ID | BY_SESSION_ID
NAMED = 32  # it came with an event_id
FROM_PAGE = 64  # it came with a publishable key
PRIVATE = 128  # it shapes its owner's lists, and nobody else's
PAGE_TRUST = {None: 0, "low": FROM_PAGE, "none": FROM_PAGE | PRIVATE}

# A type's code is its place here; configured types follow, in the order of their first use.
BUILT_IN_TYPES = (
    *("view", "click", "read", "watch", "search", "like", "bookmark", "comment"),
    *("cart", "share", "buy", "rate", "dislike", "return", "impression"),
)
BUY, RATE, RETURN, IMPRESSION = map(BUILT_IN_TYPES.index, ("buy", "rate", "return", "impression"))

# A log keeps each of these apart, so that a flood of one kind never pushes out another.
ALLOWANCES = 3
IMPRESSIONS, LIGHT_ACTS, LASTING_ACTS = range(ALLOWANCES)
_LASTING_TYPES = [BUILT_IN_TYPES.index(n) for n in ("buy", "return", "rate", "like", "dislike")]

# One entry of an item's co-occurrence row. Entries with one key add up.
PAIR = np.dtype([("key", "<i4"), ("weight", "<f4"), ("heat", "<f4")])
RELATION_BITS = 2  # key = neighbour << RELATION_BITS | relation
NEXT, TOGETHER, BOUGHT_TOGETHER = range(3)
ROW_HEADER = -1  # the key of a compacted row's first entry, which is random and stands for nothing

# One change in what a record counts for, on the popularity feed.
ACT = np.dtype(
    [
        ("time", "<i8"),
        ("tick", "<i8"),
        ("segments", "<u8"),
        ("user", "<u4"),  # a hash
        ("item", "<i4"),
        ("weight", "<f4"),
        ("type", "<u2"),
        ("first", "<u2"),  # 1 if it is its user's first on the item
    ]
)
ERASED = 0xFFFF  # the type of an act that only says: forget this user

NEVER = np.iinfo(np.int64).min  # before every time


class Runs(NamedTuple):
    """Several logs or rows, end to end."""

    entries: Array
    starts: Array  # int64, one more than there are runs

    @classmethod
    def of(cls, packed: list[bytes], layout: np.dtype) -> "Runs":
        starts = np.zeros(len(packed) + 1, np.int64)
        starts[1:] = np.fromiter(map(len, packed), np.int64, len(packed)).cumsum()
        return cls(np.frombuffer(bytearray().join(packed), layout), starts // layout.itemsize)

    def only(self, kept: Mask) -> "Runs":
        return Runs(self.entries[kept], np.append(0, kept.cumsum())[self.starts])

    def numbers(self) -> Array:
        """For each entry, the number of its run."""
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def packed(self) -> list[bytes]:
        whole = self.entries.tobytes()
        bounds = (self.starts * self.entries.itemsize).tolist()
        return [whole[start:end] for start, end in pairwise(bounds)]


def allowances_of(records: Array) -> Array:
    acts = np.where(np.isin(records["type"], _LASTING_TYPES), LASTING_ACTS, LIGHT_ACTS)
    return np.where(records["type"] == IMPRESSION, IMPRESSIONS, acts)


def are_shared(records: Array) -> Mask:
    """Which records may count for other people's lists."""
    return np.asarray((records["item"] != NO_ITEM) & (records["flags"] & PRIVATE == 0))


def first_position(source: str) -> int:
    """A message's position is this, for its partition, plus its offset."""
    return xxh32_intdigest(source.encode()) >> OFFSET_BITS - 31 << OFFSET_BITS


def unpack(packed: bytes, layout: np.dtype) -> Array:
    # Writable, because Numba compiles every kernel again for a read-only array.
    return np.frombuffer(bytearray(packed), layout)
