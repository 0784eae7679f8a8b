"""Keeps co-occurrence rows bounded.

A row grows by appends. Past ROW_LIMIT it is compacted: equal keys are summed, and the strongest
entries stay, with the hottest of the rest. Heat is weight that halves at each compaction, so a
new neighbour that keeps coming stays in a full row until it is strong enough by itself.
"""

from itertools import pairwise

import numpy as np

from upwell.base.arrays import Array, Items, first_equal, kernel, long_kernel
from upwell.schema.layout import PAIR, ROW_HEADER, SHARDS, Runs
from upwell.store.counts import Counts, Move, Slice

STRONGEST, HOTTEST = 128, 32
ROW_LIMIT = 2 * (STRONGEST + HOTTEST)
_random = np.random.default_rng()
_ROWS_AT_ONCE = 1000  # so that they stay in the processor's cache, and scripts stay short
_WORTH_SUMMING = 24  # a shorter addition to a row has few repeats
_RESIDUE = 1e-5  # what rounding leaves of a pair that was taken back, relative to its parts


def grouped(links: Array) -> tuple[Items, Runs]:
    """The items that a batch touches, ordered by shard, and the entries to append for each."""
    items, entries, starts = _group(links)
    return items, Runs(entries, starts)


def slices(links: Array, moves: list[Move]) -> list[Slice]:
    """One for every shard."""
    items, additions = grouped(links)
    bounds = np.searchsorted(items % SHARDS, np.arange(SHARDS + 1)).tolist()
    listed, packed = items.tolist(), additions.packed()
    return [
        Slice(shard, moves, listed[a:b], packed[a:b])
        for shard, (a, b) in enumerate(pairwise(bounds))
    ]


def compact(counts: Counts, items: list[int]) -> None:
    for start in range(0, len(items), _ROWS_AT_ONCE):
        read = counts.rows(some := items[start : start + _ROWS_AT_ONCE])
        counts.replace_rows(some, read, compacted(Runs.of(read, PAIR)).packed())


def compacted(rows: Runs) -> Runs:
    tokens = _random.random((len(rows.starts) - 1, 2), np.float32)
    return Runs(*_compact(*rows, tokens))


@kernel
def _kth_largest(values: Array, k: int) -> float:
    """Quickselect, which reorders `values`. `k` counts from 1."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, left, right = values[(low + high) // 2], low, high
        while left <= right:
            while values[left] > pivot:
                left += 1
            while values[right] < pivot:
                right -= 1
            if left <= right:
                values[left], values[right] = values[right], values[left]
                left, right = left + 1, right - 1
        if k - 1 <= right:
            high = right
        elif k - 1 >= left:
            low = left
        else:
            break
    return float(values[k - 1])


@kernel
def _keep_largest(values: Array, count: int, kept: Array) -> None:
    """Mark the `count` largest values that are not yet kept. Of equals, the later wins."""
    open_values, found = np.empty(len(values), np.float32), 0
    for at in range(len(values)):
        open_values[found] = values[at]
        found += not kept[at]
    floor = _kth_largest(open_values[:found], count)
    for at in range(len(values)):
        above = (values[at] > floor) & (not kept[at])
        kept[at] |= above
        count -= above
    for at in range(len(values) - 1, -1, -1):
        if count > 0 and values[at] == floor and not kept[at]:
            kept[at], count = True, count - 1


@kernel
def _shrink(row: Array, into: Array, room: int, is_whole: bool) -> int:
    """Sum a row's equal keys into `into`, which may be the row, keeping at most `room` entries.

    Part of a row keeps its negative sums, which take back what the rest holds.
    """
    keys = np.empty(len(row), np.int64)
    for at in range(len(row)):
        keys[at] = row[at]["key"]
    first = first_equal(keys)
    sums = np.zeros((3, len(row)), np.float32)
    weights, heats, sizes = sums[0], sums[1], sums[2]
    for at in range(len(row)):
        weights[first[at]] += row[at]["weight"]
        heats[first[at]] += row[at]["heat"]
        sizes[first[at]] += abs(row[at]["weight"])
    count = 0
    for at in range(len(row)):
        size = weights[at] if is_whole else abs(weights[at])
        worth_keeping = (size > _RESIDUE * sizes[at]) & (keys[at] != ROW_HEADER)
        keys[count], weights[count], heats[count] = keys[at], weights[at], heats[at]
        sizes[count] = size
        count += worth_keeping
    kept = np.full(count, count <= room)
    if count > room:
        _keep_largest(sizes[:count], room - HOTTEST, kept)
        _keep_largest(heats[:count], HOTTEST, kept)
    written = 0
    for at in range(count):
        if kept[at]:
            entry, written = into[written], written + 1
            entry["key"], entry["weight"] = keys[at], weights[at]
            entry["heat"] = max(heats[at], 0) / 2 if is_whole else heats[at]
    return written


@long_kernel
def _group(links: Array) -> tuple[Items, Array, Array]:
    span = 0
    for link in links:
        span = max(span, link["row"] + 1)
    slots = np.zeros(span, np.int32)
    touched, count = np.empty(min(span, len(links)), np.int32), 0
    for link in links:
        if slots[link["row"]] == 0:
            touched[count], count = link["row"], count + 1
        slots[link["row"]] += 1
    items, ends = np.empty(count, np.int32), np.empty(count, np.int64)
    placed = total = 0
    for shard in range(SHARDS):
        for item in touched[:count]:
            if item % SHARDS == shard:
                slots[item], total = total, total + slots[item]
                items[placed], ends[placed] = item, total
                placed += 1
    entries = np.empty(len(links), PAIR)
    for link in links:
        entry = entries[slots[link["row"]]]
        entry["key"], entry["weight"], entry["heat"] = link["key"], link["weight"], link["heat"]
        slots[link["row"]] += 1

    starts = np.zeros(count + 1, np.int64)
    for row in range(count):
        part, into = entries[ends[row - 1] if row else 0 : ends[row]], entries[starts[row] :]
        length = len(part)
        if length >= _WORTH_SUMMING:
            length = _shrink(part, into, 2 * ROW_LIMIT, False)
        else:
            for at in range(length):
                into[at] = part[at]
        starts[row + 1] = starts[row] + length
    return items, entries[: starts[count]], starts


@long_kernel
def _compact(entries: Array, starts: Array, tokens: Array) -> tuple[Array, Array]:
    room = STRONGEST + HOTTEST
    result, result_starts = np.empty(len(tokens) * (room + 1), PAIR), np.zeros_like(starts)
    for row in range(len(tokens)):
        into = result[result_starts[row] :]
        header = into[0]
        header["key"], header["weight"], header["heat"] = ROW_HEADER, tokens[row, 0], tokens[row, 1]
        length = _shrink(entries[starts[row] : starts[row + 1]], into[1:], room, True)
        result_starts[row + 1] = result_starts[row] + 1 + length
    return result[: result_starts[-1]], result_starts
