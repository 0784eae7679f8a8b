"""CP factorisation of user by item by context, with the terms of lower order:

    score = biases + sum over factors of (p q c + p q + p c + q c)

The context c is a sum over the hour and the segments, so an unknown one leaves plain matrix
factorisation. After Karatzoglou et al., "Multiverse Recommendation" (2010), with a diagonal core.
"""

from upwell.arrays import Arrays
from upwell.methods.factors import Factors, learn_factors
from upwell.methods.feedback import Feedback
from upwell.methods.halves import Predictor, fit_halves
from upwell.settings import Settings
from upwell.signals.base import TrainingData


def learn(feedback: Feedback, data: TrainingData, settings: Settings) -> Arrays:
    return learn_factors(feedback, data, settings, settings.methods.tensor, two_way=1, three_way=1)


class Model(Predictor):
    half = Factors
    situated = True


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    return fit_halves(learn, data, settings, situated=True)
