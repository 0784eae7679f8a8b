"""One field of every item, as arrays that a condition can test all at once."""

from collections.abc import Callable
from typing import Any

import numpy as np

from upwell.base.arrays import Array, Mask
from upwell.schema.comparing import (
    DECIMAL,
    NUMBER,
    TEXT,
    Value,
    bounds_by_scale,
    key_of,
    number_of,
    values_of,
)
from upwell.state.extremes import COMPARE, loosest
from upwell.state.value_lists import LONE_NUMBER, MISSING, VECTOR, ValueLists

Rows = Array | slice
Probe = Callable[[Rows], Mask]  # which of these rows pass; right until the catalogue changes
ArrayTest = Callable[[Array], Mask]

_EXACT = 2**53  # a float holds every integer below this
_FEW = 4
_HASH_BITS, _HASH_FACTOR = 18, np.uint64(0x9E3779B97F4A7C15)


class Column:
    """Lone numbers are stored as they are. Any other value, or list of values, has a code."""

    def __init__(self, capacity: int) -> None:
        # Fresh zeros take no memory until they are written.
        self._codes = np.zeros(capacity, np.int32)
        self._numbers = np.zeros(capacity)
        self._lists = ValueLists()
        self.count = 0  # of the items that have a value

    @property
    def only_numbers(self) -> bool:
        return self._has_numbers and not self._lists.has_scale(TEXT)

    @property
    def only_words(self) -> bool:
        """Whether it holds text, and nothing that reads as a number."""
        return self._lists.has_scale(TEXT) and not (
            self._has_numbers or self._lists.has_scale(DECIMAL)
        )

    @property
    def has_vectors(self) -> bool:
        """If so, some items' values are not kept."""
        return self._lists.uses[VECTOR] > 0

    @property
    def _has_numbers(self) -> bool:
        return self._lists.uses[LONE_NUMBER] > 0 or self._lists.has_scale(NUMBER)

    def make_room(self, capacity: int) -> None:
        for name in ("_codes", "_numbers"):
            old = getattr(self, name)
            used, new = np.flatnonzero(old), np.zeros(capacity, old.dtype)
            new[used] = old[used]
            setattr(self, name, new)

    def set(self, item: int, value: Any) -> None:
        old, code = self._codes.item(item), MISSING
        if type(value) in (int, float) and abs(value) < _EXACT:
            code, self._numbers[item] = LONE_NUMBER, value or 0  # never -0.0, whose bits differ
            self._lists.uses[LONE_NUMBER] += 1
        elif values := values_of(value):
            code = self._lists.acquire(values)
        if old != MISSING:
            self._lists.release(old)
        self._codes[item] = code
        self.count += (code != MISSING) - (old != MISSING)

    def get(self, item: int) -> tuple[Value, ...]:
        code = self._codes.item(item)
        return (self._numbers.item(item),) if code == LONE_NUMBER else self._lists.values(code)

    def probe(self, operator: str, values: tuple[Value, ...]) -> Probe:
        """A list passes if one of its values does. A missing value fails every comparison.

        The work that grows with `values` is done here, and not again for each set of rows.
        """
        if operator == "exists":
            wanted = values == ("true",)
            return lambda rows: (self._codes[rows] != MISSING) == wanted
        if operator in ("ne", "not_in"):
            among = self.probe("in", values)
            return lambda rows: (self._codes[rows] != MISSING) & ~among(rows)
        if operator in COMPARE:
            return self._ordering(operator, values)
        if operator == "all" and len(keys := set(map(key_of, values))) > 1:
            return self._either(self._codes_among(self._lists.holding_all(keys)), None)
        codes = self._lists.holding_any(() if self._lists.is_empty else set(map(key_of, values)))
        by_number = _numbers_among(values) if self._lists.uses[LONE_NUMBER] else None
        return self._either(self._codes_among(codes), by_number)

    def _ordering(self, ordering: str, values: tuple[Value, ...]) -> Probe:
        bounds = {scale: loosest(ordering, each) for scale, each in bounds_by_scale(values).items()}
        held = {scale: bound for scale, bound in bounds.items() if self._lists.has_scale(scale)}

        def by_code(codes: Array) -> Mask:
            return self._lists.passing(ordering, held, codes)

        def by_number(numbers: Array) -> Mask:
            return np.asarray(COMPARE[ordering](numbers, float(bounds[NUMBER])))

        return self._either(by_code if held else None, by_number if NUMBER in bounds else None)

    def _either(self, by_code: ArrayTest | None, by_number: ArrayTest | None) -> Probe:
        def probe(rows: Rows) -> Mask:
            codes = self._codes[rows]
            found = by_code(codes) if by_code else np.zeros(len(codes), np.bool_)
            if by_number:
                found |= by_number(self._numbers[rows]) & (codes == LONE_NUMBER)
            return found

        return probe

    def _codes_among(self, wanted: Array) -> ArrayTest | None:
        if len(wanted) <= _FEW:
            return _among_few(wanted.tolist())
        table = np.zeros(len(self._lists), np.bool_)
        table[wanted] = True
        return table.take


def _among_few(wanted: list[float]) -> ArrayTest | None:
    def among(held: Array) -> Mask:
        found: Mask = held == wanted[0]
        for value in wanted[1:]:
            found |= held == value
        return found

    return among if wanted else None


def _numbers_among(values: tuple[Value, ...]) -> ArrayTest | None:
    """A table of hashes rules out most rows, where `np.isin` would sort them all."""
    # Adding zero turns -0.0 into 0.0, which hashes differently.
    numbers = [n + 0.0 for n in map(number_of, values) if n is not None and abs(n) < _EXACT]
    if len(numbers) <= _FEW:
        return _among_few(numbers)
    wanted, hashed = np.sort(np.array(numbers, np.float64)), np.zeros(1 << _HASH_BITS, np.bool_)
    hashed[_hashes(wanted)] = True

    def among(held: Array) -> Mask:
        found: Mask = hashed.take(_hashes(held))
        likely = held[found]
        found[found] = wanted.take(wanted.searchsorted(likely), mode="clip") == likely
        return found

    return among


def _hashes(numbers: Array) -> Array:
    scrambled = numbers.view(np.uint64) * _HASH_FACTOR
    scrambled >>= np.uint64(64 - _HASH_BITS)
    return scrambled.view(np.int64)
