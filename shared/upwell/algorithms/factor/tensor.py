"""CP factorisation of user by item by context, with the terms of lower order:

    score = biases + sum over factors of (p q c + p q + p c + q c)

The context c is a sum over the hour and the segments, so an unknown one leaves plain matrix
factorisation. After Karatzoglou et al., "Multiverse Recommendation" (2010), with a diagonal core.
"""

from upwell.algorithms.factor.factor_model import Factors, learn_factors
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.base.arrays import Arrays


def _learn(feedback: Feedback, training: Training) -> Arrays:
    return learn_factors(feedback, training, training.settings.tensor, two_way=1, three_way=1)


LEARNER = Learner(_learn, Factors, situated=True)
fit, Model = LEARNER.fit_both, LEARNER.predictor
