"""Likes or ratings, of every user for training or of one user for serving, in one form."""

from typing import NamedTuple

import numpy as np

from upwell.algorithms.base import Person, Taste
from upwell.algorithms.factor.situations import situations_of
from upwell.base.arrays import Array, Items, Mask, Scores, first_equal
from upwell.feedback.taste import acted_on, interactions
from upwell.feedback.training_data import TrainingData
from upwell.schema.layout import RATE


class Feedback(NamedTuple):
    """Users by items in CSR form, each user's latest first.

    A like is positive and a dislike negative, at most 1 in size. Ratings are standardised.
    """

    starts: Array  # int64, one more than there are users
    items: Items
    values: Scores
    rated: bool
    situations: Array | None = None  # SITUATION, of each entry

    @classmethod
    def of_one(
        cls, items: Items, values: Array, rated: bool, situations: Array | None = None
    ) -> "Feedback":
        return cls(np.array([0, len(items)]), items, values.astype(np.float32), rated, situations)

    @property
    def counts(self) -> Array:
        return self.starts[1:] - self.starts[:-1]

    @property
    def users(self) -> Array:
        """Of each entry."""
        return np.arange(len(self.starts) - 1).repeat(self.counts)

    def only(self, kept: Mask) -> "Feedback":
        """These entries. Users keep their numbers."""
        starts = np.append(0, kept.cumsum())[self.starts]
        situations = None if self.situations is None else self.situations[kept]
        return Feedback(starts, self.items[kept], self.values[kept], self.rated, situations)

    def latest(self, count: int) -> "Feedback":
        if self.counts.max(initial=0) <= count:
            return self
        return self.only(np.arange(len(self.items)) - self.starts[self.users] < count)

    def row(self, user: int) -> "Feedback":
        own = slice(self.starts[user], self.starts[user + 1])
        situations = None if self.situations is None else self.situations[own]
        return Feedback.of_one(self.items[own], self.values[own], self.rated, situations)


def ratings_in(records: Array, starts: Array, scale: tuple[float, float]) -> Feedback:
    """The ratings that stand, not yet standardised. Each user's records are in time order."""
    rates = np.flatnonzero((records["type"] == RATE) & np.isfinite(records["value"]))[::-1]
    owners = np.arange(len(starts) - 1).repeat(np.diff(starts))[rates]
    stands = first_equal(owners << 32 | records["item"][rates]) == np.arange(len(rates))
    rates, owners = rates[stands], owners[stands]
    firsts = np.flatnonzero(np.diff(owners, prepend=-1))
    return Feedback(
        np.append(firsts, len(rates)),
        records["item"][rates],
        records["value"][rates].clip(*scale),
        True,
        situations_of(records, rates),
    )


def ratings_of(person: Person) -> Feedback:
    """One user's ratings that stand, not yet standardised."""
    rates = np.flatnonzero(person.log["type"] == RATE)
    log = person.log.take(rates[person.log["time"][rates].argsort(kind="stable")])
    ratings = ratings_in(log, np.array([0, len(log)]), person.weighting.scale)
    return Feedback.of_one(ratings.items, ratings.values, True, ratings.situations)


def likes_in(data: TrainingData, situated: bool) -> Feedback:
    starts, items, weights = data.interactions
    situations = None
    if situated and data.log and data.weighting:
        log = data.log()
        starts, items, weights, places = interactions(
            log.records, log.starts[:-1], log.starts[1:], *data.weighting
        )
        situations = situations_of(log.records, places)
    return Feedback(starts, items, np.sign(weights), False, situations)


def likes_of(taste: Taste, now: Array | None) -> Feedback:
    """With `now`, each item has the situation of its last act, or `now` if it is not in the log."""
    situations = None if now is None else now.repeat(len(taste.items))
    if situations is not None and taste.person:
        items, _, last_acts = acted_on(taste.person.log, *taste.person.weighting)
        places = first_equal(np.concatenate([items, taste.items]))[len(items) :]
        logged = places < len(items)
        situations[logged] = situations_of(taste.person.log, last_acts[places[logged]])
    values = taste.weights / np.abs(taste.weights).max(initial=1e-30)
    return Feedback.of_one(taste.items.copy(), values, False, situations)
