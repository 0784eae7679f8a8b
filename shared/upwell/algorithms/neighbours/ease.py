"""EASE (Steck, "Embarrassingly Shallow Autoencoders for Sparse Data", 2019), made sparse.

    P = (X'X + regularization I)^-1,   B = -P / diag(P),   diag(B) = 0

The inverse is cubic in the items, so only the most active take part, and each keeps its
strongest weights. Older interactions count for less.
"""

import numpy as np

from upwell.algorithms.neighbours.item_graph import ItemGraph, graph_of
from upwell.base.arrays import Array, Arrays, Items, Scores, long_kernel
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

Model = ItemGraph

_ITEMS = 3000
_WIDTH = 96
_USER_ITEMS = 200  # a user's latest; the cost of a user is the square of this
_REGULARIZATION, _FULL_SIZE = 150.0, 100_000
_HALF_LIFE_SHARE, _FLOOR = 0.25, 0.3


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from scipy.linalg import inv

    starts, columns, weights = data.interactions
    liked = (weights > 0).astype(np.float32)
    if data.ages is not None and len(weights):
        fading = np.exp2(-data.ages / (_HALF_LIFE_SHARE * data.ages.max() + 1), dtype=np.float32)
        liked *= _FLOOR + (1 - _FLOOR) * fading
    activity = np.bincount(columns, liked**2, data.item_count)
    items = np.argsort(-activity, kind="stable")[: min(_ITEMS, np.count_nonzero(activity))]
    if len(items) < 2:
        return None
    places = np.full(data.item_count, -1, np.int32)
    places[items] = np.arange(len(items))
    gram = _gram(starts, places[columns], liked, len(items))
    diagonal = np.diag_indices(len(items))
    gram[diagonal] += 1 + _REGULARIZATION * min(1, len(weights) / _FULL_SIZE) ** 0.5
    matrix = inv(gram.T, overwrite_a=True, check_finite=False, assume_a="pos").T
    matrix /= -matrix[diagonal]
    matrix[diagonal] = 0
    return graph_of(matrix, items, data.item_count, _WIDTH)


@long_kernel
def _gram(starts: Array, places: Items, values: Scores, size: int) -> Array:
    gram = np.zeros((size, size), np.float32)
    own = np.empty(_USER_ITEMS, np.int64)
    for user in range(len(starts) - 1):
        count = 0
        for at in range(starts[user], starts[user + 1]):
            if places[at] >= 0 and values[at] > 0 and count < _USER_ITEMS:
                own[count], count = at, count + 1
        for first in own[:count]:
            row = gram[places[first]]
            for second in own[:count]:
                row[places[second]] += values[first] * values[second]
    return gram
