"""SVD++: biased factorisation in which the items that a user chose also describe them.

    rating = mean + b_user + b_item + q . (p + sum of y / sqrt(count))

With `neighbours`, each item also learns a weight for each of its nearest items. Koren,
"Factorization Meets the Neighborhood" (2008).
"""

import numpy as np

from upwell.algorithms.factor.bias import without_biases
from upwell.algorithms.factor.factor_model import Factors, learn_factors
from upwell.algorithms.neighbours.item_knn import link_items
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.base.arrays import Arrays


def _learn(feedback: Feedback, training: Training) -> Arrays:
    own = training.settings.svdpp
    links = np.full((training.item_count, own.neighbours), -1, np.int32)
    if own.neighbours:
        rule = training.settings.item_knn.model_copy(update={"neighbours": own.neighbours})
        found = link_items(without_biases(feedback, training)[0], training.item_count, rule)
        links[np.arange(own.neighbours) < np.diff(found["starts"])[:, None]] = found["neighbours"]
    return learn_factors(feedback, training, own, links=links, implicit=1)


LEARNER = Learner(_learn, Factors)
fit, Model = LEARNER.fit_both, LEARNER.predictor
