"""Bayesian personalised ranking: maximises log sigmoid(score of a like - score of a random item).

Rendle et al., "BPR: Bayesian Personalized Ranking from Implicit Feedback" (2009). A disliked item
is ranked below the random one.
"""

from upwell.algorithms.factor.factor_model import Factors, learn_factors
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.base.arrays import Arrays


def _learn(feedback: Feedback, training: Training) -> Arrays:
    return learn_factors(feedback, training, training.settings.bpr)


LEARNER = Learner(_learn, Factors)
fit, Model = LEARNER.fit_likes, LEARNER.ranker
