"""For signals that score by votes: each item's sums, and the ways to read them."""

from typing import NamedTuple

import numpy as np

from upwell.base.arrays import (
    Array,
    Items,
    Mask,
    Scores,
    best,
    empty_table,
    index_of,
    kernel,
    slot_of,
)

_RESIDUE = 1e-7  # what rounding leaves of a vote that was taken back


class Tally(NamedTuple):
    items: Items
    sums: Array  # float32 (items, columns)
    table: Array  # from an item to its index; see `empty_table`


class Tallied:
    """The reading half of a signal whose query is a Tally. The first column is its score."""

    def propose(self, query: Tally, allowed: Mask, count: int) -> Items:
        return _propose(query.items, query.sums, allowed, count)

    def score(self, query: Tally, items: Items) -> Scores:
        return np.asarray(_look_up(*query, items)[0])

    def details(self, query: Tally, items: Items) -> Array:
        return _look_up(*query, items)


def unless_empty(found: tuple[Items, Array, Array]) -> Tally | None:
    return Tally(*found) if len(found[0]) else None


def tally_of(items: Array, votes: Array) -> Tally | None:
    """Each item's votes, summed."""
    return unless_empty(tally(items.astype(np.int32), votes.astype(np.float32).reshape(-1, 1)))


@kernel
def tally(voted: Items, votes: Array) -> tuple[Items, Array, Array]:
    """Sum the rows of `votes` by item. Empty if they all cancel."""
    table, count = empty_table(len(voted)), np.uint32(0)
    items, places = np.empty(len(voted), np.int32), np.empty(len(voted), np.uint32)
    for at in range(len(voted)):
        items[count] = voted[at]
        slot = slot_of(table, items, count)
        places[at] = table[slot] = min(table[slot], count)
        count = np.uint32(count + (places[at] == count))
    sums = np.zeros((count, votes.shape[1]), np.float32)
    for column in range(votes.shape[1]):
        for at in range(len(voted)):
            sums[places[at], column] += votes[at, column]
    said = False
    for at in range(len(sums)):
        is_vote = abs(sums[at, 0]) > _RESIDUE
        sums[at, 0] *= is_vote
        said |= is_vote
    return items[: count if said else 0], sums, table


@kernel
def _propose(items: Items, sums: Array, allowed: Mask, count: int) -> Items:
    found, scores = np.empty(len(items), np.int32), np.empty(len(items), np.float32)
    held = np.uint32(0)
    for at in range(len(items)):
        item = np.uint32(items[at])
        found[held], scores[held] = item, sums[at, 0]
        held = np.uint32(held + ((sums[at, 0] > 0) & (item < len(allowed) and allowed[item])))
    return best(found[:held], scores[:held], count)


@kernel
def _look_up(items: Items, sums: Array, table: Array, wanted: Items) -> Array:
    found = np.zeros((sums.shape[1], len(wanted)), np.float32)
    for at in range(len(wanted)):
        index = index_of(table, items, wanted[at])
        if index < len(items):
            for column in range(sums.shape[1]):
                found[column, at] = sums[index, column]
    return found
