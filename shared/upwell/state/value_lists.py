"""The distinct lists of values that a field holds now, each under a code."""

import marshal
from array import array
from bisect import bisect_left, insort
from collections.abc import Iterable
from typing import Any

import numpy as np

from upwell.base.arrays import Array, Mask
from upwell.schema.comparing import Key, Value, by_scale, key_of
from upwell.state.extremes import Extremes

# The codes that stand for no list.
MISSING, LONE_NUMBER, VECTOR = range(3)

_SHORTEST_VECTOR = 101
_VECTOR_NUMBERS = 50_000  # kept for a field, since a few long lists of prices look like vectors
_GATHER_COST = 16  # testing a list by its code costs as much as testing so many in order
_MARSHAL_VERSION = 2  # the last in which equal values give equal bytes


class ValueLists:
    """A list is kept while an item uses its code, and the code is then given out again."""

    def __init__(self) -> None:
        self.uses = [0, 0, 0]  # by code
        self._packed = [b"", b"", b""]  # by code; a fraction of the memory that tuples take
        self._code_of: dict[bytes, int] = {}
        self._free: list[int] = []
        self._holders: dict[Key, array[int]] = {}  # the codes that hold each value, sorted
        self._extremes: dict[str, Extremes] = {}  # by scale
        self._vector_numbers = 0

    def __len__(self) -> int:
        return len(self.uses)

    def values(self, code: int) -> tuple[Value, ...]:
        return marshal.loads(packed) if (packed := self._packed[code]) else ()

    @property
    def is_empty(self) -> bool:
        return not self._code_of

    def has_scale(self, scale: str) -> bool:
        return scale in self._extremes and self._extremes[scale].count > 0

    def acquire(self, values: tuple[Value, ...]) -> int:
        packed = marshal.dumps(values, _MARSHAL_VERSION)
        code = self._code_of.get(packed) or self._add(values, packed)
        self.uses[code] += 1
        return code

    def release(self, code: int) -> None:
        self.uses[code] -= 1
        if code > VECTOR and not self.uses[code]:
            self._remove(code)

    def holding_any(self, keys: Iterable[Key]) -> Array:
        """A code comes once for each of the keys that it holds."""
        return np.frombuffer(b"".join(filter(None, map(self._holders.get, keys))), np.intc)

    def holding_all(self, keys: set[Key]) -> Array:
        if not keys <= self._holders.keys():
            return self.holding_any(())
        return np.flatnonzero(np.bincount(self.holding_any(keys)) == len(keys))

    def passing(self, ordering: str, bounds: dict[str, Any], codes: Array) -> Mask:
        """Which of these codes hold a value that passes the bound of its scale."""
        if len(codes) * _GATHER_COST > len(self):
            return self._passing(ordering, bounds, slice(len(self)), len(self)).take(codes)
        return self._passing(ordering, bounds, codes, len(codes))

    def _passing(
        self, ordering: str, bounds: dict[str, Any], codes: Array | slice, count: int
    ) -> Mask:
        found = np.zeros(count, np.bool_)
        for scale, bound in bounds.items():
            found |= self._extremes[scale].passing(ordering, bound, codes)
        return found

    def _add(self, values: tuple[Value, ...], packed: bytes) -> int:
        if _is_vector(values):
            if self._vector_numbers + len(values) > _VECTOR_NUMBERS:
                return VECTOR
            self._vector_numbers += len(values)
        if not self._free:
            self._free.append(len(self.uses))
            self.uses.append(0)
            self._packed.append(b"")
        code = self._code_of[packed] = self._free.pop()
        self._packed[code] = packed
        for key in set(map(key_of, values)):
            if holders := self._holders.get(key):
                insort(holders, code)
            else:
                self._holders[key] = array("i", [code])
        scales = by_scale(values)
        for scale in scales:
            if scale not in self._extremes:
                self._extremes[scale] = Extremes(scale)
        for extremes in self._extremes.values():
            extremes.make_room(len(self.uses))
        for scale, ordered in scales.items():
            self._extremes[scale].add(code, ordered)
        return code

    def _remove(self, code: int) -> None:
        values = self.values(code)
        if _is_vector(values):
            self._vector_numbers -= len(values)
        for key in set(map(key_of, values)):
            holders = self._holders[key]
            del holders[bisect_left(holders, code)]
            if not holders:
                del self._holders[key]
        for extremes in self._extremes.values():
            extremes.discard(code)
        del self._code_of[self._packed[code]]
        self._packed[code] = b""
        self._free.append(code)


def _is_vector(values: tuple[Any, ...]) -> bool:
    """A long list of numbers that are not ids: it has fractions, or many repeats."""
    if len(values) < _SHORTEST_VECTOR or str in map(type, values):
        return False
    return any(value % 1 for value in values) or len(set(values)) < 0.9 * len(values)
