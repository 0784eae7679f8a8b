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

from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, Arrays, Items, Mask, Scores, best, first_equal, grown, kernel
from upwell.messages import Message
from upwell.settings import Settings
from upwell.signals.base import Taste, TrainingData
from upwell.signals.tfidf import WIDTH, count_terms, vectorise
from upwell.signals.vectors import read_only

OVERLAY_ROWS = 8192  # changes remembered between refreshes
_POSTED_TERMS = 12  # of each item
_QUERY_TERMS = 32
_BUDGET = 768  # postings of allowed items read in a search
_FITTED, _REMOVED = -1, -2
_BUCKETS = 1 << 15


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    found = count_terms(data.catalogue())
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


class Profile(NamedTuple):
    """A unit vector, as a hash table with linear probing. An empty slot has term and weight 0."""

    terms: Array  # uint32 (slots,)
    weights: Scores
    filled: Items  # the slots in use


class Model:
    """The fitted vectors, under an overlay: a ring of the vectors that `update` has made since.

    Each term in the ring has a serial number, and links to the one before it in its hash bucket.
    A chain ends where the ring has been overwritten, so nothing is ever unlinked.
    """

    def __init__(self, arrays: Arrays) -> None:
        self._arrays = {name: read_only(array) for name, array in arrays.items()}
        self._places = np.full(len(arrays["terms"]), _FITTED, np.int16)  # or a row of the ring
        self._terms = np.zeros((OVERLAY_ROWS, WIDTH), np.uint32)
        self._levels = np.zeros((OVERLAY_ROWS, WIDTH), np.uint8)
        self._owners = np.zeros(OVERLAY_ROWS, np.int32)
        self._heads = np.full(_BUCKETS, -1, np.int64)
        self._links = np.zeros((OVERLAY_ROWS, WIDTH), np.int64)
        self._written = 0
        self._fitted = (self._arrays["terms"], self._arrays["levels"])
        self._ring = (self._terms, self._levels)
        self._chains = (self._owners, self._heads, self._links)
        self._postings = tuple(self._arrays[n] for n in ("hashes", "starts", "postings", "impacts"))

    def update(self, item: int, document: Message | None) -> None:
        """Use this whole document for the item from now on; None removes the item."""
        self._places = grown(self._places, item + 1, _FITTED)
        found = count_terms([(item, document or {})])
        if not len(found.items):
            self._places[item] = _REMOVED
            return
        documents = int(self._arrays["documents"][0])
        frequencies = _frequencies(
            found.terms, self._arrays["hashes"], self._arrays["frequencies"], min(documents, 1)
        )
        (terms,), (levels,) = vectorise(found, frequencies, documents)
        # A change of stock, or a feed sent again, must not push new items out of the ring.
        if self._holds(self._fitted, item, terms, levels):
            self._places[item] = _FITTED
        elif not self._holds(self._ring, self._places[item], terms, levels):
            self._append(item, terms, levels)

    @staticmethod
    def _holds(vectors: tuple[Array, Array], row: int, terms: Array, levels: Array) -> bool:
        return 0 <= row < len(vectors[0]) and all(
            held[row].tobytes() == new.tobytes()
            for held, new in zip(vectors, (terms, levels), strict=True)
        )

    def _append(self, item: int, terms: Array, levels: Array) -> None:
        row = self._written % OVERLAY_ROWS
        if self._places[self._owners[row]] == row:
            self._places[self._owners[row]] = _FITTED
        self._terms[row], self._levels[row] = terms, levels
        self._owners[row], self._places[item] = item, row
        for slot, bucket in enumerate((terms[terms > 0] % _BUCKETS).tolist()):
            self._links[row, slot] = self._heads[bucket]
            self._heads[bucket] = self._written * WIDTH + slot
        self._written += 1

    def encode(self, taste: Taste) -> Profile | None:
        profile = Profile(*_profile(*taste, self._places, *self._fitted, *self._ring))
        return profile if len(profile.filled) else None

    def propose(self, query: Profile, allowed: Mask, count: int) -> Items:
        overlay = (self._places, *self._ring, *self._chains, self._written)
        return _search(*query, allowed, count, *self._postings, *overlay)

    def score(self, query: Profile, items: Items) -> Scores:
        return _cosines(query.terms, query.weights, items, self._places, *self._fitted, *self._ring)


@kernel
def _position(hashes: Array, term: int) -> int:
    """Where `term` is in ascending `hashes`, or -1."""
    low, size = 0, len(hashes)
    while size > 1:
        half = size // 2
        low += half * (hashes[low + half] <= term)
        size -= half
    return low if size and hashes[low] == term else -1


@kernel
def _frequencies(terms: Array, hashes: Array, frequencies: Items, unlisted: int) -> Items:
    found = np.empty(len(terms), np.int32)
    for index in range(len(terms)):
        position = _position(hashes, terms[index])
        found[index] = frequencies[position] if position >= 0 else unlisted
    return found


@kernel
def _slot(table: Array, term: int) -> int:
    """The slot that holds `term`, or the empty one where it belongs."""
    slot = term & (len(table) - 1)
    while min(table[slot], table[slot] ^ term) != 0:  # one branch, and seldom taken
        slot = (slot + 1) & (len(table) - 1)
    return slot


@kernel
def _length(levels: Array, row: int) -> float:
    squares = 0
    for index in range(WIDTH):
        squares += np.int32(levels[row, index]) * np.int32(levels[row, index])
    return float(np.sqrt(max(squares, 1)))


@kernel
def _profile(
    items: Items,
    item_weights: Scores,
    places: Array,
    terms: Array,
    levels: Array,
    ring_terms: Array,
    ring_levels: Array,
) -> tuple[Array, Scores, Items]:
    slots = 1024
    while slots < 6 * WIDTH * len(items):
        slots *= 2
    table, weights = np.zeros(slots, np.uint32), np.zeros(slots, np.float32)
    filled = np.empty(WIDTH * len(items) + 1, np.int32)
    held = 0
    for index in range(len(items)):
        item = items[index]
        place = places[item] if item < len(places) else _REMOVED
        if place < 0 and (place == _REMOVED or item >= len(terms)):
            continue
        scale = item_weights[index] / (
            _length(ring_levels, place) if place >= 0 else _length(levels, item)
        )
        for column in range(WIDTH):
            term = ring_terms[place, column] if place >= 0 else terms[item, column]
            if term == 0:
                break
            slot = _slot(table, term)
            filled[held] = slot
            held += table[slot] == 0
            table[slot] = term
            weights[slot] += scale * (
                ring_levels[place, column] if place >= 0 else levels[item, column]
            )
    squares = 0.0
    for index in range(held):
        squares += weights[filled[index]] ** 2
    held = held if squares > 1e-12 else 0
    for index in range(held):
        weights[filled[index]] /= squares**0.5
    return table, weights, filled[:held]


@kernel
def _cosine(table: Array, weights: Scores, terms: Array, levels: Array, row: int) -> float:
    total = np.float32(0)
    for column in range(WIDTH):
        if terms[row, column] == 0:
            break
        total += weights[_slot(table, terms[row, column])] * np.float32(levels[row, column])
    return float(total / _length(levels, row))


@kernel
def _cosines(
    table: Array,
    weights: Scores,
    items: Items,
    places: Array,
    terms: Array,
    levels: Array,
    ring_terms: Array,
    ring_levels: Array,
) -> Scores:
    scores = np.zeros(len(items), np.float32)
    for index in range(len(items)):
        item = items[index]
        place = places[item] if item < len(places) else _REMOVED
        if place >= 0:
            scores[index] = _cosine(table, weights, ring_terms, ring_levels, place)
        elif place == _FITTED and item < len(terms):
            scores[index] = _cosine(table, weights, terms, levels, item)
    return scores


@kernel
def _search(
    table: Array,
    weights: Scores,
    filled: Items,
    allowed: Mask,
    count: int,
    hashes: Array,
    starts: Items,
    postings: Items,
    impacts: Array,
    places: Array,
    ring_terms: Array,
    ring_levels: Array,
    owners: Items,
    heads: Array,
    links: Array,
    written: int,
) -> Items:
    strengths = np.empty(len(filled), np.float32)
    for index in range(len(filled)):
        strengths[index] = weights[filled[index]]
    strongest = best(filled, strengths, _QUERY_TERMS)
    unread = 0.0
    for slot in strongest:
        unread += max(weights[slot], 0)
    budget = max(_BUDGET, 4 * count)
    found = np.empty(2 * budget, np.int32)
    gains = np.empty(2 * budget, np.float32)
    oldest = max(written - len(owners), 0) * WIDTH
    held = 0
    for slot in strongest:
        term, weight = table[slot], weights[slot]
        if weight <= 0 or held >= budget:
            break
        # Each term has its weight's share of what is left, so rare terms pass theirs on.
        share = int((budget - held) * weight / max(unread, weight))
        unread -= weight
        position, full = _position(hashes, term), held + share
        if position >= 0:
            for posting in range(starts[position], starts[position + 1]):
                if held == full:
                    break
                item = postings[posting]
                found[held], gains[held] = item, weight * impacts[posting] / 255
                held += item < len(allowed) and allowed[item] and places[item] == _FITTED
        serial, full = heads[term % _BUCKETS], held + share
        while serial >= oldest and held < full:
            row, column = serial // WIDTH % OVERLAY_ROWS, serial % WIDTH
            item, serial = owners[row], links[row, column]
            current = ring_terms[row, column] == term and places[item] == row
            if current and item < len(allowed) and allowed[item]:
                found[held] = item
                gains[held] = weight * ring_levels[row, column] / _length(ring_levels, row)
                held += 1
    first = first_equal(found[:held])
    for index in range(held):
        if first[index] != index:
            gains[first[index]] += gains[index]
    distinct = 0
    for index in range(held):
        found[distinct], gains[distinct] = found[index], gains[index]
        distinct += first[index] == index
    return best(found[:distinct], gains[:distinct], count)
