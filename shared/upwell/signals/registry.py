"""The models that the worker fits. Each is a module with `fit` and `Model`.

`MODELS` are in this package, and always fitted. `METHODS` are in `upwell.methods`, and each is
imported and fitted only where it is enabled.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Protocol, cast

import numpy as np

from upwell.arrays import Arrays
from upwell.settings import Settings
from upwell.signals.base import Signal, TrainingData

if TYPE_CHECKING:
    from upwell.mirror.scene import Scene


class Method(NamedTuple):
    needs: str = "events"  # what is missing, if `fit` finds nothing to learn
    from_events: bool = True  # so a replay must fit it again, from the past alone
    live: bool = False  # it learns nothing: its module has `signal(scene)` in place of `fit`


_TEXT = "items with text, categories, tags or attributes"

METHODS = {
    "random": Method(live=True),
    "newest": Method(live=True),
    "rules": Method("rules in methods.rules", live=True),
    "bias": Method(),
    "item-knn": Method(),
    "user-knn": Method(),
    "knn-fusion": Method(),
    "svd": Method(),
    "biased-mf": Method(),
    "svdpp": Method(),
    "bpr": Method(),
    "fm": Method(),
    "tensor": Method(),
    "rbm": Method(),
    "rating-blend": Method(),
    "lsi": Method(_TEXT, from_events=False),
    "topics": Method(_TEXT, from_events=False),
    "profile": Method(_TEXT, from_events=False),
    "embedding": Method("items with vectors", from_events=False),
    "content-boosted": Method(f"events, and {_TEXT}"),
    "bayes": Method("events of users who have attributes"),
    "demographic": Method("events of users who have attributes"),
    "cluster": Method(),
    "social": Method(),
}
ALL = "all"
MODELS = ("als", "ease", "content")
SWITCH = "switch"
# Published for a method that found nothing to learn, so that serving can say so.
NOTHING: Arrays = {"nothing": np.zeros(1, np.uint8)}


class ModelModule(Protocol):
    Model: Callable[[Arrays], Signal]

    def fit(self, data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
        """None if there is nothing to learn yet."""


class LiveModule(Protocol):
    def signal(self, scene: "Scene") -> Signal | None:
        """None if the settings give it nothing to do."""


def model_module(name: str) -> ModelModule:
    package = "upwell.methods" if name in METHODS else "upwell.signals"
    return cast(ModelModule, importlib.import_module(f"{package}.{name.replace('-', '_')}"))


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
