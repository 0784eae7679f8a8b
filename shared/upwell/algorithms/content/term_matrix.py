"""Documents by the terms that they share, as a SciPy matrix."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from upwell.algorithms.content.tfidf import count_terms
from upwell.base.arrays import Array, Items
from upwell.schema.messages import Message

if TYPE_CHECKING:
    from scipy.sparse import csr_array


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
