"""A model that is each item's strongest neighbours, with weights.

rows        int32   (items,)             an item's row, or -1
neighbours  int32   (rows, width)
weights     float32 (rows, width)
"""

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.parts.tally import Tallied, Tally, tally, unless_empty
from upwell.base.arrays import Array, Arrays, Items, Scores, kernel


def graph_of(matrix: Array, items: Array, item_count: int, width: int) -> Arrays:
    """The largest entries of each row of a dense matrix over `items`."""
    width = min(width, len(items))
    blocks = np.array_split(matrix, len(items) // 256 + 1)
    columns = np.concatenate([np.argpartition(block, -width)[:, -width:] for block in blocks])
    rows = np.full(item_count, -1, np.int32)
    rows[items] = np.arange(len(items))
    weights = np.maximum(np.take_along_axis(matrix, columns, 1), 0, dtype=np.float32)
    return {"rows": rows, "neighbours": items[columns].astype(np.int32), "weights": weights}


class ItemGraph(Tallied):
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = (arrays["rows"], arrays["neighbours"], arrays["weights"])

    def encode(self, taste: Taste) -> Tally | None:
        return unless_empty(_vote(taste.items, taste.weights, *self._arrays))


@kernel
def _vote(
    items: Items, liking: Scores, rows: Items, neighbours: Array, weights: Array
) -> tuple[Items, Array, Array]:
    width = neighbours.shape[1]
    voted, votes = (
        np.empty(len(items) * width, np.int32),
        np.empty((len(items) * width, 1), np.float32),
    )
    count = 0
    for index in range(len(items)):
        row = rows[items[index]] if items[index] < len(rows) else -1
        if row >= 0:
            for column in range(width):
                voted[count + column] = neighbours[row, column]
                votes[count + column, 0] = liking[index] * weights[row, column]
            count += width
    return tally(voted[:count], votes[:count])
