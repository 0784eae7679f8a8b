"""Implicit-feedback matrix factorisation by alternating least squares.

Minimises, over user vectors x and item vectors y,

    sum over all (u, i) of c (p - x_u . y_i)^2  +  regularization * (|X|^2 + |Y|^2)

where p is the sign of the user's weight w for the item (0 if there is none), and
c = 1 + confidence * |w|. Hu, Koren and Volinsky, "Collaborative Filtering for Implicit Feedback
Datasets" (2008); conjugate gradients as in Takács, Pilászy and Tikk (2011).

Before each half step the fixed side is whitened: Z = Y W, with W'(Y'Y + regularization I) W = I.
A row's equations become (I + sum of (c - 1) z z') x = sum of c p z, over its own entries alone.
That removes the factors-by-factors product from every step, and preconditions the steps too.

The arrays are those of a `VectorIndex` over Z, strongest factor first, and

    scales      float32 (factors,)  Y = Z * scales
    confidence  float32 (1,)
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, Arrays, Items, Mask, Scores, kernel, long_kernel
from upwell.settings import AlsSettings, Settings
from upwell.signals.base import Interactions, Taste, TrainingData
from upwell.signals.vectors import VectorIndex, index_vectors, read_only

_TRAINING_STEPS = 3
_FOLD_IN_STEPS = 40
_TOLERANCE = 1e-8  # of the squared residual, relative to where it began
_FULL_SIZE = 100_000  # interactions from which the whole regularization applies
_ROWS_PER_FACTOR = 4
_BATCH = 50_000  # entries in one thread's task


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
        vector, known, liked = _fold_in(*taste, self._confidence, index.vectors, index.rows)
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

    def _each_batch(self, task: Callable[[slice], Array]) -> list[Array]:
        return list(self._pool.map(task, self._batches))

    def gram(self) -> Array:
        parts = self._each_batch(lambda rows: self.vectors[rows].T @ self.vectors[rows])
        total: Array = np.sum(parts, axis=0, dtype=np.float64)
        return total

    def transform(self, matrix: Array) -> None:
        vectors, matrix = self.vectors, matrix.astype(np.float32)
        self._each_batch(lambda rows: np.matmul(vectors[rows], matrix, out=vectors[rows]))

    def solve(self, fixed: "_Side", penalty: Array, confidence: float) -> Array:
        """Improve these vectors, each penalised by x' penalty x. Returns the penalty afterwards.

        Both sides stay in the whitened basis: products x . y are the same in it.
        """
        root = np.linalg.cholesky(fixed.gram() + penalty)
        whiten = np.linalg.inv(root).T
        fixed.transform(whiten)
        self.transform(root)
        starts, columns, weights = self.entries
        others = read_only(fixed.vectors)

        def solve_batch(rows: slice) -> Array:
            bounds = starts[rows.start : rows.stop + 1]
            _solve_rows(self.vectors[rows], bounds, columns, weights, confidence, others)
            return bounds

        self._each_batch(solve_batch)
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
    transposed = csr_array((weights, columns, starts), shape).tocsc()
    by_item = Interactions(
        transposed.indptr.astype(np.int64), transposed.indices.astype(np.int32), transposed.data
    )
    # With a factor for every item, the model would recite each history and predict nothing.
    active = min(np.count_nonzero(np.diff(starts)), np.count_nonzero(np.diff(by_item.starts)))
    factors = min(settings.factors, max(2, int(active) // _ROWS_PER_FACTOR))
    vectors, warm = _starting_vectors(np.diff(by_item.starts), factors, previous)
    users = _Side(data.interactions, np.zeros((shape[0], factors), np.float32), pool)
    items = _Side(by_item, vectors, pool)

    regularization = regularization_for(len(weights), settings)
    penalty = regularization * np.eye(factors)
    for _ in range(settings.warm_iterations if warm else settings.iterations):
        for side, fixed in ((users, items), (items, users)):
            # The two sides' bases are dual, so their penalties are inverses.
            whitened = side.solve(fixed, penalty, settings.confidence)
            penalty = regularization**2 * np.linalg.inv(whitened)
    shrinkage, whiten = eigh(penalty, items.gram() + penalty)
    items.transform(whiten)
    return items.vectors, np.sqrt(regularization / shrinkage).astype(np.float32)


def _starting_vectors(counts: Array, factors: int, previous: Arrays | None) -> tuple[Array, bool]:
    """Item vectors to start from, and whether `previous` gave enough of them to count as warm."""
    vectors = np.random.default_rng(0).random((len(counts), factors), np.float32)
    vectors -= 0.5
    vectors *= (0.01 * np.sqrt(counts, dtype=np.float32))[:, None]
    if previous is None:
        return vectors, False
    known = np.flatnonzero(
        (previous["rows"][: len(counts)] >= 0) & (counts[: len(previous["rows"])] > 0)
    )
    kept = min(factors, len(previous["scales"]))
    vectors[known, :kept] = (
        previous["vectors"][previous["rows"][known], :kept] * previous["scales"][:kept]
    )
    return vectors, kept == factors and counts[known].sum() > counts.sum() / 2


@kernel
def _add_entries(
    total: Scores,
    vector: Scores,
    target: float,
    columns: Items,
    weights: Scores,
    confidence: float,
    fixed: Array,
) -> None:
    """total = vector + sum of ((c - 1) z . vector - target c p) z, over one row's entries."""
    for factor in range(len(vector)):
        total[factor] = vector[factor]
    for entry in range(len(columns)):
        column, weight = columns[entry], weights[entry]
        product = np.float32(0)
        for factor in range(len(vector)):
            product += fixed[column, factor] * vector[factor]
        extra = confidence * abs(weight)
        share = np.float32(extra * product - target * np.copysign(1 + extra, weight))
        for factor in range(len(vector)):
            total[factor] += share * fixed[column, factor]


@kernel
def _dot(left: Scores, right: Scores) -> np.float32:
    total = np.float32(0)
    for factor in range(len(left)):
        total += left[factor] * right[factor]
    return total


@kernel
def _conjugate_gradients(
    vector: Scores,
    columns: Items,
    weights: Scores,
    confidence: float,
    fixed: Array,
    steps: int,
    scratch: Array,
) -> None:
    """Move `vector` towards the solution of one row's equations. `scratch` is (3, factors)."""
    gradient, direction, curved = scratch[0], scratch[1], scratch[2]
    _add_entries(gradient, vector, 1.0, columns, weights, confidence, fixed)
    for factor in range(len(vector)):
        direction[factor] = gradient[factor]
    error = _dot(gradient, gradient)
    enough = max(_TOLERANCE * error, 1e-30)
    for _ in range(steps):
        if error <= enough:
            break
        _add_entries(curved, direction, 0.0, columns, weights, confidence, fixed)
        step = error / _dot(direction, curved)
        for factor in range(len(vector)):
            vector[factor] -= step * direction[factor]
            gradient[factor] -= step * curved[factor]
        last_error, error = error, _dot(gradient, gradient)
        for factor in range(len(vector)):
            direction[factor] = gradient[factor] + error / last_error * direction[factor]


@long_kernel
def _solve_rows(
    vectors: Array, starts: Array, columns: Items, weights: Scores, confidence: float, fixed: Array
) -> None:
    scratch = np.empty((3, vectors.shape[1]), np.float32)
    for row in range(len(vectors)):
        first, last = starts[row], starts[row + 1]
        _conjugate_gradients(
            vectors[row],
            columns[first:last],
            weights[first:last],
            confidence,
            fixed,
            _TRAINING_STEPS,
            scratch,
        )


@kernel
def _fold_in(
    items: Items, weights: Scores, confidence: float, vectors: Array, rows: Items
) -> tuple[Scores, int, int]:
    """A user's vector, and how many of their items were known, and known and liked."""
    columns = np.empty(len(items), np.int32)
    kept = np.empty(len(items), np.float32)
    known = liked = 0
    for index in range(len(items)):
        if items[index] < len(rows) and rows[items[index]] >= 0 and weights[index] != 0:
            columns[known], kept[known] = rows[items[index]], weights[index]
            known += 1
            liked += weights[index] > 0
    vector = np.zeros(vectors.shape[1], np.float32)
    scratch = np.empty((3, len(vector)), np.float32)
    _conjugate_gradients(
        vector, columns[:known], kept[:known], confidence, vectors, _FOLD_IN_STEPS, scratch
    )
    return vector, known, liked
