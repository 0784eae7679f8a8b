"""Kernels that profile, search and score sparse vectors. `content` describes their arrays."""

from typing import NamedTuple

import numpy as np

from upwell.algorithms.content.tfidf import WIDTH
from upwell.base.arrays import Array, Items, Mask, Scores, best, first_equal, kernel

FITTED, REMOVED = -1, -2  # an item's place, when it is not a row of the ring
BUCKETS = 1 << 15
_QUERY_TERMS = 32
_BUDGET = 768  # postings of allowed items read in a search
_PATIENCE = 16  # times its share: how far a term reads through a narrow mask, once it has enough


class Profile(NamedTuple):
    """A unit vector, as a hash table with linear probing. An empty slot has term and weight 0."""

    terms: Array  # uint32 (slots,)
    weights: Scores
    filled: Items  # the slots in use


@kernel
def _position(hashes: Array, term: int) -> int:
    """Where `term` is in ascending `hashes`, or -1. They are uniform, so it interpolates."""
    position, last = 0, len(hashes) - 1
    if last < 0:
        return -1
    for _ in range(4):
        position += int(np.int64(term) - np.int64(hashes[position])) * last >> 32
        position = min(max(position, 0), last)
    while position > 0 and hashes[position] > term:
        position -= 1
    while position < last and hashes[position] < term:
        position += 1
    return position if hashes[position] == term else -1


@kernel
def frequencies_of(terms: Array, hashes: Array, frequencies: Items, unlisted: int) -> Items:
    found = np.empty(len(terms), np.int32)
    for index in range(len(terms)):
        position = _position(hashes, terms[index])
        found[index] = frequencies[position] if position >= 0 else unlisted
    return found


@kernel
def _slot(table: Array, term: int) -> np.uint64:
    """The slot that holds `term`, or the empty one where it belongs."""
    mask = np.uint64(len(table) - 1)  # unsigned, so that no index is checked for a sign
    slot = np.uint64(term) & mask
    while min(table[slot], table[slot] ^ term) != 0:  # one branch, and seldom taken
        slot = (slot + np.uint64(1)) & mask
    return slot


@kernel
def _length(levels: Array, row: int) -> float:
    squares = np.float32(0)
    for column in range(levels.shape[1]):
        squares += np.float32(levels[row, column]) * np.float32(levels[row, column])
    return float(max(np.sqrt(squares), 1))


@kernel
def _gather(
    items: Items, places: Array, terms: Array, levels: Array, ring_terms: Array, ring_levels: Array
) -> tuple[Array, Array]:
    """The items' current vectors. Copying them first lets their cache misses overlap."""
    found_terms = np.zeros((len(items), WIDTH), np.uint32)
    found_levels = np.zeros((len(items), WIDTH), np.uint8)
    for index in range(len(items)):
        item = items[index]
        place = places[item] if item < len(places) else REMOVED
        if place >= 0:
            for column in range(terms.shape[1]):
                found_terms[index, column] = ring_terms[place, column]
                found_levels[index, column] = ring_levels[place, column]
        elif place == FITTED and item < len(terms):
            for column in range(terms.shape[1]):
                found_terms[index, column] = terms[item, column]
                found_levels[index, column] = levels[item, column]
    return found_terms, found_levels


@kernel
def profile_of(
    items: Items, item_weights: Scores, vectors: tuple[Array, Array, Array, Array, Array]
) -> tuple[Array, Scores, Items]:
    """The fields of a `Profile`. `vectors` are the arguments of `_gather`."""
    terms, levels = _gather(items, *vectors)
    slots = 2048
    while slots < 8 * WIDTH * len(items):
        slots *= 2
    table, weights = np.zeros(slots, np.uint32), np.zeros(slots, np.float32)
    filled = np.empty(WIDTH * len(items) + 1, np.int32)
    held = 0
    for row in range(len(items)):
        scale = item_weights[row] / _length(levels, row)
        for column in range(WIDTH):
            term = terms[row, column]
            if term == 0:
                break
            slot = _slot(table, term)
            filled[held] = slot
            held += table[slot] == 0
            table[slot] = term
            weights[slot] += scale * levels[row, column]
    squares = 0.0
    for index in range(held):
        squares += weights[filled[index]] ** 2
    held = held if squares > 1e-12 else 0
    for index in range(held):
        weights[filled[index]] /= squares**0.5
    return table, weights, filled[:held]


@kernel
def cosines(
    table: Array, weights: Scores, items: Items, vectors: tuple[Array, Array, Array, Array, Array]
) -> Scores:
    terms, levels = _gather(items, *vectors)
    scores = np.empty(len(items), np.float32)
    for row in range(len(items)):
        total = np.float32(0)
        for column in range(WIDTH):
            if terms[row, column] == 0:
                break
            total += weights[_slot(table, terms[row, column])] * np.float32(levels[row, column])
        scores[row] = total / _length(levels, row)
    return scores


@kernel
def most_relevant_and_unlike(
    items: Items,
    scores: Scores,
    diversity: float,
    count: int,
    vectors: tuple[Array, Array, Array, Array, Array],
) -> Items:
    """Maximal marginal relevance (Carbonell and Goldstein, 1998), for items in order of score."""
    terms, levels = _gather(items, *vectors)
    # Each term's occurrences are chained, so a pick visits only the items that share something.
    groups = first_equal(terms.ravel().astype(np.int64))
    latest, earlier = np.full(len(groups), -1, np.int32), np.empty(len(groups), np.int32)
    values = np.empty(len(groups), np.float32)
    for row in range(len(items)):
        length = _length(levels, row)
        for at in range(row * WIDTH, (row + 1) * WIDTH):
            earlier[at], latest[groups[at]] = latest[groups[at]], at
            values[at] = levels[row, at % WIDTH] / length
    order, likeness = np.empty(min(count, len(items)), np.int32), np.zeros(len(items), np.float32)
    for slot in range(len(order)):
        pick, most = 0, -np.inf
        for row in range(len(items)):
            relevance = (scores[row] - scores[-1]) / max(scores[0] - scores[-1], 1e-30)
            worth = (1 - diversity) * relevance - diversity * likeness[row]
            if worth > most:
                pick, most = row, worth
        order[slot], cosines = pick, np.zeros(len(items), np.float32)
        for at in range(pick * WIDTH, (pick + 1) * WIDTH):
            other = latest[groups[at]] if values[at] else -1
            while other >= 0:
                cosines[other // WIDTH] += values[at] * values[other]
                other = earlier[other]
        for row in range(len(items)):
            likeness[row] = 1e30 if row == pick else max(likeness[row], cosines[row])
    return order


@kernel
def search(
    table: Array,
    weights: Scores,
    filled: Items,
    allowed: Mask,
    count: int,
    written: int,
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
) -> Items:
    """The items that gain most from the profile's strongest terms, in postings or in the ring."""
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
                far = posting - starts[position] > _PATIENCE * share
                if held == full or (far and held >= 2 * count):
                    break
                item = postings[posting]
                found[held], gains[held] = item, weight * impacts[posting] / 255
                held += item < len(allowed) and allowed[item] and places[item] == FITTED
        serial, full = heads[term % BUCKETS], held + share
        while serial >= oldest and held < full:
            row, column = (serial // WIDTH) & (len(owners) - 1), serial % WIDTH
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
