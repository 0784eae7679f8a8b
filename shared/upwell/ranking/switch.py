"""The learned switch as it serves: a linear blend for each situation, then trees on its best.

Each column x of a request gives two terms: log2(1 + |x| / scale) with x's sign, which says how
strong the evidence is, and x / max|x|, which says how it compares with the other candidates'.

    sources     uint8   JSON names of the sources in use
    report      uint8   JSON: what was learned, and how each strategy scored
    scales      float32 (columns,)
    weights     float32 (situations, 2, terms)   for an established item, and for a new one
    follows     bool    (1,)                     whether others' latest events surely help it
    new_age     float32 (1,)                     ticks; an item is new until then
    splits      int32   (trees, 2^DEPTH - 1)     complete binary trees, breadth first
    thresholds  float32 (trees, 2^DEPTH - 1)
    leaves      float32 (trees, 2^DEPTH)
"""

from typing import Any

import numpy as np
import orjson

from upwell.algorithms.popularity.trending import AGE_COLUMN
from upwell.base.arrays import Array, Arrays, Items, Scores, best, kernel

RERANKED = 32
DEPTH = 4


def as_bytes(value: Any) -> Array:
    return np.frombuffer(orjson.dumps(value), np.uint8)


class Switch:
    """With no sources, nothing has been learned that beats the rules."""

    def __init__(self, arrays: Arrays) -> None:
        self.arrays = arrays
        self.sources: list[str] = orjson.loads(arrays.get("sources", as_bytes([])).tobytes())
        self.report: dict[str, Any] = orjson.loads(arrays.get("report", as_bytes({})).tobytes())
        self.follows_others = bool(arrays.get("follows", [False])[0])
        if self.sources:
            names = ("scales", "splits", "thresholds", "leaves")
            self._shared: tuple[Any, ...] = (
                float(arrays["new_age"][0]),
                *(arrays[name] for name in names),
            )

    def chances(self, situation: int, facts: Scores, columns: Array) -> Scores:
        """Each candidate's chance of being the user's next item, if one of them is."""
        return _chances(columns, facts, self.arrays["weights"][situation], *self._shared)

    def parts(self, situation: int, columns: Array) -> Array:
        """What each column adds to each candidate's blend, beyond the median candidate."""
        weights, ages = self.arrays["weights"][situation], columns[AGE_COLUMN]
        is_new = (ages > 0) & (ages < self.arrays["new_age"][0])
        added = terms_of(columns, self.arrays["scales"]) * weights[is_new.astype(int)].T
        added = added[::2] + added[1::2]
        return np.asarray(added - np.median(added, axis=1, keepdims=True)) if added.size else added


def warm(facts: Scores, columns: Array) -> None:
    weights, scales = np.zeros((2, 2 * len(columns)), np.float32), np.ones(len(columns), np.float32)
    no_trees = np.zeros((0, 0), np.float32)
    _chances(columns, facts, weights, 0.0, scales, no_trees.astype(np.int32), no_trees, no_trees)


@kernel
def terms_of(columns: Array, scales: Scores) -> Array:
    """float32 (2 * columns, candidates)."""
    count = columns.shape[1]
    terms = np.empty((2 * len(columns), count), np.float32)
    bits = terms.view(np.int32)
    for row in range(len(columns)):
        inverse, largest = np.float32(1) / scales[row], np.int32(1 << 23)
        for at in range(count):
            terms[2 * row + 1, at] = abs(columns[row, at])
            terms[2 * row, at] = np.float32(1) + abs(columns[row, at]) * inverse
        for at in range(count):
            # A float's bits are its logarithm, near enough, and far quicker to take.
            logarithm = np.float32(bits[2 * row, at] - np.int32(127 << 23)) * np.float32(2.0**-23)
            terms[2 * row, at] = np.copysign(logarithm, columns[row, at])
        for at in range(count):
            largest = max(largest, bits[2 * row + 1, at])
        if count:
            bits[2 * row + 1, 0] = largest
            inverse = np.float32(1) / terms[2 * row + 1, 0]
        for at in range(count):
            terms[2 * row + 1, at] = columns[row, at] * inverse
    return terms


@kernel
def blend(terms: Array, ages: Scores, weights: Array, new_age: float) -> Scores:
    established, new = np.zeros(len(ages), np.float32), np.zeros(len(ages), np.float32)
    for row in range(len(terms)):
        for at in range(len(ages)):
            established[at] += weights[0, row] * terms[row, at]
            new[at] += weights[1, row] * terms[row, at]
    for at in range(len(ages)):
        if 0 < ages[at] < new_age:
            established[at] = new[at]
    return established


@kernel
def tree_inputs(terms: Array, facts: Scores, blended: Scores) -> tuple[Items, Array]:
    """The blend's best candidates, and float32 (inputs, those candidates) for the trees."""
    top = best(np.arange(len(blended), dtype=np.int32), blended, RERANKED)
    inputs = np.empty((len(terms) + len(facts) + 1, len(top)), np.float32)
    for at in range(len(top)):
        for row in range(len(terms)):
            inputs[row, at] = terms[row, top[at]]
        for fact in range(len(facts)):
            inputs[len(terms) + fact, at] = facts[fact]
        inputs[-1, at] = blended[top[at]] - blended[top[0]]
    return top, inputs


@kernel
def walk_trees(inputs: Array, splits: Array, thresholds: Array, leaves: Array) -> Scores:
    count = inputs.shape[1]
    total, nodes = np.zeros(count, np.float32), np.empty(count, np.uint32)
    for tree in range(len(splits)):
        nodes[:] = 0
        for _ in range(DEPTH):
            for at in range(count):
                node = nodes[at]
                right = inputs[np.uint32(splits[tree, node]), at] > thresholds[tree, node]
                nodes[at] = 2 * node + 1 + right
        for at in range(count):
            total[at] += leaves[tree, np.uint32(nodes[at] - splits.shape[1])]
    return total


@kernel
def softmax(scores: Scores) -> Scores:
    """In place."""
    highest, total = np.float32(-1e30), np.float32(0)
    for score in scores:
        highest = max(highest, score)
    for at in range(len(scores)):
        scores[at] = np.exp(max(scores[at] - highest, np.float32(-60)))
        total += scores[at]
    for at in range(len(scores)):
        scores[at] /= total
    return scores


@kernel
def _chances(
    columns: Array,
    facts: Scores,
    weights: Array,
    new_age: float,
    scales: Scores,
    splits: Array,
    thresholds: Array,
    leaves: Array,
) -> Scores:
    terms = terms_of(columns, scales)
    scores = blend(terms, columns[AGE_COLUMN], weights, new_age)
    if len(splits):
        top, inputs = tree_inputs(terms, facts, scores)
        corrections = walk_trees(inputs, splits, thresholds, leaves)
        # Trees say only how the best compare with each other, so their mean is taken out.
        mean = corrections.sum() / max(len(top), 1)
        for at in range(len(top)):
            scores[top[at]] += corrections[at] - mean
    return softmax(scores)
