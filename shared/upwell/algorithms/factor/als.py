"""Implicit-feedback matrix factorisation by alternating least squares.

Minimises, over user vectors x and item vectors y,

    sum over all (u, i) of c (p - x_u . y_i)^2  +  regularization * (|X|^2 + |Y|^2)

where p is the sign of the user's weight w for the item (0 if there is none), and
c = 1 + confidence * |w|. Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback
Datasets" (2008).

Before each half step the fixed side is whitened: Z = Y W, with W'(Y'Y + regularization I) W = I.
A row's equations then involve its own entries alone (see `least_squares`). That removes the
factors-by-factors product from every conjugate-gradient step, and preconditions the steps too.

The arrays are those of a `VectorIndex` over Z, strongest factor first, and

    scales      float32 (factors,)  Y = Z * scales
    confidence  float32 (1,)
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.factor.least_squares import fold_in, solve_rows
from upwell.algorithms.parts.vectors import VectorIndex, index_vectors, read_only
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores, aligned_zeros
from upwell.feedback.training_data import Interactions, TrainingData
from upwell.settings import AlsSettings, Settings

# (steps, stride). Users begin at zero, so the first round solves closely. Later ones overshoot,
# which about halves the rounds needed, and cannot raise the loss while the stride is under 2.
_FIRST_ROUND, _LATER_ROUNDS = (4, 1.0), (2, 1.4)
_FULL_SIZE = 100_000  # interactions from which the whole regularization applies
_ROWS_PER_FACTOR = 4
_BATCH = 50_000  # entries in one thread's task

Result = TypeVar("Result")


class Query(NamedTuple):
    vector: Scores
    likes_something: bool


class Model:
    def __init__(self, arrays: Arrays) -> None:
        self._index = VectorIndex(arrays)
        self._confidence = float(arrays["confidence"][0])

    def encode(self, taste: Taste) -> Query | None:
        """The vector that training would give a user with this taste."""
        index = self._index
        vector, known, liked = fold_in(
            taste.items, taste.weights, self._confidence, index.vectors, index.rows
        )
        return Query(vector, liked > 0) if known else None

    def propose(self, query: Query, allowed: Mask, count: int) -> Items:
        # Being unlike a disliked item is no reason to be recommended.
        return self._index.search(query.vector, allowed, count if query.likes_something else 0)

    def score(self, query: Query, items: Items) -> Scores:
        return self._index.score(query.vector, items)


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from threadpoolctl import threadpool_limits

    if not (data.interactions.weights > 0).any():
        return None
    # The threads are ours: BLAS's own would spin beside them, and make the sums vary by machine.
    with threadpool_limits(1, "blas"), ThreadPoolExecutor(os.cpu_count()) as pool:
        vectors, scales = _factorise(data, settings.als, previous, pool)
        confidence = np.array([settings.als.confidence], np.float32)
        return index_vectors(vectors) | {"scales": scales, "confidence": confidence}


def regularization_for(interactions: int, settings: AlsSettings) -> float:
    """A pattern weaker than the regularization is erased, and a small log has only weak ones."""
    return float(settings.regularization * min(1, interactions / _FULL_SIZE) ** 0.5)


class _Side:
    """The users or the items: their entries, their vectors, and passes over them in threads."""

    def __init__(self, entries: Interactions, vectors: Array, pool: ThreadPoolExecutor) -> None:
        self.entries, self.vectors, self._pool = entries, vectors, pool
        work = entries.starts + 4 * np.arange(len(entries.starts))
        cuts = np.unique([*np.searchsorted(work, range(0, work[-1], _BATCH)), len(vectors)])
        self._batches = [slice(first, last) for first, last in pairwise(cuts)]

    def _each_batch(self, task: Callable[[slice], Result]) -> list[Result]:
        return list(self._pool.map(task, self._batches))

    def gram(self) -> Array:
        parts = self._each_batch(lambda rows: self.vectors[rows].T @ self.vectors[rows])
        return np.asarray(np.sum(parts, axis=0, dtype=np.float64))

    def transform(self, matrix: Array) -> None:
        vectors, matrix = self.vectors, matrix.astype(np.float32)
        self._each_batch(lambda rows: np.matmul(vectors[rows], matrix, out=vectors[rows]))

    def solve(
        self, fixed: "_Side", penalty: Array, confidence: float, effort: tuple[int, float]
    ) -> Array:
        """Improve these vectors, each penalised by x' penalty x. Returns the penalty afterwards.

        Both sides stay in the whitened basis: products x . y are the same in it.
        """
        root = np.linalg.cholesky(fixed.gram() + penalty)
        whiten = np.linalg.inv(root).T
        fixed.transform(whiten)
        self.transform(root)
        starts, columns, weights = self.entries
        problem = (columns, weights, confidence, read_only(fixed.vectors), *effort)
        self._each_batch(
            lambda rows: solve_rows(self.vectors[rows], starts[rows.start :], *problem)
        )
        whitened: Array = whiten.T @ penalty @ whiten
        return whitened


def _factorise(
    data: TrainingData, settings: AlsSettings, previous: Arrays | None, pool: ThreadPoolExecutor
) -> tuple[Array, Scores]:
    """Whitened item vectors, float32 (items, factors), and the scales that undo the whitening."""
    from scipy.linalg import eigh
    from scipy.sparse import csr_array

    starts, columns, weights = data.interactions
    shape = (len(starts) - 1, data.item_count)
    transposed = csr_array((weights, columns, starts.astype(np.int32)), shape).tocsc()
    by_item = Interactions(
        transposed.indptr.astype(np.int64),
        transposed.indices.astype(np.int32, copy=False),
        np.asarray(transposed.data, np.float32),
    )
    # With a factor for every item, the model would recite each history and predict nothing.
    active = min(np.count_nonzero(np.diff(starts)), np.count_nonzero(np.diff(by_item.starts)))
    factors = min(settings.factors, max(2, int(active) // _ROWS_PER_FACTOR))
    vectors, warm = _starting_vectors(np.diff(by_item.starts), factors, previous)
    users = _Side(data.interactions, aligned_zeros(shape[0], factors, np.float32), pool)
    items = _Side(by_item, vectors, pool)

    regularization = regularization_for(len(weights), settings)
    penalty = regularization * np.eye(factors)
    # A small log can change character between refreshes, and costs little to train in full.
    rounds = (
        settings.warm_iterations if warm and len(weights) >= _FULL_SIZE else settings.iterations
    )
    for effort in [_FIRST_ROUND] + [_LATER_ROUNDS] * (rounds - 1):
        for side, fixed in ((users, items), (items, users)):
            # The two sides' bases are dual, so their penalties are inverses.
            whitened = side.solve(fixed, penalty, settings.confidence, effort)
            penalty = regularization**2 * np.linalg.inv(whitened)
    shrinkage, whiten = eigh(penalty, items.gram() + penalty)
    items.transform(whiten)
    return items.vectors, np.sqrt(regularization / shrinkage).astype(np.float32)


def _starting_vectors(counts: Array, factors: int, previous: Arrays | None) -> tuple[Array, bool]:
    """Item vectors to start from, and whether `previous` gave enough of them to count as warm."""
    vectors = aligned_zeros(len(counts), factors, np.float32)
    np.random.default_rng(0).random(dtype=np.float32, out=vectors)
    vectors -= 0.5
    vectors *= (0.01 * np.sqrt(counts, dtype=np.float32))[:, None]
    if previous is None:
        return vectors, False
    rows = previous["rows"][: len(counts)]
    known = np.flatnonzero((rows >= 0) & (counts[: len(rows)] > 0))
    kept = min(factors, len(previous["scales"]))
    learned = previous["vectors"][rows[known], :kept] * previous["scales"][:kept]
    # A trace of noise stays, or a factor that once shrank to zero could never grow back.
    vectors[known, :kept] = learned + 0.05 * vectors[known, :kept]
    return vectors, kept == factors and counts[known].sum() > counts.sum() / 2
