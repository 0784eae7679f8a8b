"""User-based kNN. The stored histories most like the live one vote, with similarity s:

    score = sum of s * liking,   rating = baseline + sum of s * residual / (damping + sum of s)

Resnick et al., "GroupLens" (1994). The arrays are the biases', a neighbourhood index of the users,
and their nameless histories: `history_items` and `history_values`, from `history_starts`.
"""

from upwell.algorithms.factor.bias import Biases, without_biases
from upwell.algorithms.neighbours.neighbourhood import REACH, index_of, nearest, transposed, votes
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.algorithms.parts.tally import Tallied, Tally
from upwell.base.arrays import Array, Arrays, Items
from upwell.config.methods import KnnSettings


def index_users(histories: Feedback, profiles: Feedback, width: int, own: KnnSettings) -> Arrays:
    """Users are compared by `profiles`, of `width` columns, and vote with `histories`."""
    columns = transposed(profiles, width)
    # Where a column is cut short, it keeps the users with the most to say.
    order = (columns.users << 32 | 2**31 - histories.counts[columns.items]).argsort(kind="stable")
    columns = columns._replace(items=columns.items[order], values=columns.values[order])
    names = ("history_starts", "history_items", "history_values")
    stored = dict(zip(names, histories.latest(REACH)[:3], strict=True))
    return stored | index_of(columns, len(histories.counts), own)


def _learn(feedback: Feedback, training: Training) -> Arrays:
    residuals, biases = without_biases(feedback, training)
    return biases | index_users(
        residuals, residuals, training.item_count, training.settings.user_knn
    )


class UserNeighbours(Tallied):
    def __init__(self, arrays: Arrays) -> None:
        self._index, self._biases = arrays, Biases(arrays)
        self._rows = (arrays["history_starts"], arrays["history_items"], arrays["history_values"])

    def fold_in(self, history: Feedback, now: Array) -> Tally | None:
        return votes(*nearest(history, self._index)[1:], self._rows)

    def estimate(self, history: Feedback, now: Array, items: Items) -> Array:
        residuals, estimates = self._biases.split(history, items)
        if voted := self.fold_in(residuals, now):
            total, _, similarity = self.details(voted, items)
            estimates += total / (self._index["rule"][-1] + similarity)
        return estimates


LEARNER = Learner(_learn, UserNeighbours)
fit, Model = LEARNER.fit_both, LEARNER.predictor
