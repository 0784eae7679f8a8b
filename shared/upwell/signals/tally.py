"""For signals that score by votes: each item's sums, and the ways to read them."""

from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, Items, Mask, Scores, best, kernel

_RESIDUE = 1e-7  # what rounding leaves of a vote that was taken back


class Tally(NamedTuple):
    items: Items
    sums: Array  # float32 (items, columns)
    table: Items  # open addressing from an item to its index, -1 where empty


class Tallied:
    """The reading half of a signal whose query is a Tally. The first column is its score."""

    def propose(self, query: Tally, allowed: Mask, count: int) -> Items:
        return _propose(query.items, query.sums, allowed, count)

    def score(self, query: Tally, items: Items) -> Scores:
        return np.asarray(_look_up(*query, items)[0])

    def details(self, query: Tally, items: Items) -> Array:
        return _look_up(*query, items)


def unless_empty(found: tuple[Items, Array, Items]) -> Tally | None:
    return Tally(*found) if len(found[0]) else None


def tally_of(items: Array, votes: Array) -> Tally | None:
    """Each item's votes, summed. The arguments are left as they are."""
    return unless_empty(tally(items.astype(np.int32), votes.astype(np.float32).reshape(-1, 1)))


@kernel
def _slot(table: Items, items: Items, item: int) -> np.uint64:
    mask = np.uint64(len(table) - 1)
    slot = np.uint64(item) * np.uint64(0x9E3779B1) >> np.uint64(12) & mask
    while table[slot] >= 0 and items[np.uint32(table[slot])] != item:
        slot = slot + np.uint64(1) & mask
    return slot


@kernel
def tally(voted: Items, votes: Array) -> tuple[Items, Array, Items]:
    """Sum the rows of `votes` by item, in place. Empty if they all cancel."""
    slots = 16
    while slots < 4 * len(voted):
        slots *= 2
    table, count = np.full(slots, -1, np.int32), 0
    for at in range(len(voted)):
        slot = _slot(table, voted, voted[at])
        if table[slot] < 0:
            table[slot], voted[count] = count, voted[at]
            for column in range(votes.shape[1]):
                votes[count, column] = votes[at, column]
            count += 1
        else:
            for column in range(votes.shape[1]):
                votes[table[slot], column] += votes[at, column]
    said = False
    for at in range(count):
        is_vote = abs(votes[at, 0]) > _RESIDUE
        votes[at, 0] *= is_vote
        said |= is_vote
    return voted[: count if said else 0], votes[:count], table


@kernel
def _propose(items: Items, sums: Array, allowed: Mask, count: int) -> Items:
    found, scores, held = (
        np.empty(len(items) + 1, np.int32),
        np.empty(len(items) + 1, np.float32),
        0,
    )
    for at in range(len(items)):
        found[held], scores[held] = items[at], sums[at, 0]
        held += (sums[at, 0] > 0) & (items[at] < len(allowed) and allowed[items[at]])
    return best(found[:held], scores[:held], count)


@kernel
def _look_up(items: Items, sums: Array, table: Items, wanted: Items) -> Array:
    found = np.zeros((sums.shape[1], len(wanted)), np.float32)
    for at in range(len(wanted)):
        index = table[_slot(table, items, wanted[at])]
        if index >= 0:
            for column in range(sums.shape[1]):
                found[column, at] = sums[index, column]
    return found
