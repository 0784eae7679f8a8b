"""Array types, and the small kernels that many others are built from."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from upwell.base.compiling import also_in_kernels
from upwell.base.compiling import kernel as kernel
from upwell.base.compiling import long_kernel as long_kernel

Array = NDArray[Any]
Items = NDArray[np.int32]
Scores = NDArray[np.float32]
Mask = NDArray[np.bool_]
Words = TypeVar("Words", np.uint64, Array)  # one uint64, or an array of them
Record = Any  # one element of a structured array
Arrays = dict[str, Array]

_EMPTY = 0xFFFFFFFF


def grown(array: Array, length: int, fill: float = 0) -> Array:
    """`array` if it has `length` rows, else a copy with room to spare."""
    held = len(array)
    if held >= length:
        return array
    shape = (max(length, held + held // 4), *array.shape[1:])
    # Zeros take no memory until they are written.
    larger = np.full(shape, fill, array.dtype) if fill else np.zeros(shape, array.dtype)
    larger[:held] = array
    return larger


def aligned_zeros(rows: int, columns: int, kind: type[np.float32 | np.int32]) -> Array:
    """Rows that start on a cache line are a fifth faster to gather."""
    memory = np.zeros(rows * columns + 16, kind)
    return memory[-memory.ctypes.data % 64 // 4 :][: rows * columns].reshape(rows, columns)


def starts_of(lengths: Iterable[int] | Array) -> Array:
    """Where each run of these lengths starts, and where the last one ends."""
    return np.fromiter(accumulate(lengths, initial=0), np.int64)


@kernel
def _contested(scores: Array, count: int) -> float:
    """A score that `count` of them reach, and few more: a middling one of many groups' highest."""
    groups = 2 * count
    highest = scores[:groups].copy()
    for start in range(groups, len(scores) - groups + 1, groups):
        row = scores[start : start + groups]
        for at in range(groups):
            highest[at] = max(highest[at], row[at])
    found = -np.inf
    for score in highest:
        reaching = 0
        for at in range(groups):
            reaching += highest[at] >= score
        found = max(found, score if reaching >= count else found)
    return found


@kernel
def best(items: Items, scores: Array, count: int) -> Items:
    """The `count` items with the highest scores, best first. Of equals, the earlier wins."""
    count = min(count, len(items))
    chosen, floor = np.empty(count, np.int32), np.empty(count, scores.dtype)
    least = _contested(scores, count) if 0 < 6 * count < len(items) else -np.inf
    held = 0
    for index in range(len(items) if count else 0):
        score = scores[index]
        if score < least or (held == count and score <= floor[count - 1]):
            continue
        held = min(held + 1, count)
        slot = held - 1
        while slot > 0 and floor[slot - 1] < score:
            floor[slot], chosen[slot] = floor[slot - 1], chosen[slot - 1]
            slot -= 1
        floor[slot], chosen[slot] = score, items[index]
    return chosen


@kernel
def empty_table(keys: int) -> Array:
    """A hash table of indices, with room for so many keys. An empty slot is above any index."""
    slots = 16
    while slots < (3 if keys < 1 << 16 else 2) * keys:
        slots *= 2
    return np.full(slots, _EMPTY, np.uint32)


@kernel
def _home(table: Array, key: int) -> np.uint64:
    scrambled = np.uint64(key) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)
    return scrambled * np.uint64(len(table)) >> np.uint64(32)


@kernel
def index_of(table: Array, keys: Array, key: int) -> np.uint32:
    """Where `key` is in the `keys` that fill `table`; past their end if it is not."""
    slot, mask = _home(table, key), np.uint64(len(table) - 1)
    while table[slot] != _EMPTY and keys[table[slot]] != key:
        slot = slot + np.uint64(1) & mask
    return np.uint32(table[slot])


@kernel
def slot_of(table: Array, keys: Array, newest: np.uint32) -> np.uint64:
    """The slot that holds the index of a key equal to `keys[newest]`, or where it belongs.

    An empty slot reads as `newest` itself, so a hit and a miss take the same branch.
    """
    key, mask = keys[newest], np.uint64(len(table) - 1)
    slot = _home(table, key)
    while keys[min(table[slot], newest)] != key:
        slot = slot + np.uint64(1) & mask
    return slot


@kernel
def first_equal(keys: Array) -> Items:
    """For each integer key, the index at which it first occurs."""
    table, first = empty_table(len(keys)), np.empty(len(keys), np.int32)
    for index in range(len(keys)):
        slot = slot_of(table, keys, np.uint32(index))
        first[index] = table[slot] = min(table[slot], np.uint32(index))
    return first


@kernel
def distinct(items: Items) -> Items:
    """Each item once, in the order of first occurrence."""
    first = first_equal(items)
    count = 0
    for index in range(len(items)):
        is_first = first[index] == index
        first[count] = items[index]
        count += is_first
    return first[:count]


@kernel
def numbered(keys: Array) -> Items:
    """For each integer key, how many other distinct keys first occur before it."""
    numbers, count = first_equal(keys), 0
    for index in range(len(keys)):
        is_first = numbers[index] == index
        numbers[index] = count if is_first else numbers[numbers[index]]
        count += is_first
    return numbers


@also_in_kernels
def scrambled(keys: Words) -> Words:
    """The SplitMix64 finaliser: a bijection in which every bit moves every other."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    result: Words = keys ^ (keys >> np.uint64(31))
    return result
