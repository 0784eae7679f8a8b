"""SVD++: biased factorisation in which the items that a user chose also describe them.

    rating = mean + b_user + b_item + q . (p + sum of y / sqrt(count))

With `neighbours`, each item also learns a weight for each of its nearest items. Koren,
"Factorization Meets the Neighborhood" (2008).
"""

import numpy as np

from upwell.arrays import Arrays
from upwell.methods.bias import without_biases
from upwell.methods.factors import Factors, learn_factors
from upwell.methods.feedback import Feedback
from upwell.methods.halves import Predictor, fit_halves
from upwell.methods.item_knn import link_items
from upwell.settings import Settings
from upwell.signals.base import TrainingData


def learn(feedback: Feedback, data: TrainingData, settings: Settings) -> Arrays:
    own = settings.methods.svdpp
    links = np.full((data.item_count, own.neighbours), -1, np.int32)
    if own.neighbours:
        rule = settings.methods.item_knn.model_copy(update={"neighbours": own.neighbours})
        found = link_items(without_biases(feedback, data, settings)[0], data.item_count, rule)
        links[np.arange(own.neighbours) < np.diff(found["starts"])[:, None]] = found["neighbours"]
    return learn_factors(feedback, data, settings, own, links=links, implicit=1)


class Model(Predictor):
    half = Factors


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    return fit_halves(learn, data, settings)
