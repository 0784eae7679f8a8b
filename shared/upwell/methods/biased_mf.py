"""Matrix factorisation with biases: rating = mean + b_user + b_item + p . q.

Koren, Bell and Volinsky, "Matrix Factorization Techniques for Recommender Systems" (2009).
"""

from upwell.arrays import Arrays
from upwell.methods.factors import Factors, learn_factors
from upwell.methods.feedback import Feedback
from upwell.methods.halves import Predictor, fit_halves
from upwell.settings import Settings
from upwell.signals.base import TrainingData


def learn(feedback: Feedback, data: TrainingData, settings: Settings) -> Arrays:
    return learn_factors(feedback, data, settings, settings.methods.biased_mf)


class Model(Predictor):
    half = Factors


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    return fit_halves(learn, data, settings)
