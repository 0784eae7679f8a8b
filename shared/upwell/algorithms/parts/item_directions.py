"""A direction for each item. A taste points along the weighted sum of its items'."""

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.parts.model_arrays import by_item
from upwell.algorithms.parts.vectors import VectorIndex, index_vectors, unit
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores


def directions(items: Array, vectors: Array, item_count: int) -> Arrays:
    """The arrays of `Directions`, from a vector for each of some items."""
    placed = np.zeros((max(item_count, items.max() + 1), vectors.shape[1]), np.float32)
    placed[items] = unit(vectors)
    return index_vectors(placed)


def known_items(taste: Taste, index: VectorIndex) -> tuple[Scores, Array]:
    """The weights and the vectors of those of a taste's items that have one."""
    rows = by_item(index.rows, taste.items, -1)
    return taste.weights[rows >= 0], index.vectors[rows[rows >= 0]]


class Directions:
    def __init__(self, arrays: Arrays) -> None:
        self._index = VectorIndex(arrays)

    def encode(self, taste: Taste) -> Scores | None:
        weights, vectors = known_items(taste, self._index)
        # Being unlike a disliked item is no reason to be recommended.
        return unit(weights[None] @ vectors)[0] if (weights > 0).any() else None

    def propose(self, query: Scores, allowed: Mask, count: int) -> Items:
        return self._index.search(query, allowed, count)

    def score(self, query: Scores, items: Items) -> Scores:
        return self._index.score(query, items)
