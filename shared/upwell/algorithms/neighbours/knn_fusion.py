"""User and item kNN, joined by learned weights, with tags extending both.

To item kNN a tag is one more user, who likes the items that carry it. To user kNN it is one more
item, which a user likes as they like its items. Tso-Sutter, Marinho and Schmidt-Thieme, "Tag-aware
Recommender Systems by Fusion of Collaborative Filtering Algorithms" (2008).

The `users.` part also has `tags`, int32 (items, width), and `tag_weight`, float32 (1,).
"""

from functools import partial

import numpy as np

from upwell.algorithms.factor.bias import without_biases
from upwell.algorithms.neighbours.item_knn import ItemNeighbours, link_items
from upwell.algorithms.neighbours.user_knn import UserNeighbours, index_users
from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.learner import Learner, Training
from upwell.algorithms.parts.model_arrays import by_item
from upwell.algorithms.parts.stacking import Stack, learn_stack
from upwell.algorithms.parts.tally import Tally
from upwell.base.arrays import Array, Arrays

_TAGGED_ITEMS = 20  # a user's latest, whose tags describe them


def _tags(training: Training) -> Array:
    if not training.settings.knn_fusion.tag_weight:
        return np.empty((training.item_count, 0), np.int32)
    return training.labels(("tags", "categories"))


def _learn_items(feedback: Feedback, training: Training) -> Arrays:
    own, tags = training.settings.knn_fusion, _tags(training)
    residuals, biases = without_biases(feedback, training)
    items, places = np.nonzero(tags >= 0)
    carried, activity = tags[items, places], np.bincount(feedback.items, minlength=len(tags))
    extended = Feedback(
        np.append(residuals.starts, residuals.starts[-1] + np.bincount(carried).cumsum()),
        np.append(residuals.items, items[np.lexsort((-activity[items], carried))].astype(np.int32)),
        np.append(residuals.values, np.full(len(items), own.tag_weight, np.float32)),
        feedback.rated,
    )
    return biases | link_items(extended, training.item_count, own)


def _with_tags(feedback: Feedback, tags: Array, weight: float) -> Feedback:
    """A tag's column follows the items'. Its value grows as the root of its items' values."""
    feedback = feedback.only(feedback.items < len(tags))
    recent = feedback.latest(_TAGGED_ITEMS)
    carried = by_item(tags, recent.items)
    entries, places = np.nonzero(carried >= 0)
    keys = recent.users[entries] << 32 | len(tags) + carried[entries, places]
    keys, owners = np.unique(keys, return_inverse=True)
    sums = np.bincount(owners, recent.values[entries])
    keys = np.append(feedback.users << 32 | feedback.items, keys)
    values = np.append(feedback.values, weight * np.sign(sums) * np.sqrt(np.abs(sums)))
    order = keys.argsort(kind="stable")
    starts = keys[order].searchsorted(np.arange(len(feedback.starts)) << 32)
    columns = keys[order].astype(np.int32)
    return Feedback(starts, columns, values[order].astype(np.float32), feedback.rated)


def _learn_users(feedback: Feedback, training: Training) -> Arrays:
    own, tags = training.settings.knn_fusion, _tags(training)
    residuals, biases = without_biases(feedback, training)
    profiles, width = _with_tags(residuals, tags, own.tag_weight), tags.max(initial=-1) + 1
    index = index_users(residuals, profiles, len(tags) + int(width), own)
    return biases | index | {"tags": tags, "tag_weight": np.array([own.tag_weight], np.float32)}


class _TaggedUsers(UserNeighbours):
    def fold_in(self, history: Feedback, now: Array) -> Tally | None:
        tags, weight = self._index["tags"], self._index["tag_weight"][0]
        return super().fold_in(_with_tags(history, tags, weight), now)


_PARTS = {
    "items": Learner(_learn_items, ItemNeighbours),
    "users": Learner(_learn_users, _TaggedUsers),
}
LEARNER = Learner(partial(learn_stack, _PARTS), partial(Stack, _PARTS))
fit, Model = LEARNER.fit_both, LEARNER.predictor
