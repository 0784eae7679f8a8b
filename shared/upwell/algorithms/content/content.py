"""Items that read alike: the cosine between an item's TF-IDF vector and a taste's profile.

The profile is the sum of the taste's unit vectors, each times its weight. Candidates come from
the heads of the postings of its strongest terms, which are kept strongest first, as in Anh and
Moffat, "Pruned Query Evaluation Using Pre-Computed Impacts" (2006).

    terms        uint32 (items, WIDTH)   each item's vector, as `tfidf` describes
    levels       uint8  (items, WIDTH)
    documents    int64  (1,)             how many items had terms
    hashes       uint32 (hashes,)        ascending: each term that is posted, or in two items
    frequencies  int32  (hashes,)        how many items have it
    starts       int32  (hashes + 1,)    where its postings begin
    postings     int32  (postings,)      items
    impacts      uint8  (postings,)      255 times the term's weight in the item's unit vector
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.content.sparse import (
    BUCKETS,
    FITTED,
    REMOVED,
    Profile,
    cosines,
    frequencies_of,
    most_relevant_and_unlike,
    profile_of,
    search,
)
from upwell.algorithms.content.tfidf import WIDTH, count_terms, vectorise
from upwell.algorithms.parts.vectors import read_only
from upwell.base.arrays import Array, Arrays, Items, Mask, Scores, grown
from upwell.feedback.training_data import TrainingData
from upwell.schema.messages import Message
from upwell.settings import Settings

OVERLAY_ROWS = 8192  # changes remembered between refreshes; a power of two
_POSTED_TERMS = 12  # of each item
_USERS_TAGS = 12  # of each item, the most applied


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    found = count_terms(_with_users_tags(data))
    documents = len(found.items)
    if not documents:
        return None
    hashes, sizes = np.unique(found.terms, return_counts=True)
    frequencies = sizes.astype(np.int32)
    terms = np.zeros((max(data.item_count, found.items.max() + 1), WIDTH), np.uint32)
    levels = np.zeros(terms.shape, np.uint8)
    terms[found.items], levels[found.items] = vectorise(
        found, frequencies[np.searchsorted(hashes, found.terms)], documents
    )

    items, slots = np.nonzero(levels[:, :_POSTED_TERMS])
    lengths = np.sqrt(np.einsum("it,it->i", levels, levels, dtype=np.float32))
    impacts = np.ceil(levels[items, slots] / lengths[items] * 255).astype(np.uint8)
    order = np.lexsort((~impacts, terms[items, slots]))
    starts = np.append(np.searchsorted(terms[items, slots][order], hashes), len(order))
    needed = (frequencies > 1) | (np.diff(starts) > 0)
    return {
        "terms": terms,
        "levels": levels,
        "documents": np.array([documents], np.int64),
        "hashes": hashes[needed],
        "frequencies": frequencies[needed],
        "starts": starts[np.append(needed, True)].astype(np.int32),
        "postings": items[order].astype(np.int32),
        "impacts": impacts[order],
    }


def _with_users_tags(data: TrainingData) -> Iterator[tuple[int, Message]]:
    """Each user counts once for a tag. An item that was never declared has its tags alone."""
    applied = defaultdict[int, Counter[str]](Counter)
    for _, item, tag in dict.fromkeys(data.tags()):
        applied[item][tag] += 1

    def tags(item: int) -> list[str]:
        counts = applied.pop(item).most_common(_USERS_TAGS)
        return [tag for tag, count in counts for _ in range(count.bit_length())]

    for item, fields in data.catalogue():
        if item in applied:
            fields = fields | {"tags": [*fields.get("tags", ()), *tags(item)]}
        yield item, fields
    for item in list(applied):
        yield item, {"tags": tags(item)}


def empty() -> Arrays:
    """The arrays of a model that has seen no catalogue, and knows only what `update` tells it."""
    return {
        "terms": np.zeros((0, WIDTH), np.uint32),
        "levels": np.zeros((0, WIDTH), np.uint8),
        "documents": np.zeros(1, np.int64),
        "hashes": np.zeros(0, np.uint32),
        "frequencies": np.zeros(0, np.int32),
        "starts": np.zeros(1, np.int32),
        "postings": np.zeros(0, np.int32),
        "impacts": np.zeros(0, np.uint8),
    }


class Model:
    """The fitted vectors, under an overlay: a ring of the vectors that `update` has made since.

    Each term in the ring has a serial number, and links to the one before it in its hash bucket.
    A chain ends where the ring has been overwritten, so nothing is ever unlinked.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: read_only(array) for name, array in arrays.items()}
        self._places = np.full(len(arrays["terms"]), FITTED, np.int16)  # or a row of the ring
        self._terms = np.zeros((OVERLAY_ROWS, WIDTH), np.uint32)
        self._levels = np.zeros((OVERLAY_ROWS, WIDTH), np.uint8)
        self._owners = np.zeros(OVERLAY_ROWS, np.int32)
        self._heads = np.full(BUCKETS, -1, np.int64)
        self._links = np.zeros((OVERLAY_ROWS, WIDTH), np.int64)
        self._written = 0
        self._fitted = (self._arrays["terms"], self._arrays["levels"])
        self._ring = (self._terms, self._levels)
        self._chains = (self._owners, self._heads, self._links)
        names = ("hashes", "starts", "postings", "impacts")
        self._postings = [self._arrays[name] for name in names]

    def update(self, items: Sequence[int], documents: Sequence[Message]) -> None:
        """Use these whole documents from now on. One with no terms removes its item."""
        self._places = grown(self._places, max(items, default=-1) + 1, FITTED)
        worded, *vectors = self._vectorised(zip(items, documents, strict=True))
        self._places[np.setdiff1d(items, worded)] = REMOVED
        for item, terms, levels in zip(worded.tolist(), *vectors, strict=True):
            # A change of stock, or a feed sent again, must not push new items out of the ring.
            if self._holds(self._fitted, item, terms, levels):
                self._places[item] = FITTED
            elif not self._holds(self._ring, self._places[item], terms, levels):
                self._append(item, terms, levels)

    def encode_document(self, document: Message) -> Profile | None:
        worded, terms, levels = self._vectorised([(0, document)])
        if not len(worded):
            return None
        vectors = (np.zeros(1, np.int16), *self._fitted, terms, levels)
        return Profile(*profile_of(np.zeros(1, np.int32), np.ones(1, np.float32), vectors))

    def spread(self, items: Items, scores: Scores, diversity: float, count: int) -> Items:
        """The indices of `count` of the items, each good, and unlike those before it."""
        return most_relevant_and_unlike(
            items, scores, diversity, count, (self._places, *self._fitted, *self._ring)
        )

    def _vectorised(self, catalogue: Iterable[tuple[int, Message]]) -> tuple[Array, Array, Array]:
        """The items that have any terms, and their terms and levels."""
        found, documents = count_terms(catalogue), int(self._arrays["documents"][0])
        frequencies = frequencies_of(
            found.terms, self._arrays["hashes"], self._arrays["frequencies"], min(documents, 1)
        )
        return found.items, *vectorise(found, frequencies, documents)

    @staticmethod
    def _holds(vectors: tuple[Array, Array], row: int, terms: Array, levels: Array) -> bool:
        return 0 <= row < len(vectors[0]) and all(
            held[row].tobytes() == new.tobytes()
            for held, new in zip(vectors, (terms, levels), strict=True)
        )

    def _append(self, item: int, terms: Array, levels: Array) -> None:
        row = self._written % OVERLAY_ROWS
        if self._places[self._owners[row]] == row:
            self._places[self._owners[row]] = FITTED
        self._terms[row], self._levels[row] = terms, levels
        self._owners[row], self._places[item] = item, row
        for slot, bucket in enumerate((terms[terms > 0] % BUCKETS).tolist()):
            self._links[row, slot] = self._heads[bucket]
            self._heads[bucket] = self._written * WIDTH + slot
        self._written += 1

    def encode(self, taste: Taste) -> Profile | None:
        profile = Profile(
            *profile_of(taste.items, taste.weights, (self._places, *self._fitted, *self._ring))
        )
        return profile if len(profile.filled) else None

    def propose(self, query: Profile, allowed: Mask, count: int) -> Items:
        terms, weights, filled = query
        arrays = [*self._postings, self._places, *self._ring, *self._chains]
        return search(terms, weights, filled, allowed, count, self._written, *arrays)

    def score(self, query: Profile, items: Items) -> Scores:
        return cosines(
            query.terms, query.weights, items, (self._places, *self._fitted, *self._ring)
        )
