"""One user's or item's weighted least squares, against whitened vectors z:

    (I + sum of (c - 1) z z') x = sum of c p z,   c = 1 + confidence * |w|,   p = sign of w

The sums run over the row's entries: `columns` index `fixed`, float32 (columns, factors), and
`weights` are the w. Solved by conjugate gradients, as in Takács, Pilászy and Tikk, "Applications of
the Conjugate Gradient Method for Implicit Feedback Collaborative Filtering" (2011).
"""

import numpy as np

from upwell.base.arrays import Array, Items, Scores, kernel, long_kernel

_FOLD_IN_STEPS = 40
_TOLERANCE = 1e-8  # of the squared residual, relative to where it began


@kernel
def _share(product: np.float32, weight: float, confidence: float, target: float) -> np.float32:
    extra = confidence * abs(weight)
    return np.float32(extra * product - target * np.copysign(1 + extra, weight))


@kernel
def _add_entries(
    total: Scores,
    vector: Scores,
    target: float,
    columns: Items,
    weights: Scores,
    confidence: float,
    fixed: Array,
) -> None:
    """total = vector + sum of ((c - 1) z . vector - target c p) z, over one row's entries."""
    for factor in range(len(vector)):
        total[factor] = vector[factor]
    last = len(columns) - 1
    # Four entries at a time, so that their cache misses and their sums overlap.
    for entry in range(0, len(columns), 4):
        second, third, fourth = min(entry + 1, last), min(entry + 2, last), min(entry + 3, last)
        a, b, c, d = columns[entry], columns[second], columns[third], columns[fourth]
        on_a = on_b = on_c = on_d = np.float32(0)
        for factor in range(len(vector)):
            on_a += fixed[a, factor] * vector[factor]
            on_b += fixed[b, factor] * vector[factor]
            on_c += fixed[c, factor] * vector[factor]
            on_d += fixed[d, factor] * vector[factor]
        on_a = _share(on_a, weights[entry], confidence, target)
        on_b = _share(on_b, weights[second], confidence, target) * (second > entry)
        on_c = _share(on_c, weights[third], confidence, target) * (third > second)
        on_d = _share(on_d, weights[fourth], confidence, target) * (fourth > third)
        for factor in range(len(vector)):
            total[factor] += (
                on_a * fixed[a, factor]
                + on_b * fixed[b, factor]
                + on_c * fixed[c, factor]
                + on_d * fixed[d, factor]
            )


@kernel
def _dot(left: Scores, right: Scores) -> np.float32:
    total = np.float32(0)
    for factor in range(len(left)):
        total += left[factor] * right[factor]
    return total


@kernel
def _conjugate_gradients(
    vector: Scores,
    columns: Items,
    weights: Scores,
    confidence: float,
    fixed: Array,
    steps: int,
    stride: float,
    scratch: Array,
) -> None:
    """Move `vector` `stride` times as far as `steps` steps would. `scratch` is (3, factors)."""
    gradient, direction, curved = scratch[0], scratch[1], scratch[2]
    _add_entries(gradient, vector, 1.0, columns, weights, confidence, fixed)
    for factor in range(len(vector)):
        direction[factor] = gradient[factor]
    error = _dot(gradient, gradient)
    enough = _TOLERANCE * error + 1e-30
    for _ in range(steps):
        if error <= enough:
            break
        _add_entries(curved, direction, 0.0, columns, weights, confidence, fixed)
        step = error / _dot(direction, curved)
        move = np.float32(stride * step)
        for factor in range(len(vector)):
            vector[factor] -= move * direction[factor]
            gradient[factor] -= step * curved[factor]
        last_error, error = error, _dot(gradient, gradient)
        for factor in range(len(vector)):
            direction[factor] = gradient[factor] + error / last_error * direction[factor]


@long_kernel
def solve_rows(
    vectors: Array,
    starts: Array,
    columns: Items,
    weights: Scores,
    confidence: float,
    fixed: Array,
    steps: int,
    stride: float,
) -> None:
    """Improve each row of `vectors` in place. Its entries are in CSR form."""
    scratch = np.empty((3, vectors.shape[1]), np.float32)
    for row in range(len(vectors)):
        first, last = starts[row], starts[row + 1]
        _conjugate_gradients(
            vectors[row],
            columns[first:last],
            weights[first:last],
            confidence,
            fixed,
            steps,
            stride,
            scratch,
        )


@kernel
def fold_in(
    items: Items, weights: Scores, confidence: float, vectors: Array, rows: Items
) -> tuple[Scores, int, int]:
    """A user's vector, and how many of their items were known, and known and liked."""
    columns = np.empty(len(items), np.int32)
    kept = np.empty(len(items), np.float32)
    known = liked = 0
    for index in range(len(items)):
        if items[index] < len(rows) and rows[items[index]] >= 0 and weights[index] != 0:
            columns[known], kept[known] = rows[items[index]], weights[index]
            known += 1
            liked += weights[index] > 0
    vector = np.zeros(vectors.shape[1], np.float32)
    scratch = np.empty((3, len(vector)), np.float32)
    _conjugate_gradients(
        vector,
        columns[:known],
        kept[:known],
        confidence,
        vectors,
        _FOLD_IN_STEPS,
        1.0,
        scratch,
    )
    return vector, known, liked
