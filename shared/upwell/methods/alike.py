"""A direction for each item. A taste points along the weighted sum of its items'."""

import numpy as np

from upwell.arrays import Array, Arrays, Items, Mask, Scores
from upwell.signals.base import Taste
from upwell.signals.vectors import VectorIndex, index_vectors, unit


def directions(items: Array, vectors: Array, item_count: int) -> Arrays:
    """The arrays of an `Alike`, from a vector for each of some items."""
    placed = np.zeros((max(item_count, items.max() + 1), vectors.shape[1]), np.float32)
    placed[items] = unit(vectors)
    return index_vectors(placed)


class Alike:
    def __init__(self, arrays: Arrays) -> None:
        self._index = VectorIndex(arrays)

    def encode(self, taste: Taste) -> Scores | None:
        index = self._index
        known = taste.items < len(index.rows)
        rows, weights = index.rows[taste.items[known]], taste.weights[known]
        rows, weights = rows[rows >= 0], weights[rows >= 0]
        # Being unlike a disliked item is no reason to be recommended.
        return unit(weights[None] @ index.vectors[rows])[0] if (weights > 0).any() else None

    def propose(self, query: Scores, allowed: Mask, count: int) -> Items:
        return self._index.search(query, allowed, count)

    def score(self, query: Scores, items: Items) -> Scores:
        return self._index.score(query, items)
