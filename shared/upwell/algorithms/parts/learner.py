"""Makes a method of an algorithm that learns from feedback, by fitting it twice, as two halves.

Ratings say how much a user will like an item once they have chosen it, and nothing of what they
will choose, so a list sorted by predicted rating is a poor list. The `likes.` arrays are therefore
fitted on every like and dislike, and rank. The `ratings.` arrays are fitted on ratings alone, if
there are any, and predict; `standard`, float32 (2,), is those ratings' mean and deviation.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from upwell.algorithms.base import Person, Taste
from upwell.algorithms.content.item_labels import item_labels
from upwell.algorithms.factor.situations import situation
from upwell.algorithms.parts.feedback_matrix import (
    Feedback,
    likes_in,
    likes_of,
    ratings_in,
    ratings_of,
)
from upwell.algorithms.parts.model_arrays import part_of, within
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores
from upwell.feedback.segments import of_profile
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

_RATINGS_READ = 500  # a user's latest


class Training:
    """What an algorithm may use besides its feedback, throughout one fit."""

    def __init__(self, data: TrainingData, settings: Settings) -> None:
        self.item_count, self.settings = data.item_count, settings.methods
        self.labels = cache(partial(item_labels, data))  # it reads the whole catalogue


class Half(Protocol):
    """`history` is one user's, and `now` holds one SITUATION."""

    def fold_in(self, history: Feedback, now: Array) -> Any | None:
        """From likes, a query for the next two methods, which are a signal's."""

    def propose(self, query: Any, allowed: Mask, count: int) -> Items: ...

    def score(self, query: Any, items: Items) -> Scores: ...

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        """From ratings, each item's standardised rating."""


@dataclass(frozen=True)
class Learner:
    """A method's `fit` and `Model` are `fit_both` and `predictor`, or `fit_likes` and `ranker`."""

    learn: Callable[[Feedback, Training], Arrays]
    load: Callable[[Arrays], Half]
    situated: bool = False  # whether it reads the situations of a history

    def fit_likes(
        self, data: TrainingData, settings: Settings, previous: Arrays | None
    ) -> Arrays | None:
        return self._likes_half(data, Training(data, settings)) or None

    def fit_both(
        self, data: TrainingData, settings: Settings, previous: Arrays | None
    ) -> Arrays | None:
        training = Training(data, settings)
        return self._likes_half(data, training) | self.ratings_half(data, training) or None

    def ranker(self, arrays: Arrays) -> "Ranker":
        return Ranker(self, arrays)

    def predictor(self, arrays: Arrays) -> "Predictor":
        return Predictor(self, arrays)

    def _likes_half(self, data: TrainingData, training: Training) -> Arrays:
        if not (data.interactions.weights > 0).any():
            return {}
        return within("likes", self.learn(likes_in(data, self.situated), training))

    def ratings_half(self, data: TrainingData, training: Training) -> Arrays:
        if not data.log or not data.weighting:
            return {}
        log, (lowest, highest) = data.log(), data.weighting.scale
        ratings = ratings_in(log.records, log.starts, (lowest, highest))
        if not len(ratings.items):
            return {}
        deviation = max(float(ratings.values.std()), (highest - lowest) / 20)
        standard = np.array([ratings.values.mean(), deviation], np.float32)
        learned = self.learn(_standardised(ratings, standard), training)
        return within("ratings", learned) | {"standard": standard}


def _standardised(ratings: Feedback, standard: Scores) -> Feedback:
    mean, deviation = standard
    return ratings._replace(values=(ratings.values - mean) / deviation)


class Query(NamedTuple):
    folded: Any
    proposes: bool  # being unlike a disliked item is no reason to be recommended


class Ranker:
    """The signal of a method's `likes.` half."""

    def __init__(self, learner: Learner, arrays: Arrays) -> None:
        likes = part_of("likes", arrays)
        self._likes = learner.load(likes) if likes else None
        self._situated = learner.situated

    def encode(self, taste: Taste) -> Query | None:
        if not self._likes:
            return None
        now = situation(taste.segments, taste.person.time if taste.person else 0)
        folded = self._likes.fold_in(likes_of(taste, now if self._situated else None), now)
        proposes = not len(taste.items) or bool(taste.weights.max() > 0)
        return None if folded is None else Query(folded, proposes)

    def propose(self, query: Query, allowed: Mask, count: int) -> Items:
        assert self._likes
        return self._likes.propose(query.folded, allowed, count if query.proposes else 0)

    def score(self, query: Query, items: Items) -> Scores:
        assert self._likes
        return self._likes.score(query.folded, items)


class Predictor(Ranker):
    """The signal of a method with both halves."""

    def __init__(self, learner: Learner, arrays: Arrays) -> None:
        super().__init__(learner, arrays)
        ratings = part_of("ratings", arrays)
        self._ratings = learner.load(ratings) if ratings else None
        self._standard = arrays.get("standard", np.zeros(2, np.float32))

    def predict(self, person: Person, items: Items) -> Scores:
        own, scale = ratings_of(person).latest(_RATINGS_READ), person.weighting.scale
        if not self._ratings:
            return np.full(len(items), np.append(own.values, np.mean(scale)).mean(), np.float32)
        now = situation(of_profile(person.profile, person.context), person.time)
        estimates = self._ratings.estimate(_standardised(own, self._standard), now, items)
        mean, deviation = self._standard
        return np.asarray((mean + deviation * estimates).clip(*scale), np.float32)
