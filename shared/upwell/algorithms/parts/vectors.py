"""Item vectors, laid out so that the largest inner products are found without a full scan.

Vectors are clustered by direction, and each cluster is kept longest first. A search reads a block
at a time from the cluster whose next vector promises most,

    length * (query . centre + SLACK * |query| * spread)

and stops when its budget is spent. Up to `BUDGET` items the search is exact. Sorting by length is
from Teflioudi, Gemulla and Mykytiuk, "LEMP: Fast Retrieval of Large Entries in a Matrix Product".

    vectors  float32 (rows, factors)      cluster by cluster; zero vectors are left out
    lengths  float32 (rows,)
    items    int32   (rows,)              the item in each row
    rows     int32   (items,)             the row of each item, or -1
    centres  float32 (clusters, factors)  the mean direction of each cluster
    spreads  float32 (clusters,)          the typical sine of a member's angle to that direction
    starts   int32   (clusters + 1,)      the first row of each cluster
"""

import numpy as np

from upwell.base.arrays import Array, Arrays, Items, Mask, Scores, best, kernel

BUDGET = 1280  # allowed items scored in a search
_BLOCK = 16
_PATIENCE = 16 * BUDGET  # rows after which a search through a narrow mask settles for fewer
_CHOICE = 4  # allowed items scored, at the least, for each that is asked for
_SLACK = 0.1
_MAX_CLUSTERS = 512
_SAMPLES_PER_CLUSTER = 24
_CLUSTERING_ROUNDS = 4
_CHUNK = 2048  # rows whose similarities to every centre fit in cache


def read_only(array: Array) -> Array:
    """A view that cannot be written. Numba compiles anew for each kind, so models use only this."""
    view = array.view()
    view.flags.writeable = False
    return view


def index_vectors(vectors: Array) -> Arrays:
    """The arrays of a `VectorIndex` over `vectors`, float32 (items, factors)."""
    lengths = np.sqrt(np.einsum("if,if->i", vectors, vectors))
    items = np.argsort(-lengths, kind="stable")[: np.count_nonzero(lengths)].astype(np.int32)
    centres, spreads = _cluster(vectors, lengths, items)
    chunks = np.split(vectors, range(_CHUNK, len(vectors), _CHUNK))
    directions = unit(centres)
    clusters = np.concatenate([(chunk @ directions.T).argmax(axis=1) for chunk in chunks])
    clusters = clusters[items].astype(np.int16)
    items = items[np.argsort(clusters, kind="stable")]
    rows = np.full(len(vectors), -1, np.int32)
    rows[items] = np.arange(len(items))
    sizes = np.bincount(clusters, minlength=len(centres))
    return {
        "vectors": vectors[items],
        "lengths": lengths[items],
        "items": items,
        "rows": rows,
        "centres": centres[sizes > 0],
        "spreads": spreads[sizes > 0],
        "starts": np.cumsum([0, *sizes[sizes > 0]], dtype=np.int32),
    }


def unit(vectors: Array) -> Array:
    scaled: Array = vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)
    return scaled


def _cluster(vectors: Array, lengths: Scores, items: Items) -> tuple[Array, Scores]:
    """Spherical k-means on a sample that favours long vectors, since they win most searches."""
    from scipy.sparse import csr_array

    if len(items) <= BUDGET:
        return np.zeros((1, vectors.shape[1]), np.float32), np.ones(1, np.float32)
    count = min(_MAX_CLUSTERS, int(2 * len(items) ** 0.5))
    draws = np.random.default_rng(0).exponential(size=len(items)) / lengths[items]
    sample = unit(vectors[items[np.argsort(draws)[: count * _SAMPLES_PER_CLUSTER]]])
    centres = sample[:count]
    for _ in range(_CLUSTERING_ROUNDS):
        nearest = (sample @ unit(centres).T).argmax(axis=1)
        shares = (1 / np.bincount(nearest)[nearest]).astype(np.float32)
        members = csr_array((shares, (nearest, np.arange(len(sample)))), (count, len(sample)))
        centres = members @ sample
    return centres, np.sqrt(np.maximum(1 - (centres**2).sum(axis=1), 0))


class VectorIndex:
    """Proposes and scores items by their inner product with a query, float32 (factors,)."""

    def __init__(self, arrays: Arrays) -> None:
        self.vectors = read_only(arrays["vectors"])
        self.rows = read_only(arrays["rows"])
        names = ("vectors", "lengths", "items", "centres", "spreads", "starts")
        self._layout = tuple(read_only(arrays[name]) for name in names)

    def search(self, query: Scores, allowed: Mask, count: int) -> Items:
        return _search(query, allowed, count, *self._layout)

    def score(self, query: Scores, items: Items) -> Scores:
        return _inner_products(query, items, self.vectors, self.rows)

    def by_item(self) -> Array:
        """A copy of the vectors as they were given to `index_vectors`."""
        vectors = np.zeros((len(self.rows), self.vectors.shape[1]), np.float32)
        vectors[self.rows >= 0] = self.vectors[self.rows[self.rows >= 0]]
        return vectors


@kernel
def _row_times(vectors: Array, row: int, query: Scores) -> np.float32:
    total = np.float32(0)
    for factor in range(len(query)):
        total += vectors[row, factor] * query[factor]
    return total


@kernel
def _inner_products(query: Scores, items: Items, vectors: Array, rows: Items) -> Scores:
    scores = np.empty(len(items), np.float32)
    for index in range(len(items)):
        row = rows[items[index]] if items[index] < len(rows) else -1
        scores[index] = _row_times(vectors, row, query) if row >= 0 else np.float32(0)
    return scores


@kernel
def _sift_down(promises: Scores, clusters: Items, slot: int) -> None:
    """Restore a heap, largest first, after the promise in `slot` has fallen."""
    promise, cluster = promises[slot], clusters[slot]
    while 2 * slot + 1 < len(promises):
        child = 2 * slot + 1
        if child + 1 < len(promises):
            child += promises[child + 1] > promises[child]
        if promises[child] <= promise:
            break
        promises[slot], clusters[slot] = promises[child], clusters[child]
        slot = child
    promises[slot], clusters[slot] = promise, cluster


@kernel
def _search(
    query: Scores,
    allowed: Mask,
    count: int,
    vectors: Array,
    lengths: Scores,
    items: Items,
    centres: Array,
    spreads: Scores,
    starts: Items,
) -> Items:
    squares = 0.0
    for value in query:
        squares += value * value
    slack = _SLACK * squares**0.5
    reaches = np.empty(len(centres), np.float32)
    promises = np.empty(len(centres), np.float32)
    clusters = np.empty(len(centres), np.int32)
    cursors = np.empty(len(centres), np.int32)
    for cluster in range(len(centres) - 1, -1, -1):
        reaches[cluster] = _row_times(centres, cluster, query) + slack * spreads[cluster]
        promises[cluster] = reaches[cluster] * lengths[starts[cluster]]
        clusters[cluster], cursors[cluster] = cluster, starts[cluster]
        _sift_down(promises, clusters, cluster)

    budget = min(max(BUDGET, _CHOICE * count), len(items))
    found = np.empty(budget, np.int32)
    scores = np.empty(budget, np.float32)
    held = passed = 0
    while held < budget and promises[0] > -np.inf:
        if passed > _PATIENCE and held >= _CHOICE * count:
            break
        cluster = clusters[0]
        row, end = cursors[cluster], starts[cluster + 1]
        # Blocks grow as a cluster's lengths level off.
        block = max(_BLOCK, (row - starts[cluster]) // 2)
        stop = min(end, row + min(block, budget - held))
        passed += stop - row
        while row < stop:
            item = items[row]
            if item < len(allowed) and allowed[item]:
                found[held], scores[held] = item, _row_times(vectors, row, query)
                held += 1
            row += 1
        cursors[cluster] = row
        promises[0] = reaches[cluster] * lengths[row] if row < end else -np.inf
        _sift_down(promises, clusters, 0)
    return best(found[:held], scores[:held], count)
