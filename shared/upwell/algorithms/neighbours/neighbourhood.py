"""The core of the kNN methods: the rows most like a sparse vector, and the votes of rows.

For vectors x and y with n entries in common, similarity is n / (n + shrinkage) times

    cosine   x . y / (|x| |y|)
    pearson  the correlation: of ratings, over the common entries, about their baselines; of likes,
             over every entry, with 0 for those that are missing
    jaccard  the common entries that agree in sign, over the entries of either
    kl       1 - the mean Kullback-Leibler divergence, in bits, of x and y from their mixture, each
             read as a distribution over (entry, sign). This is the Jensen-Shannon form, which is
             finite where only one of them has an entry

Only positive similarities count. An index is the arrays

    starts, rows, values  for each column, the first rows that have it, in CSR form
    totals                float32 (rows, 4)  each row's count, sum, sum of sizes and sum of squares
    rule                  float64 (4,)       measure, shrinkage, neighbours, damping
"""

import numpy as np

from upwell.algorithms.parts.feedback_matrix import Feedback
from upwell.algorithms.parts.tally import Tally, tally, unless_empty
from upwell.base.arrays import Array, Arrays, Items, Scores, kernel, long_kernel
from upwell.config.methods import KnnSettings

REACH = 250  # entries read of one column or row, which bounds the cost of a search or a vote
_COSINE, _PEARSON, _JACCARD, _KL, _PEARSON_OF_COMMON = range(5)
_MEASURES = {"cosine": _COSINE, "pearson": _PEARSON, "jaccard": _JACCARD, "kl": _KL}

Rows = tuple[Array, Items, Scores]  # CSR: starts, columns, values


def transposed(matrix: Feedback, width: int) -> Feedback:
    from scipy.sparse import csr_array

    shape = (len(matrix.starts) - 1, width)
    flipped = csr_array((matrix.values, matrix.items, matrix.starts), shape).tocsc()
    starts, rows = flipped.indptr.astype(np.int64), flipped.indices.astype(np.int32)
    return Feedback(starts, rows, np.asarray(flipped.data, np.float32), matrix.rated)


def index_of(columns: Feedback, row_count: int, settings: KnnSettings) -> Arrays:
    """`columns` lists the rows that have each column, those that matter most first."""
    _, rows, values = columns[:3]
    totals = [np.bincount(rows, each, row_count) for each in (None, values, abs(values), values**2)]
    measure = _MEASURES[settings.similarity]
    if measure == _PEARSON and columns.rated:
        measure = _PEARSON_OF_COMMON
    return dict(zip(("starts", "rows", "values"), columns.latest(REACH)[:3], strict=True)) | {
        "totals": np.stack(totals, axis=1).astype(np.float32),
        "rule": np.array([measure, settings.shrinkage, settings.neighbours, settings.damping]),
    }


def nearest(queries: Feedback, index: Arrays, are_its_rows: bool = False) -> Rows:
    """For each query, its neighbours and their similarities, in no order."""
    measure, shrinkage, width, _ = index["rule"]
    columns = (index["starts"], index["rows"], index["values"])
    return _nearest(
        queries[:3], columns, index["totals"], int(measure), shrinkage, int(width), are_its_rows
    )


def votes(voters: Items, weights: Scores, rows: Rows) -> Tally | None:
    """For each item in the voters' rows, the sums of weight * value, of value and of weight."""
    return unless_empty(_votes(voters, weights, *rows))


@kernel
def _shared_bits(p: float, q: float) -> float:
    return float(p * np.log1p(q / p) + q * np.log1p(p / q)) / float(2 * np.log(2))


@kernel
def _cut_off(values: Scores, count: int) -> tuple[np.float32, int]:
    """The `count` largest positive values are those above a floor, and so many that equal it.

    Positive floats order as their bits do, so the floor is found a bit at a time, by counts that
    vectorise. A sort or a partition here would take as long as the rest of the search.
    """
    bits, floor = values.view(np.int32), np.zeros(1, np.int32)
    for place in range(30, -1, -1):
        trial, reached = np.int32(floor[0] | 1 << place), np.int32(0)
        for at in range(len(bits)):
            reached = np.int32(reached + (bits[at] >= trial))
        floor[0] = trial if reached >= count else floor[0]
    above = 0
    for at in range(len(bits)):
        above += bits[at] > floor[0]
    return floor.view(np.float32)[0], count - above if floor[0] else 0


@long_kernel
def _nearest(
    queries: Rows,
    columns: Rows,
    totals: Array,
    measure: int,
    shrinkage: float,
    width: int,
    are_its_rows: bool,
) -> Rows:
    query_starts, query_columns, query_values = queries
    starts, rows, values = columns
    size, room = len(starts) - 1, min(len(totals), REACH * len(query_columns))
    slots = np.zeros(len(totals), np.int32)  # 1 + a row's place in `met`
    met, likeness = np.empty(room, np.int32), np.empty(room, np.float32)
    sums = np.empty((room, 4), np.float32)  # over common entries: count, overlap, x^2, y^2
    found_starts = np.zeros(len(query_starts), np.int64)
    found = np.empty((len(query_starts) - 1) * width + 1, np.int32)
    similarities = np.empty(len(found), np.float32)
    for query in range(len(query_starts) - 1):
        first, last = query_starts[query], query_starts[query + 1]
        total = sizes = squares = 0.0
        for x in query_values[first:last]:
            total, sizes, squares = total + x, sizes + abs(x), squares + x * x
        held = 0
        for entry in range(first, last):
            column, x = query_columns[entry], query_values[entry]
            if column >= size:
                continue
            # Unsigned indices spare Numba's test for a negative one.
            for at in range(np.uint64(starts[column]), np.uint64(starts[column + 1])):
                row, y = np.uint32(rows[at]), values[at]
                if slots[row] == 0:
                    met[held], slots[row] = row, held + 1
                    sums[held, 0] = sums[held, 1] = sums[held, 2] = sums[held, 3] = 0
                    held += 1
                own, overlap = np.uint32(slots[row] - 1), x * y
                if measure == _JACCARD:
                    overlap = 1.0 if overlap > 0 else 0.0
                elif measure == _KL:
                    p, q = abs(x) / sizes, abs(y) / totals[row, 2]
                    overlap = _shared_bits(p, q) if overlap > 0 else 0.0
                sums[own, 0] += 1
                sums[own, 1] += overlap
                if measure == _PEARSON_OF_COMMON:
                    sums[own, 2] += x * x
                    sums[own, 3] += y * y
        for slot in range(held):
            row, whole = np.uint32(met[slot]), 1.0
            common, overlap = sums[slot, 0], sums[slot, 1]
            if measure == _COSINE:
                whole = np.sqrt(squares * totals[row, 3])
            elif measure == _PEARSON_OF_COMMON:
                whole = np.sqrt(sums[slot, 2] * sums[slot, 3])
            elif measure == _PEARSON:
                overlap -= total * totals[row, 1] / size
                spread = totals[row, 3] - totals[row, 1] ** 2 / size
                whole = np.sqrt((squares - total**2 / size) * spread)
            elif measure == _JACCARD:
                whole = last - first + totals[row, 0] - common
            counts = whole > 1e-6 and not (are_its_rows and row == query)
            likeness[slot] = overlap / whole * common / (common + shrinkage) if counts else 0
        end, (floor, ties) = found_starts[query], _cut_off(likeness[:held], width)
        for slot in range(held):
            found[end], similarities[end] = met[slot], likeness[slot]
            is_tie = likeness[slot] == floor
            end += (likeness[slot] > floor) | (is_tie & (ties > 0))
            ties -= is_tie
            slots[met[slot]] = 0
        found_starts[query + 1] = end
    return found_starts, found[: found_starts[-1]], similarities[: found_starts[-1]]


@kernel
def _votes(
    voters: Items, weights: Scores, starts: Array, items: Items, values: Scores
) -> tuple[Items, Array, Items]:
    count = 0
    for voter in voters:
        count += starts[voter + 1] - starts[voter] if voter < len(starts) - 1 else 0
    voted, cast, count = np.empty(count, np.int32), np.empty((count, 3), np.float32), 0
    for index in range(len(voters)):
        if voters[index] < len(starts) - 1:
            for at in range(starts[voters[index]], starts[voters[index] + 1]):
                voted[count], cast[count, 0] = items[at], weights[index] * values[at]
                cast[count, 1], cast[count, 2] = values[at], weights[index]
                count += 1
    return tally(voted, cast)
