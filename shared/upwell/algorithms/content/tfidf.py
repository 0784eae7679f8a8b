"""TF-IDF vectors of catalogue items, cut to their strongest terms.

    weight = sqrt(count) * log((documents + 2) / (documents with the term + 1))

after Salton and Buckley, "Term-weighting approaches in automatic text retrieval" (1988). A vector
is a row of `terms`, uint32 hashes, and a row of `levels`, uint8 weights scaled so that the largest
is 255. Both are `WIDTH` long, most useful term first, and padded with zeros.
"""

from array import array
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from upwell.algorithms.content.text import terms_of
from upwell.base.arrays import Array, Scores, best, first_equal, kernel
from upwell.schema.messages import Message

WIDTH = 32
_UNSHARED = 0.25  # the claim to a place of a term that no other item has, and so none can match


class Counts(NamedTuple):
    """Documents by distinct terms, in CSR form."""

    items: Array  # int32 (documents,)
    starts: Array  # int64 (documents + 1,)
    terms: Array  # uint32
    counts: Scores


def count_terms(documents: Iterable[tuple[int, Message]]) -> Counts:
    """The terms of each document that has any."""
    items, starts, terms, counts = array("i"), array("q", [0]), array("I"), array("f")
    for item, document in documents:
        hashes, amounts = terms_of(document)
        if hashes:
            items.append(item)
            terms.fromlist(hashes)
            counts.fromlist(amounts)
            starts.append(len(terms))
    found = Counts(*map(np.asarray, (items, starts, terms, counts)))
    held = _merge_repeats(found.starts, found.terms, found.counts)
    return found._replace(terms=found.terms[:held], counts=found.counts[:held])


def vectorise(found: Counts, frequencies: Array, documents: int) -> tuple[Array, Array]:
    """Each document's terms and levels. `frequencies` runs beside `found.terms`, as int32."""
    terms = np.zeros((len(found.items), WIDTH), np.uint32)
    levels = np.zeros((len(found.items), WIDTH), np.uint8)
    _keep_strongest(found.starts, found.terms, found.counts, frequencies, documents, terms, levels)
    return terms, levels


@kernel
def _merge_repeats(starts: Array, terms: Array, counts: Scores) -> int:
    """Sum the counts of a term within a document, in place. Returns how many entries are left."""
    held = begin = 0
    for document in range(1, len(starts)):
        first = first_equal(terms[begin : starts[document]])
        for index in range(len(first)):
            if first[index] != index:
                counts[begin + first[index]] += counts[begin + index]
        for index in range(len(first)):
            if first[index] == index:
                # 0 is padding.
                terms[held], counts[held] = max(terms[begin + index], 1), counts[begin + index]
                held += 1
        begin, starts[document] = starts[document], held
    return held


@kernel
def _keep_strongest(
    starts: Array,
    terms: Array,
    counts: Scores,
    frequencies: Array,
    documents: int,
    kept_terms: Array,
    kept_levels: Array,
) -> None:
    for document in range(len(starts) - 1):
        begin, size = starts[document], starts[document + 1] - starts[document]
        indices = np.empty(size, np.int32)
        weights = np.empty(size, np.float32)
        claims = np.empty(size, np.float32)
        for index in range(size):
            frequency = frequencies[begin + index]
            weight = counts[begin + index] ** 0.5 * np.log((documents + 2) / (frequency + 1))
            indices[index], weights[index] = index, weight
            claims[index] = weight if frequency > 1 else weight * _UNSHARED
        kept = best(indices, claims, kept_terms.shape[1])
        largest = 0.0
        for index in kept:
            largest = max(largest, weights[index])
        for slot in range(len(kept)):
            kept_terms[document, slot] = terms[begin + kept[slot]]
            kept_levels[document, slot] = max(1, int(255 * weights[kept[slot]] / largest + 0.5))
