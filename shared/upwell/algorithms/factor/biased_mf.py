"""Matrix factorisation with biases: rating = mean + b_user + b_item + p . q.

Koren, Bell and Volinsky, "Matrix Factorization Techniques for Recommender Systems" (2009).
"""

from upwell.algorithms.factor.factor_model import Factors, learn_factors
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.base.arrays import Arrays


def _learn(feedback: Feedback, training: Training) -> Arrays:
    return learn_factors(feedback, training, training.settings.biased_mf)


LEARNER = Learner(_learn, Factors)
fit, Model = LEARNER.fit_both, LEARNER.predictor
