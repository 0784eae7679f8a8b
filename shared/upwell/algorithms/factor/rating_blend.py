"""The rating models, summed with weights learned on held-out ratings. See `stacking`.

It fits its own copy of each part, with that part's settings, so none of them need be enabled.
"""

from functools import partial

from upwell.algorithms.factor import bias, biased_mf, fm, rbm, svdpp, tensor
from upwell.algorithms.neighbours import item_knn, user_knn
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.algorithms.parts.stacking import Parts, Stack, learn_stack
from upwell.base.arrays import Arrays

_PARTS = {
    "bias": bias.LEARNER,
    "item-knn": item_knn.LEARNER,
    "user-knn": user_knn.LEARNER,
    "biased-mf": biased_mf.LEARNER,
    "svdpp": svdpp.LEARNER,
    "fm": fm.LEARNER,
    "tensor": tensor.LEARNER,
    "rbm": rbm.LEARNER,
}


def _learn(feedback: Feedback, training: Training) -> Arrays:
    chosen: Parts = {name: _PARTS[name] for name in training.settings.rating_blend.parts}
    return learn_stack(chosen, feedback, training)


LEARNER = Learner(_learn, partial(Stack, _PARTS), situated=True)
fit, Model = LEARNER.fit_both, LEARNER.predictor
