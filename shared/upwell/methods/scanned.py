"""For signals that can score any item at once, and so propose by scoring all that are allowed."""

from typing import Any

import numpy as np

from upwell.arrays import Items, Mask, Scores, best


class Scanned:
    """Its query is a score for each item, unless `score` is overridden."""

    def propose(self, query: Any, allowed: Mask, count: int) -> Items:
        items = np.flatnonzero(allowed).astype(np.int32)
        scores = self.score(query, items)
        return best(items[scores > 0], scores[scores > 0], count)

    def score(self, query: Any, items: Items) -> Scores:
        scores, known = np.zeros(len(items), np.float32), items < len(query)
        scores[known] = query[items[known]]
        return scores
