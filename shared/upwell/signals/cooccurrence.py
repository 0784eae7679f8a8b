"""What other people did around the same items, from the live co-occurrence rows.

    score(j) = sum over recent items i of  weight(i) * pairs(i, j) / (pairs(i, *) + prior)
               / popularity(j) ^ 0.3

The division keeps best sellers, which co-occur with everything, from leading every list.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, Items, Mask, Scores, best, kernel
from upwell.learning.counting import worth
from upwell.mirror.popularity import Popularity
from upwell.signals.base import Signal, Taste
from upwell.store.layout import PAIR, RELATION_BITS, ROW_HEADER

DEPTH = 12  # recent items whose rows are read
_PRIOR = 5.0  # pairs; a row with fewer is trusted less
_POPULARITY_POWER = 0.3
_RESIDUE = 1e-5

# How much each relation counts: next, together, bought together.
_MIXES = {"cooccurrence": (1.5, 1, 1), "next": (1, 0, 0), "bought-together": (0, 0, 1)}


def signals(rows: Mapping[int, bytes], popularity: Popularity) -> dict[str, Signal]:
    return {name: Cooccurrence(rows, popularity, mix) for name, mix in _MIXES.items()}


class Neighbours(NamedTuple):
    items: Items
    scores: Scores
    table: Items  # open addressing from an item to its index, -1 where empty


class Cooccurrence:
    def __init__(
        self, rows: Mapping[int, bytes], popularity: Popularity, mix: tuple[float, ...]
    ) -> None:
        self._rows = rows
        self._popularity = popularity
        self._mix = np.array(mix, np.float32)

    def encode(self, taste: Taste) -> Neighbours | None:
        rows = [self._rows[item] for item in taste.items[:DEPTH].tolist()]
        ends = np.array(list(map(len, rows)), np.int64)
        entries = np.frombuffer(b"".join(rows), PAIR)
        popularity = self._popularity
        found = _sum_rows(
            entries, ends, taste.weights, self._mix, popularity.now, popularity.values
        )
        return Neighbours(*found) if len(found[0]) else None

    def propose(self, query: Neighbours, allowed: Mask, count: int) -> Items:
        return _propose(query.items, query.scores, allowed, count)

    def score(self, query: Neighbours, items: Items) -> Scores:
        return _look_up(*query, items)


@kernel
def _slot(table: Items, items: Items, item: int) -> int:
    slot = (item * 0x9E3779B1 >> 8) & (len(table) - 1)
    while table[slot] >= 0 and items[table[slot]] != item:
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _sum_rows(
    entries: Array, row_bytes: Array, weights: Scores, mix: Scores, now: int, popularity: Array
) -> tuple[Items, Scores, Items]:
    slots = 16
    while slots < 3 * len(entries):
        slots *= 2
    table, items = np.full(slots, -1, np.int32), np.empty(len(entries), np.int32)
    scores, sizes = np.zeros(len(entries), np.float32), np.zeros(len(entries), np.float32)
    count = end = 0
    for index in range(len(row_bytes)):
        start, end = end, end + row_bytes[index] // 12
        start += start < end and entries[start]["key"] == ROW_HEADER
        total = 0.0
        for at in range(start, end):
            total += entries[at]["weight"] * mix[entries[at]["key"] & 3]
        share = weights[index] / (max(total, 0) + _PRIOR * worth(now))
        for at in range(start, end):
            item = entries[at]["key"] >> RELATION_BITS
            gain = share * entries[at]["weight"] * mix[entries[at]["key"] & 3]
            if gain != 0 and item < len(popularity):
                slot = _slot(table, items, item)
                if table[slot] < 0:
                    table[slot], items[count], count = count, item, count + 1
                scores[table[slot]] += gain
                sizes[table[slot]] += abs(gain)
    said = False
    for at in range(count):
        activity = np.float32(1 + max(popularity[items[at], -1], 0))
        taken_back = abs(scores[at]) < _RESIDUE * sizes[at]
        scores[at] = 0 if taken_back else scores[at] * activity ** np.float32(-_POPULARITY_POWER)
        said |= not taken_back
    return items[: count if said else 0], scores[:count], table


@kernel
def _propose(items: Items, scores: Scores, allowed: Mask, count: int) -> Items:
    found, found_scores, held = np.empty_like(items), np.empty_like(scores), 0
    for at in range(len(items)):
        found[held], found_scores[held] = items[at], scores[at]
        held += scores[at] > 0 and items[at] < len(allowed) and allowed[items[at]]
    return best(found[:held], found_scores[:held], count)


@kernel
def _look_up(items: Items, scores: Scores, table: Items, wanted: Items) -> Scores:
    found = np.zeros(len(wanted), np.float32)
    for at in range(len(wanted)):
        index = table[_slot(table, items, wanted[at])]
        found[at] = scores[index] if index >= 0 else 0
    return found
