"""Array types, and the decorator that compiles a kernel."""

from collections.abc import Callable, Iterable
from itertools import accumulate
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Items = NDArray[np.int32]
Scores = NDArray[np.float32]
Mask = NDArray[np.bool_]
Record = Any  # one element of a structured array
Arrays = dict[str, Array]

Function = TypeVar("Function", bound=Callable[..., Any])

# Everything in `fastmath` but the promise of no NaN or infinity: a missing value is NaN.
_VECTORISE = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: Function) -> Function:
    """Compile on first use, and cache the machine code on disk."""
    compiler = numba.njit(cache=True, fastmath=_VECTORISE, error_model="numpy")
    return cast(Function, compiler(function))


def long_kernel(function: Function) -> Function:
    """A kernel that runs long enough to let other threads have the interpreter meanwhile."""
    compiler = numba.njit(cache=True, fastmath=_VECTORISE, error_model="numpy", nogil=True)
    return cast(Function, compiler(function))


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


def starts_of(lengths: Iterable[int] | Array) -> Array:
    """Where each run of these lengths starts, and where the last one ends."""
    return np.fromiter(accumulate(lengths, initial=0), np.int64)


@kernel
def best(items: Items, scores: Array, count: int) -> Items:
    """The `count` items with the highest scores, best first. Of equals, the earlier wins."""
    count = min(count, len(items))
    chosen = np.empty(count, np.int32)
    floor = np.empty(count, scores.dtype)
    held = 0
    for index in range(len(items) if count else 0):
        score = scores[index]
        if held == count and score <= floor[count - 1]:
            continue
        held = min(held + 1, count)
        slot = held - 1
        while slot > 0 and floor[slot - 1] < score:
            floor[slot], chosen[slot] = floor[slot - 1], chosen[slot - 1]
            slot -= 1
        floor[slot], chosen[slot] = score, items[index]
    return chosen


@kernel
def first_equal(keys: Array) -> Items:
    """For each integer key, the index at which it first occurs."""
    bits = 3
    while 1 << bits < 2 * len(keys):
        bits += 1
    table = np.full(1 << bits, -1, np.int32)
    first = np.empty(len(keys), np.int32)
    for index in range(len(keys)):
        key = keys[index]
        slot = np.int64((np.uint64(key) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(64 - bits))
        while table[slot] >= 0 and keys[table[slot]] != key:
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = index
        first[index] = table[slot]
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
