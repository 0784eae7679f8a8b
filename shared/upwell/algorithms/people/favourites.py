"""Who likes what, for the methods that recommend a group's favourites."""

from typing import TYPE_CHECKING

import numpy as np

from upwell.base.arrays import Items
from upwell.feedback.training_data import TrainingData

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FAVOURITES = 3000


def like_matrix(data: TrainingData) -> "csr_array":
    """Users by items, 1 for a liking."""
    from scipy.sparse import csr_array

    starts, items, weights = data.interactions
    shape = (len(starts) - 1, data.item_count)
    likes = csr_array(((weights > 0).astype(np.float32), items, starts), shape, copy=True)
    likes.eliminate_zeros()
    return likes


def most_liked(likes: "csr_array") -> tuple[Items, "csr_array"]:
    """The items that favourites are chosen from, ascending, and their columns."""
    counts = likes.sum(axis=0)
    count = min(_FAVOURITES, np.count_nonzero(counts))
    items = np.sort(np.argsort(-counts, kind="stable")[:count]).astype(np.int32)
    return items, likes[:, items]
