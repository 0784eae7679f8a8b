"""Several methods as one: a sum with weights learned on feedback that they were not shown.

Breiman, "Stacked Regressions" (1996). Ratings are regressed on the parts' estimates. For likes,
the lead of a hidden like over a random item is regressed towards 1. No weight is negative.
Each part that earns a weight is fitted again on everything, and stored under its name with
`weight`, float32 (1,).
"""

from collections.abc import Mapping

import numpy as np

from upwell.algorithms.factor.situations import situation
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Half, Learner, Training
from upwell.algorithms.parts.model_arrays import part_of, within
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores, best, distinct

Parts = Mapping[str, Learner]
Query = list[tuple[Half, np.float32, object]]

_RATERS, _LIKERS = 4000, 1000  # users asked
_HIDDEN_SHARE = 0.2
_RIVALS = 8  # random items for each user
_PRIOR = 5.0  # examples' worth of belief that all parts weigh the same


def learn_stack(parts: Parts, feedback: Feedback, training: Training) -> Arrays:
    arrays: Arrays = {}
    for (name, part), weight in zip(
        parts.items(), _weights(parts, feedback, training), strict=True
    ):
        if weight > 0:
            own = part.learn(feedback, training) | {"weight": np.array([weight], np.float32)}
            arrays |= within(name, own)
    return arrays


def _weights(parts: Parts, feedback: Feedback, training: Training) -> Array:
    from scipy.optimize import nnls

    random, even = np.random.default_rng(0), np.full(len(parts), 1 / len(parts))
    hidden = random.random(len(feedback.items)) < _HIDDEN_SHARE
    hidden &= feedback.rated | (feedback.values > 0)
    asked = random.permutation(np.unique(feedback.users[hidden]))
    asked = asked[: _RATERS if feedback.rated else _LIKERS]
    hidden &= np.isin(feedback.users, asked)
    if hidden.all() or not hidden.any():
        return even

    shown, answers = feedback.only(~hidden), feedback.only(hidden)
    halves = [part.load(part.learn(shown, training)) for part in parts.values()]
    examples = []
    for user in asked:
        rivals = random.choice(feedback.items, _RIVALS)
        rivals[::2] = random.integers(training.item_count, size=_RIVALS // 2)
        examples.append(_examples(halves, shown.row(user), answers.row(user), rivals))
    features, targets = map(np.concatenate, zip(*examples, strict=True))

    units = np.sqrt((features**2).sum(axis=0) / max(1, len(features))) + 1e-3
    prior, even = _PRIOR**0.5 * np.diag(units), even if feedback.rated else even / units
    weights = nnls(np.vstack([features, prior]), np.append(targets, prior @ even))[0]
    return weights if weights.any() else even


def _examples(
    halves: list[Half], history: Feedback, answers: Feedback, rivals: Items
) -> tuple[Array, Array]:
    """One user's features, (examples, parts), and targets."""
    now = situation(0, 0) if answers.situations is None else answers.situations[:1]
    if history.rated:
        estimates = [half.estimate(history, now, answers.items) for half in halves]
        return np.transpose(estimates), answers.values
    rivals = np.setdiff1d(rivals, np.append(history.items, answers.items))
    items = np.append(answers.items[0], rivals)
    scores = np.zeros((len(items), len(halves)))
    for column, half in enumerate(halves):
        if (query := half.fold_in(history, now)) is not None:
            scores[:, column] = half.score(query, items)
    return scores[0] - scores[1:], np.ones(len(rivals))


class Stack:
    def __init__(self, parts: Parts, arrays: Arrays) -> None:
        self._parts = [
            (part.load(own), own["weight"][0])
            for name, part in parts.items()
            if (own := part_of(name, arrays))
        ]

    def fold_in(self, history: Feedback, now: Array) -> Query | None:
        queries = [(half, weight, half.fold_in(history, now)) for half, weight in self._parts]
        return [each for each in queries if each[2] is not None] or None

    def propose(self, query: Query, allowed: Mask, count: int) -> Items:
        found = [half.propose(own, allowed, count) for half, _, own in query]
        items = distinct(np.concatenate(found))
        return best(items, self.score(query, items), count)

    def score(self, query: Query, items: Items) -> Scores:
        return np.asarray(sum(weight * half.score(own, items) for half, weight, own in query))

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        return np.asarray(
            sum(weight * half.estimate(history, now, items) for half, weight in self._parts)
        )
