"""The models that the worker fits. Each is a module here, with `fit` and `Model`."""

import importlib
from collections.abc import Callable
from typing import Protocol, cast

from upwell.arrays import Arrays
from upwell.settings import Settings
from upwell.signals.base import Signal, TrainingData

MODELS = ("als", "ease", "content")
SWITCH = "switch"
PUBLISHED = (*MODELS, SWITCH)


class ModelModule(Protocol):
    Model: Callable[[Arrays], Signal]

    def fit(self, data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
        """None if there is nothing to learn yet."""


def model_module(name: str) -> ModelModule:
    return cast(ModelModule, importlib.import_module(f"upwell.signals.{name.replace('-', '_')}"))
