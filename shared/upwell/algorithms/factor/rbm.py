"""A restricted Boltzmann machine, trained by one step of contrastive divergence.

Each user has a machine of their own items, and all share the weights W. Hidden units are -1 or 1:

    hidden = tanh(c + sum of v W / sqrt(count)),   visible = b + W . hidden

For ratings, a visible unit is Gaussian and holds what the biases leave. For likes it is binary,
and random items join the machine, switched off. Salakhutdinov, Mnih and Hinton, "Restricted
Boltzmann Machines for Collaborative Filtering" (2007).

    weights        float32 (items, hidden + 1)  W, then b
    hidden_biases  float32 (hidden,)
"""

import numpy as np

from upwell.algorithms.factor.bias import Biases, without_biases
from upwell.algorithms.factor.descent import RANKING_PACE, Pool, draw, epochs_for, penalty_for
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.algorithms.parts.model_arrays import by_item, part_of, within
from upwell.algorithms.parts.vectors import VectorIndex, index_vectors
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores, long_kernel
from upwell.errors import UpwellError

_HISTORY = 500  # a user's latest
_FIRST_SIZE = 0.05
_HIDDEN_PACE = 0.01
_COIN = 1 << 20


def _learn(feedback: Feedback, training: Training) -> Arrays:
    own, random, rated = training.settings.rbm, np.random.default_rng(0), feedback.rated
    visible, biases = without_biases(feedback, training)
    visible = visible.latest(_HISTORY)
    entries, counts = len(visible.items), np.bincount(visible.items, minlength=training.item_count)
    pool, draws = Pool.of(counts), 0 if rated else own.negatives
    weights = np.zeros((training.item_count, own.hidden + 1), np.float32)
    weights[counts > 0, :-1] = random.normal(0, _FIRST_SIZE, (np.count_nonzero(counts), own.hidden))
    hidden_biases = np.zeros(own.hidden, np.float32)
    penalty = penalty_for(entries, own.regularization if rated else own.ranking_regularization)
    steps = counts + draws * entries * pool.chances
    penalties = (penalty / np.maximum(steps, 1)).astype(np.float32)
    rate = own.learning_rate * (1 if rated else RANKING_PACE)
    order, epochs = random.permutation(len(visible.counts)), epochs_for(entries, own.epochs)
    _contrast(
        visible[:3], weights, hidden_biases, penalties, pool.items, draws, order, epochs, rate
    )
    if not np.isfinite(weights).all():
        raise UpwellError("Training diverged. Lower methods.rbm.learning_rate.")
    if not rated:
        weights[:, -1] += pool.odds
    arrays = {"weights": weights, "hidden_biases": hidden_biases}
    return arrays | (biases if rated else within("index", index_vectors(weights)))


@long_kernel
def _contrast(
    entries: tuple[Array, Items, Scores],
    weights: Array,
    hidden_biases: Scores,
    penalties: Scores,
    pool: Items,
    draws: int,
    order: Array,
    epochs: int,
    first_rate: float,
) -> None:
    """With no `draws`, the visible units are Gaussian."""
    starts, items, values = entries
    size, room, f32 = len(hidden_biases), _HISTORY * (1 + draws), np.float32
    units, seen, dreamt = np.zeros(room, np.uint32), np.zeros(room, f32), np.zeros(room, f32)
    awake, sampled, asleep = np.zeros(size, f32), np.zeros(size, f32), np.zeros(size, f32)
    state = np.uint64(1)
    for epoch in range(epochs):
        rate = f32(first_rate * (epochs - epoch) / epochs)
        for user in order:
            first, count = starts[user], starts[user + 1] - starts[user]
            if count == 0:
                continue
            root = f32(1 / np.sqrt(count))
            for f in range(size):
                awake[f] = asleep[f] = hidden_biases[f]
            for at in range(count * (1 + draws)):
                if at < count:
                    units[at] = items[first + at]
                    seen[at] = max(values[first + at], f32(0)) if draws else values[first + at]
                    for f in range(size):
                        awake[f] += root * seen[at] * weights[units[at], f]
                else:
                    state, drawn = draw(state, len(pool))
                    units[at], seen[at] = pool[drawn], 0
            for f in range(size):
                awake[f] = np.tanh(awake[f])
                state, drawn = draw(state, _COIN)
                sampled[f] = 1 if 2 * drawn < (1 + awake[f]) * _COIN else -1
            for at in range(count * (1 + draws)):
                unit = units[at]
                total = weights[unit, size]
                for f in range(size):
                    total += weights[unit, f] * sampled[f]
                dreamt[at] = 1 / (1 + draws * np.exp(-total)) if draws else total
                for f in range(size):
                    asleep[f] += root * dreamt[at] * weights[unit, f]
            for f in range(size):
                asleep[f] = np.tanh(asleep[f])
                hidden_biases[f] += _HIDDEN_PACE * rate * (awake[f] - asleep[f])
            for at in range(count * (1 + draws)):
                unit, up, down = units[at], rate * seen[at], rate * dreamt[at]
                kept = f32(1) / (f32(1) + rate * penalties[unit])
                for f in range(size):
                    weights[unit, f] = (weights[unit, f] + up * awake[f] - down * asleep[f]) * kept
                if draws:
                    weights[unit, size] += up - down


class Machine:
    def __init__(self, arrays: Arrays) -> None:
        self._weights, self._hidden_biases = arrays["weights"], arrays["hidden_biases"]
        self._biases = Biases(arrays)
        if index := part_of("index", arrays):
            self._index = VectorIndex(index)

    def fold_in(self, history: Feedback, now: Array) -> Scores | None:
        weights = by_item(self._weights, history.items)
        if not weights.any():
            return None
        hidden: Scores = history.values @ weights / len(weights) ** 0.5
        hidden[:-1], hidden[-1] = np.tanh(hidden[:-1] + self._hidden_biases), 1
        return hidden

    def propose(self, query: Scores, allowed: Mask, count: int) -> Items:
        return self._index.search(query, allowed, count)

    def score(self, query: Scores, items: Items) -> Scores:
        return self._index.score(query, items)

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        residuals, estimates = self._biases.split(history, items)
        if (hidden := self.fold_in(residuals, now)) is not None:
            estimates += by_item(self._weights, items) @ hidden
        return estimates


LEARNER = Learner(_learn, Machine)
fit, Model = LEARNER.fit_both, LEARNER.predictor
