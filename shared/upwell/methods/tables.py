"""Training data as SciPy matrices. Serving imports this too, so SciPy is imported on use."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from upwell.arrays import Array, Items
from upwell.messages import Message
from upwell.signals.base import TrainingData
from upwell.signals.tfidf import count_terms

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_FAVOURITES = 3000


class Terms(NamedTuple):
    rows: Items  # the number of each document that has a shared term
    hashes: Array  # of the columns, ascending
    counts: "csr_array"
    frequencies: Array  # how many documents have each term

    @property
    def rarities(self) -> Array:
        return np.log((len(self.rows) + 1) / self.frequencies, dtype=np.float32)


def shared_terms(documents: Iterable[tuple[int, Message]], limit: int) -> Terms | None:
    """Documents by the commonest terms, of those that two or more have."""
    from scipy.sparse import csr_array

    found = count_terms(documents)
    hashes, columns, frequencies = np.unique(found.terms, return_inverse=True, return_counts=True)
    kept = np.sort(np.argsort(-frequencies, kind="stable")[: min(limit, (frequencies > 1).sum())])
    if not len(kept):
        return None
    counts = csr_array((found.counts, columns, found.starts), (len(found.items), len(hashes)))
    counts = counts[:, kept]
    rows = np.flatnonzero(np.diff(counts.indptr))
    return Terms(found.items[rows], hashes[kept], counts[rows], frequencies[kept])


def likes_of(data: TrainingData) -> "csr_array":
    """Users by items, 1 for a liking."""
    from scipy.sparse import csr_array

    starts, items, weights = data.interactions
    shape = (len(starts) - 1, data.item_count)
    likes = csr_array(((weights > 0).astype(np.float32), items, starts), shape, copy=True)
    likes.eliminate_zeros()
    return likes


def most_liked(likes: "csr_array") -> Items:
    """The items that a group's favourites are chosen from, ascending."""
    counts = likes.sum(axis=0)
    count = min(_FAVOURITES, np.count_nonzero(counts))
    return np.sort(np.argsort(-counts, kind="stable")[:count]).astype(np.int32)


def unit_rows(matrix: "csr_array") -> "csr_array":
    lengths = np.sqrt(matrix.power(2).sum(axis=1))
    scaled: csr_array = matrix.multiply(1 / np.maximum(lengths, 1e-30)[:, None]).tocsr()
    return scaled
