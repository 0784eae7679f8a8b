"""A method that both ranks and predicts ratings is fitted twice, as two halves.

Ratings say how much a user will like an item once they have chosen it, and nothing of what they
will choose, so a list sorted by predicted rating is a poor list. The `likes.` arrays are therefore
fitted on every like and dislike, and rank. The `ratings.` arrays are fitted on ratings alone, if
there are any, and predict; `standard`, float32 (2,), is those ratings' mean and deviation.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Protocol

import numpy as np

from upwell.arrays import Array, Arrays, Items, Mask, Scores
from upwell.learning.segments import of_profile
from upwell.methods.feedback import Feedback, likes_in, likes_of, ratings_in, situation
from upwell.settings import Settings
from upwell.signals.base import Person, Taste, TrainingData

_RATINGS_READ = 500  # a user's latest

Learn = Callable[[Feedback, TrainingData, Settings], Arrays]


class Half(Protocol):
    """`history` is one user's, and `now` holds one SITUATION."""

    def fold_in(self, history: Feedback, now: Array) -> Any | None:
        """From likes, a query for the next two methods, which are a signal's."""

    def propose(self, query: Any, allowed: Mask, count: int) -> Items: ...

    def score(self, query: Any, items: Items) -> Scores: ...

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        """From ratings, each item's standardised rating."""


def within(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def part_of(prefix: str, arrays: Arrays) -> Arrays:
    """Undoes `within`. Kernels get writable arrays only, so that each is compiled once."""
    return {
        name.removeprefix(f"{prefix}."): np.require(array, requirements=["C", "A", "W"])
        for name, array in arrays.items()
        if name.startswith(f"{prefix}.")
    }


def fit_likes(
    learn: Learn, data: TrainingData, settings: Settings, situated: bool = False
) -> Arrays:
    if not (data.interactions.weights > 0).any():
        return {}
    return within("likes", learn(likes_in(data, situated), data, settings))


def fit_ratings(learn: Learn, data: TrainingData, settings: Settings) -> Arrays:
    if not data.log or not data.weighting:
        return {}
    log, (lowest, highest) = data.log(), data.weighting.scale
    ratings = ratings_in(log.records, log.starts, (lowest, highest))
    if not len(ratings.items):
        return {}
    deviation = max(float(ratings.values.std()), (highest - lowest) / 20)
    standard = np.array([ratings.values.mean(), deviation], np.float32)
    ratings = ratings._replace(values=(ratings.values - standard[0]) / standard[1])
    return within("ratings", learn(ratings, data, settings)) | {"standard": standard}


def fit_halves(
    learn: Learn, data: TrainingData, settings: Settings, situated: bool = False
) -> Arrays | None:
    return fit_likes(learn, data, settings, situated) | fit_ratings(learn, data, settings) or None


class Ranker:
    """The signal of a method's `likes.` half."""

    half: Callable[[Arrays], Half]
    situated: ClassVar[bool] = False  # whether it reads the situations of a history

    def __init__(self, arrays: Arrays) -> None:
        likes = part_of("likes", arrays)
        self._likes = self.half(likes) if likes else None

    def encode(self, taste: Taste) -> tuple[Any, bool] | None:
        if not self._likes:
            return None
        now = situation(taste.segments, taste.person.time if taste.person else 0)
        query = self._likes.fold_in(likes_of(taste, now if self.situated else None), now)
        # Being unlike a disliked item is no reason to be recommended.
        proposes = not len(taste.items) or bool(taste.weights.max() > 0)
        return None if query is None else (query, proposes)

    def propose(self, query: tuple[Any, bool], allowed: Mask, count: int) -> Items:
        assert self._likes
        return self._likes.propose(query[0], allowed, count if query[1] else 0)

    def score(self, query: tuple[Any, bool], items: Items) -> Scores:
        assert self._likes
        return self._likes.score(query[0], items)


class Predictor(Ranker):
    """The signal of a method with both halves."""

    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        ratings = part_of("ratings", arrays)
        self._ratings = self.half(ratings) if ratings else None
        self._standard = arrays.get("standard", np.zeros(2, np.float32))

    def predict(self, person: Person, items: Items) -> Scores:
        log, scale = person.log[person.log["time"].argsort(kind="stable")], person.weighting.scale
        own = ratings_in(log, np.array([0, len(log)]), scale).latest(_RATINGS_READ)
        if not self._ratings:
            return np.full(len(items), np.append(own.values, np.mean(scale)).mean(), np.float32)
        mean, deviation = self._standard
        history = Feedback.of_one(own.items, (own.values - mean) / deviation, True, own.situations)
        now = situation(of_profile(person.profile, person.context), person.time)
        ratings = mean + deviation * self._ratings.estimate(history, now, items)
        return np.asarray(ratings.clip(*scale), np.float32)
