"""The global, user and item means, each shrunk towards 0: rating = mean + b_user + b_item.

Koren, "Factor in the Neighbors" (2010). A shrinkage that is not set is the variance of the noise
over that of the biases, estimated as in MacKay, "Bayesian Interpolation" (1992). Fitted on likes,
an item's bias is its likes less its dislikes, on a log scale, so every user gets the same list.

    biases      float32 (items,)
    shrinkages  float32 (2,)      of ratings: the items', then the users'
    favourites  int32   (liked,)  of likes: best first
"""

import numpy as np

from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.algorithms.parts.model_arrays import by_item
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores, kernel

_ROUNDS = 6
_FIRST_SHRINKAGE, _SHRINKAGES = 3.0, (0.5, 50.0)


def _learn(feedback: Feedback, training: Training) -> Arrays:
    if feedback.rated:
        return without_biases(feedback, training)[1]
    net = np.bincount(feedback.items, feedback.values, training.item_count)
    favourites = np.argsort(-net, kind="stable")[: np.count_nonzero(net > 0)]
    biases = np.sign(net) * np.log1p(np.abs(net))
    return {"biases": biases.astype(np.float32), "favourites": favourites.astype(np.int32)}


def without_biases(feedback: Feedback, training: Training) -> tuple[Feedback, Arrays]:
    """What the biases leave unexplained of ratings, and their arrays. Likes stay as they are."""
    if not feedback.rated:
        return feedback, {}
    own, sides = training.settings.bias, (feedback.items.astype(np.int64), feedback.users)
    counts = (np.bincount(sides[0], minlength=training.item_count), feedback.counts)
    given = (own.item_shrinkage, own.user_shrinkage)
    shrinkages = np.array([each or _FIRST_SHRINKAGE for each in given])
    biases, left = [np.zeros(len(each)) for each in counts], feedback.values.astype(float)
    for remaining in reversed(range(_ROUNDS)):
        sizes = [count + shrinkage for count, shrinkage in zip(counts, shrinkages, strict=True)]
        for side, rows in enumerate(sides):
            sums = np.bincount(rows, left, len(sizes[side]))
            change = (sums - shrinkages[side] * biases[side]) / sizes[side]
            biases[side] += change
            left -= change[rows]
        determined = [np.sum(count / size) for count, size in zip(counts, sizes, strict=True)]
        noise = left @ left / max(len(left) - sum(determined), 1)
        for side in range(2):
            if remaining and not given[side]:
                spread = biases[side] @ biases[side] / determined[side] + 1e-9
                shrinkages[side] = np.clip(noise / spread, *_SHRINKAGES)
    return feedback._replace(values=left.astype(np.float32)), {
        "biases": biases[0].astype(np.float32),
        "shrinkages": shrinkages.astype(np.float32),
    }


class Biases:
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def split(self, history: Feedback, items: Items) -> tuple[Feedback, Array]:
        """What the biases leave unexplained of a user's ratings, and their estimates of `items`."""
        left = history.values - by_item(self._arrays["biases"], history.items)
        own = left.sum() / (len(left) + self._arrays["shrinkages"][1])
        residuals = history._replace(values=(left - own).astype(np.float32))
        return residuals, own + by_item(self._arrays["biases"], items)

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        return self.split(history, items)[1]

    def fold_in(self, history: Feedback, now: Array) -> bool:
        return True

    def propose(self, query: bool, allowed: Mask, count: int) -> Items:
        return _first_allowed(self._arrays["favourites"], allowed, count)

    def score(self, query: bool, items: Items) -> Scores:
        return by_item(self._arrays["biases"], items)


@kernel
def _first_allowed(items: Items, allowed: Mask, count: int) -> Items:
    found, held = np.empty(min(count, len(items)), np.int32), 0
    for item in items:
        if held == len(found):
            break
        found[held] = item
        held += item < len(allowed) and allowed[item]
    return found[:held]


LEARNER = Learner(_learn, Biases)
fit, Model = LEARNER.fit_both, LEARNER.predictor
