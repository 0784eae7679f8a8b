"""ALS against `implicit` on the standard stream: time to the same loss, cold and on a refresh.

Both minimise the same function on the same matrix, with every core. `implicit` runs its fastest
CPU solver (conjugate gradients, float32) with BLAS held to one thread, as it advises. It is timed
to the first iteration at which its loss is as low as Upwell's; Upwell is timed for a whole `fit`
at default settings, search index included. Each loss is taken after solving closely for the users,
as serving does. A refresh follows 5% more events, and is compared with `implicit` both from cold
and continuing from its own earlier factors.
"""

import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.common import spread
from benchmarks.stream import TYPES, standard_stream
from upwell.algorithms.factor import als
from upwell.algorithms.factor.least_squares import solve_rows
from upwell.algorithms.parts.vectors import VectorIndex
from upwell.feedback.training_data import Interactions, TrainingData
from upwell.settings import Settings

MAX_WEIGHT = 15
MAX_PEER_ITERATIONS = 40
EXACT_STEPS = 8


def weight_matrix(stream, events, settings):
    weights = np.array([settings.event_weights[name] for name in TYPES], np.float32)
    matrix = csr_matrix(
        (weights[stream.types[:events]], (stream.users[:events], stream.items[:events])),
        shape=(stream.users.max() + 1, stream.items.max() + 1),
    )
    matrix.data = np.minimum(matrix.data, MAX_WEIGHT)
    return matrix


def timed(function, *arguments):
    """The wall and CPU seconds that a call takes."""
    wall, cpu = time.perf_counter(), time.process_time()
    function(*arguments)
    return time.perf_counter() - wall, time.process_time() - cpu


class Problem:
    """One matrix, as each side wants it, and the loss that both are held to."""

    def __init__(self, matrix, settings):
        self.settings = settings
        entries = Interactions(matrix.indptr.astype(np.int64), matrix.indices, matrix.data)
        self.data = TrainingData(matrix.shape[1], entries, tuple)
        self.regularization = als.regularization_for(matrix.nnz, settings.als)
        self.confidences = matrix.copy()
        self.confidences.data = 1 + settings.als.confidence * matrix.data

    def fit(self, previous=None):
        return als.fit(self.data, self.settings, previous)

    def peer(self, iterations, factors=None):
        """`implicit`'s user and item factors after more iterations from `factors`, or from cold."""
        with threadpool_limits(1, "blas"):
            model = AlternatingLeastSquares(
                self.settings.als.factors,
                self.regularization,
                iterations=iterations,
                random_state=0,
            )
            if factors:
                model.user_factors, model.item_factors = (side.copy() for side in factors)
            model.fit(self.confidences, show_progress=False)
        return model.user_factors, model.item_factors

    def loss(self, items):
        """With the best user vectors, it is sum(c) - sum(c x . y) + regularization * |Y|^2."""
        gram = items.T.astype(float) @ items + self.regularization * np.eye(items.shape[1])
        whitened = (items @ np.linalg.inv(np.linalg.cholesky(gram)).T).astype(np.float32)
        users = np.zeros((self.confidences.shape[0], items.shape[1]), np.float32)
        confidence = self.settings.als.confidence
        solve_rows(users, *self.data.interactions, confidence, whitened, EXACT_STEPS, 1.0)
        explained = np.sum((self.confidences @ whitened) * users, dtype=float)
        total = self.confidences.data.sum(dtype=float)
        return (total - explained + self.regularization * np.sum(items**2, dtype=float)) / total

    def race(self, repeats, previous=None, peer_factors=None):
        """Both sides' times to Upwell's loss; also Upwell's arrays and `implicit`'s factors."""
        arrays = self.fit(previous)
        target = self.loss(VectorIndex(arrays).by_item() * arrays["scales"])
        iterations, factors = 1, self.peer(1, peer_factors)
        while (reached := self.loss(factors[1])) > target and iterations < MAX_PEER_ITERATIONS:
            iterations, factors = iterations + 1, self.peer(1, factors)
        runs = [
            (timed(self.fit, previous), timed(self.peer, iterations, peer_factors))
            for _ in range(repeats)
        ]
        ours, theirs = np.transpose(runs, (1, 2, 0))
        result = {
            "loss": float(target),
            "implicit_loss": float(reached),
            "implicit_iterations": iterations,
            "seconds": float(np.median(ours[0])),
            "implicit_seconds": float(np.median(theirs[0])),
            "ratio": spread(theirs[0] / ours[0]),
            "cpu_ratio": spread(theirs[1] / ours[1]),
        }
        return result, arrays, factors


def measure(events=2_000_000, users=100_000, items=50_000, repeats=3) -> dict:
    settings = Settings()
    stream = standard_stream(events + events // 20, users, items)
    before = Problem(weight_matrix(stream, events, settings), settings)
    after = Problem(weight_matrix(stream, len(stream.users), settings), settings)
    cold, arrays, factors = before.race(repeats)
    return {
        "cold": cold,
        "refresh, implicit from cold": after.race(repeats, arrays)[0],
        "refresh, implicit warm": after.race(repeats, arrays, factors)[0],
    }
