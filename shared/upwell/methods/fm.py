"""A factorisation machine over three fields: the user, the item with its labels, and the context.

Every feature has a bias, and a vector that meets those of the other fields. The context is the
hour and the segments, which hold the attributes of the user too. Rendle, "Factorization Machines"
(2010).
"""

from upwell.arrays import Arrays
from upwell.methods.factors import Factors, learn_factors
from upwell.methods.feedback import Feedback
from upwell.methods.halves import Predictor, fit_halves
from upwell.methods.item_labels import item_labels
from upwell.settings import Settings
from upwell.signals.base import TrainingData


def learn(feedback: Feedback, data: TrainingData, settings: Settings) -> Arrays:
    labels = item_labels(data, ("categories", "tags", "attributes"))
    return learn_factors(feedback, data, settings, settings.methods.fm, labels, two_way=1)


class Model(Predictor):
    half = Factors
    situated = True


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    return fit_halves(learn, data, settings, situated=True)
