"""Truncated SVD of the likes, by Lanczos iteration: scores = x V V', for a user's row x.

Cremonesi, Koren and Turrin, "Performance of Recommender Algorithms on Top-N Recommendation Tasks"
(2010). Centred on the items' means m it is PCA: scores = (x - m) V V' + m.

The arrays are those of a `VectorIndex` over V with m as a last column, and `origin`, float32
(factors,), which is m V.
"""

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.parts.item_directions import known_items
from upwell.algorithms.parts.learner import Query
from upwell.algorithms.parts.vectors import VectorIndex, index_vectors
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

_ROWS_PER_FACTOR = 8  # with a factor for every item, it would recite each history
_TOLERANCE = 1e-3


class Model:
    def __init__(self, arrays: Arrays) -> None:
        self._index, self._origin = VectorIndex(arrays), arrays["origin"]

    def encode(self, taste: Taste) -> Query | None:
        weights, vectors = known_items(taste, self._index)
        if not len(weights):
            return None
        vector = weights @ vectors
        vector[:-1] -= self._origin
        vector[-1] = 1
        return Query(vector, bool(weights.max() > 0))

    def propose(self, query: Query, allowed: Mask, count: int) -> Items:
        return self._index.search(query.folded, allowed, count if query.proposes else 0)

    def score(self, query: Query, items: Items) -> Scores:
        return self._index.score(query.folded, items)


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from scipy.sparse import csr_array
    from scipy.sparse.linalg import aslinearoperator, svds

    own, (starts, items, weights) = settings.methods.svd, data.interactions
    active = np.bincount(items, minlength=data.item_count) > 0
    users = len(starts) - 1
    rank = min(users, int(active.sum()))
    if rank < 2 or not (weights > 0).any():
        return None
    likes = csr_array((np.sign(weights, dtype=float), items, starts), (users, data.item_count))
    means: Array = likes.sum(axis=0) / users * own.centred
    if np.isclose(users * means @ means, len(items), rtol=1e-12):
        return None  # every user is the mean user
    centre = aslinearoperator(np.ones((users, 1))) @ aslinearoperator(means[None])
    factors = min(own.factors, rank - 1, max(2, rank // _ROWS_PER_FACTOR))
    start = np.random.default_rng(0).normal(size=min(likes.shape))
    _, strengths, basis = svds(aslinearoperator(likes) - centre, factors, tol=_TOLERANCE, v0=start)
    basis = basis[strengths > _TOLERANCE * strengths.max()] * active
    vectors = np.column_stack([basis.T, means]).astype(np.float32, order="C")
    return index_vectors(vectors) | {"origin": (basis @ means).astype(np.float32)}
