"""Bayesian personalised ranking: maximises log sigmoid(score of a like - score of a random item).

Rendle et al., "BPR: Bayesian Personalized Ranking from Implicit Feedback" (2009). A disliked item
is ranked below the random one.
"""

from upwell.arrays import Arrays
from upwell.methods.factors import Factors, learn_factors
from upwell.methods.feedback import Feedback
from upwell.methods.halves import Ranker, fit_likes
from upwell.settings import Settings
from upwell.signals.base import TrainingData


def learn(feedback: Feedback, data: TrainingData, settings: Settings) -> Arrays:
    return learn_factors(feedback, data, settings, settings.methods.bpr)


class Model(Ranker):
    half = Factors


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    return fit_likes(learn, data, settings) or None
