"""The latest items first: by `published_at`, else by when Upwell first heard of them."""

import numpy as np

from upwell.algorithms.base import LiveState, Taste
from upwell.base.arrays import Array, Items, Mask, Scores, best


class Newest:
    def __init__(self, state: LiveState) -> None:
        self._state = state

    def encode(self, taste: Taste) -> Array | None:
        catalogue = self._state.catalogue
        return catalogue.born(slice(catalogue.count)) if catalogue.count else None

    def propose(self, query: Array, allowed: Mask, count: int) -> Items:
        items = np.flatnonzero(allowed[: len(query)])[::-1].astype(np.int32)
        return best(items, query[items], count)

    def score(self, query: Array, items: Items) -> Scores:
        """By rank among these items, since a float32 cannot tell near dates apart."""
        scores, known = np.zeros(len(items), np.float32), items < len(query)
        dates, ranks = np.unique(query[items[known]], return_inverse=True)
        scores[known] = (ranks + 1) / max(len(dates), 1)
        return scores


signal = Newest
