"""A factorisation machine over three fields: the user, the item with its labels, and the context.

Every feature has a bias, and a vector that meets those of the other fields. The context is the
hour and the segments, which hold the attributes of the user too. Rendle, "Factorization Machines"
(2010).
"""

from upwell.algorithms.factor.factor_model import Factors, learn_factors
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.base.arrays import Arrays


def _learn(feedback: Feedback, training: Training) -> Arrays:
    labels = training.labels(("categories", "tags", "attributes"))
    return learn_factors(feedback, training, training.settings.fm, labels, two_way=1)


LEARNER = Learner(_learn, Factors, situated=True)
fit, Model = LEARNER.fit_both, LEARNER.predictor
