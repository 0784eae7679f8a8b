"""Item-based kNN. Each of a user's items votes for its neighbours, with similarity s:

    score = sum of s * liking,   rating = baseline + sum of s * residual / (damping + sum of s)

Sarwar et al., "Item-Based Collaborative Filtering Recommendation Algorithms" (2001). The arrays
are the biases', `damping`, and each item's `neighbours` and `similarities` from its `starts`.
"""

import numpy as np

from upwell.algorithms.factor.bias import Biases, without_biases
from upwell.algorithms.neighbours.neighbourhood import index_of, nearest, transposed, votes
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.algorithms.parts.tally import Tallied, Tally
from upwell.base.arrays import Array, Arrays, Items
from upwell.config.methods import KnnSettings


def link_items(feedback: Feedback, item_count: int, own: KnnSettings) -> Arrays:
    found = nearest(transposed(feedback, item_count), index_of(feedback, item_count, own), True)
    arrays = dict(zip(("starts", "neighbours", "similarities"), found, strict=True))
    return arrays | {"damping": np.array([own.damping], np.float32)}


def _learn(feedback: Feedback, training: Training) -> Arrays:
    residuals, biases = without_biases(feedback, training)
    return biases | link_items(residuals, training.item_count, training.settings.item_knn)


class ItemNeighbours(Tallied):
    def __init__(self, arrays: Arrays) -> None:
        self._rows = (arrays["starts"], arrays["neighbours"], arrays["similarities"])
        self._biases, self._damping = Biases(arrays), arrays["damping"][0]

    def fold_in(self, history: Feedback, now: Array) -> Tally | None:
        return votes(history.items, history.values, self._rows)

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        residuals, estimates = self._biases.split(history, items)
        if voted := self.fold_in(residuals, now):
            total, similarity, _ = self.details(voted, items)
            estimates += total / (self._damping + similarity)
        return estimates


LEARNER = Learner(_learn, ItemNeighbours)
fit, Model = LEARNER.fit_both, LEARNER.predictor
