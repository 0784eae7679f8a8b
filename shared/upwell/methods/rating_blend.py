"""The rating models, summed with weights learned on held-out ratings. See `stacking`.

It fits its own copy of each part, with that part's settings, so none of them need be enabled.
"""

from functools import partial

from upwell.arrays import Arrays
from upwell.methods import bias, biased_mf, fm, item_knn, rbm, svdpp, tensor, user_knn
from upwell.methods.feedback import Feedback
from upwell.methods.halves import Predictor, fit_halves
from upwell.methods.stacking import Parts, Stack, learn_stack
from upwell.settings import Settings
from upwell.signals.base import TrainingData

_PARTS: Parts = {
    module.__name__.rpartition(".")[2].replace("_", "-"): (module.learn, module.Model.half)
    for module in (bias, item_knn, user_knn, biased_mf, svdpp, fm, tensor, rbm)
}


def learn(feedback: Feedback, data: TrainingData, settings: Settings) -> Arrays:
    chosen: Parts = {name: _PARTS[name] for name in settings.methods.rating_blend.parts}
    return learn_stack(chosen, feedback, data, settings)


class Model(Predictor):
    half = staticmethod(partial(Stack, _PARTS))
    situated = True


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    return fit_halves(learn, data, settings, situated=True)
