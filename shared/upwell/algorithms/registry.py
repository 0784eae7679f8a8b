"""The models that the worker fits. Each is a module with `fit` and `Model`.

`MODELS` are always fitted. Each of `METHODS` is imported and fitted only where it is enabled.
"""

import importlib
from collections.abc import Callable
from typing import NamedTuple, Protocol, cast

import numpy as np

from upwell.algorithms.base import LiveState, Signal
from upwell.base.arrays import Arrays
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings


class Method(NamedTuple):
    family: str  # the package that holds its module
    needs: str = "events"  # what is missing, if `fit` finds nothing to learn
    from_events: bool = True  # so a replay must fit it again, from the past alone
    live: bool = False  # it learns nothing: its module has `signal(state)` in place of `fit`


_TEXT = "items with text, categories, tags or attributes"

METHODS = {
    "random": Method("popularity", live=True),
    "newest": Method("popularity", live=True),
    "rules": Method("content", "rules in methods.rules", live=True),
    "bias": Method("factor"),
    "item-knn": Method("neighbours"),
    "user-knn": Method("neighbours"),
    "knn-fusion": Method("neighbours"),
    "svd": Method("factor"),
    "biased-mf": Method("factor"),
    "svdpp": Method("factor"),
    "bpr": Method("factor"),
    "fm": Method("factor"),
    "tensor": Method("factor"),
    "rbm": Method("factor"),
    "rating-blend": Method("factor"),
    "lsi": Method("content", _TEXT, from_events=False),
    "topics": Method("content", _TEXT, from_events=False),
    "profile": Method("content", _TEXT, from_events=False),
    "embedding": Method("content", "items with vectors", from_events=False),
    "content-boosted": Method("content", f"events, and {_TEXT}"),
    "bayes": Method("people", "events of users who have attributes"),
    "demographic": Method("people", "events of users who have attributes"),
    "cluster": Method("people"),
    "social": Method("people"),
}
ALL = "all"
MODELS = {"als": "factor", "ease": "neighbours", "content": "content"}  # with their families
SWITCH = "switch"
# Published for a method that found nothing to learn, so that serving can say so.
NOTHING: Arrays = {"nothing": np.zeros(1, np.uint8)}


class ModelModule(Protocol):
    Model: Callable[[Arrays], Signal]

    def fit(self, data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
        """None if there is nothing to learn yet."""


class LiveModule(Protocol):
    def signal(self, state: LiveState) -> Signal | None:
        """None if the settings give it nothing to do."""


def model_module(name: str) -> ModelModule:
    family = MODELS.get(name) or METHODS[name].family
    module = importlib.import_module(f"upwell.algorithms.{family}.{name.replace('-', '_')}")
    return cast(ModelModule, module)


def live_module(name: str) -> LiveModule:
    return cast(LiveModule, model_module(name))


def is_nothing(arrays: Arrays) -> bool:
    return arrays.keys() == NOTHING.keys()


def placed(settings: Settings) -> list[str]:
    """The strategies that the default, the scenarios and the experiments name."""
    variants = [v.options for each in settings.experiments.values() for v in each.variants.values()]
    chosen = [placement.strategy for placement in (*settings.scenarios.values(), *variants)]
    return [settings.strategy, *filter(None, chosen)]


def enabled(settings: Settings) -> list[str]:
    """The methods that the settings name anywhere."""
    named = {*settings.strategies, *placed(settings)}
    named.update(part for hybrid in settings.hybrids.values() for part in hybrid.parts())
    return [name for name in METHODS if name in named or ALL in settings.strategies]


def published(settings: Settings) -> list[str]:
    """What the worker fits, in order."""
    return [*MODELS, *(name for name in enabled(settings) if not METHODS[name].live), SWITCH]
