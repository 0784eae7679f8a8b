"""The order of events that share a timestamp.

The order in which they arrive is an accident of how a file was sorted, so they are shuffled by a
hash instead. It is the same for one user's events on one item, which so keep their order.
"""

import numpy as np

from upwell.base.arrays import Array, kernel, scrambled
from upwell.schema.layout import STAMPED

UNSHUFFLED = -1  # the rank of an event that has no timestamp of its own, and was sent in order


@kernel
def tie_rank(time: int, user: int, item: int) -> int:
    """Where an event goes among those of its instant; never negative. `user` is the short hash."""
    subject = np.uint64(user) << np.uint64(32) | np.uint64(item)
    return int(np.int64(scrambled(scrambled(subject) + np.uint64(time)) >> np.uint64(1)))


@kernel
def tie_ranks(records: Array, users: Array) -> Array:
    """`users` holds the short hash of each record's user."""
    ranks = np.full(len(records), UNSHUFFLED, np.int64)
    for at, record in enumerate(records):
        if record["flags"] & STAMPED:
            ranks[at] = tie_rank(record["time"], users[at], record["item"])
    return ranks


def tie_starts(times: Array, stamped: Array) -> Array:
    """For each event in time order, the first one that it ties with, which may be itself."""
    starts = np.arange(len(times))
    candidates = np.flatnonzero(stamped)
    opens = np.ones(len(candidates), np.bool_)
    opens[1:] = np.diff(times[candidates]) != 0
    starts[candidates] = np.maximum.accumulate(candidates * opens)
    return starts
