"""What other people did around the same items, from the live co-occurrence rows.

    share(j) = sum over recent items i of  weight(i) * pairs(i, j) / (pairs(i, *) + prior)
    score(j) = share(j) / popularity(j) ^ 1/4

The division keeps best sellers, which co-occur with everything, from leading every list.
"""

from collections.abc import Callable

import numpy as np

from upwell.algorithms.base import Signal, Taste
from upwell.algorithms.parts.tally import Tallied, Tally, tally, unless_empty
from upwell.base.arrays import Array, Items, Scores, kernel
from upwell.feedback.counting import worth
from upwell.schema.layout import NEXT, PAIR, RELATION_BITS
from upwell.state.popularity import Popularity
from upwell.state.variants import Variants

DEPTH = 12  # recent items whose rows are read
DETAILS = ("score", "share", "next", "heat")
_PRIOR = 5.0  # pairs; a row with fewer is trusted less
_PAIR_BYTES = PAIR.itemsize

RowsOf = Callable[[list[int]], list[bytes]]

# How much each relation counts: next, together, bought together.
_MIXES = {
    "cooccurrence": (1.5, 1, 1),
    "next": (1, 0, 0),
    "together": (1, 1, 0),
    "bought-together": (0, 0, 1),
}


def signals(rows: RowsOf, popularity: Popularity, variants: Variants) -> dict[str, Signal]:
    return {name: Cooccurrence(rows, popularity, variants, mix) for name, mix in _MIXES.items()}


class Cooccurrence(Tallied):
    def __init__(
        self,
        rows: RowsOf,
        popularity: Popularity,
        variants: Variants,
        mix: tuple[float, ...],
    ) -> None:
        self._rows = rows
        self._popularity = popularity
        self._mix = np.array([*mix, 0], np.float32)  # a header's key ends in 3
        self._variants = variants

    def encode(self, taste: Taste) -> Tally | None:
        rows = self._rows(taste.items[:DEPTH].tolist())
        lengths = np.array(list(map(len, rows)), np.int64)
        entries, known = np.frombuffer(b"".join(rows), PAIR), self._popularity
        return unless_empty(
            _sum_rows(
                entries,
                lengths,
                taste.weights,
                self._mix,
                known.now,
                known.values,
                self._variants.products,
            )
        )


@kernel
def _sum_rows(
    entries: Array,
    row_bytes: Array,
    weights: Scores,
    mix: Scores,
    now: int,
    popularity: Array,
    products: Items,
) -> tuple[Items, Array, Array]:
    voted, votes = np.empty(len(entries), np.int32), np.empty((len(entries), 4), np.float32)
    count = end = 0
    for index in range(len(row_bytes)):
        start, end = end, end + row_bytes[index] // _PAIR_BYTES
        total = total_next = total_heat = np.float32(0)
        for at in range(start, end):
            relation = entries[at]["key"] & 3
            total += entries[at]["weight"] * mix[relation]
            total_next += entries[at]["weight"] * np.float32(relation == NEXT)
            total_heat += entries[at]["heat"] * np.float32(mix[relation] > 0)
        prior = _PRIOR * worth(now)
        share = np.float32(weights[index] / (abs(total) + prior))
        next_share = np.float32(weights[index] / (abs(total_next) + prior))
        heat_share = np.float32(weights[index] / (abs(total_heat) + _PRIOR))
        for at in range(start, end):
            entry = entries[at]
            relation, voted[count] = entry["key"] & 3, entry["key"] >> RELATION_BITS
            votes[count, 0] = votes[count, 1] = share * entry["weight"] * mix[relation]
            votes[count, 2] = next_share * entry["weight"] * np.float32(relation == NEXT)
            votes[count, 3] = heat_share * entry["heat"]
            count += (mix[relation] > 0) & (voted[count] < len(popularity))
    for at in range(count if len(products) else 0):
        voted[at] = products[voted[at]] if voted[at] < len(products) else voted[at]
    items, sums, table = tally(voted[:count], votes[:count])
    for at in range(len(items)):
        sums[at, 0] /= np.sqrt(np.sqrt(np.float32(1 + max(popularity[items[at], -1], 0))))
    return items, sums, table
