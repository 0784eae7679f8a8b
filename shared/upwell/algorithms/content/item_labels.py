"""Each item's labels, as small numbers, for the collaborative methods that use them."""

from collections import defaultdict
from collections.abc import Collection
from itertools import chain

import numpy as np

from upwell.algorithms.content.text import terms_of
from upwell.base.arrays import Array
from upwell.feedback.training_data import TrainingData

_WIDTH = 8


def item_labels(data: TrainingData, fields: Collection[str]) -> Array:
    """int32 (items, width), padded with -1: an item's rarest terms that another item shares.

    The field "tags" includes those that users applied.
    """
    applied = [(item, {"tags": [tag]}) for item, tag in {each[1:] for each in data.tags()}]
    found: dict[int, set[int]] = defaultdict(set)
    for item, document in chain(data.catalogue(), applied):
        if item < data.item_count:
            found[item].update(terms_of({field: document.get(field) for field in fields})[0])
    items = np.fromiter(found, np.int64).repeat([len(terms) for terms in found.values()])
    hashes = np.fromiter(chain.from_iterable(found.values()), np.int64)
    _, terms, sizes = np.unique(hashes, return_inverse=True, return_counts=True)
    order = np.lexsort((terms, sizes[terms], items))
    order = order[sizes[terms[order]] > 1]
    items, terms = items[order], terms[order]
    places = np.arange(len(items)) - items.searchsorted(items)
    kept = places < _WIDTH
    labels = np.full((data.item_count, places[kept].max(initial=-1) + 1), -1, np.int32)
    labels[items[kept], places[kept]] = np.unique(terms[kept], return_inverse=True)[1]
    return labels
