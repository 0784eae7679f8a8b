"""One field of every item, as arrays that a condition can test all at once."""

import operator
from collections import defaultdict
from typing import Any

import numpy as np

from upwell.arrays import Array, Mask
from upwell.conditions import ORDERINGS, values_of

Rows = Array | slice

_ORDER = dict(zip(ORDERINGS, (operator.lt, operator.le, operator.gt, operator.ge), strict=True))
_NUMBER = 1  # the code of an item whose value is in `_numbers`; 0 is no value
_EXACT = 2**53
_FEW = 4


class Column:
    """Lone numbers are stored as they are. Any other value, or list of values, has a code."""

    def __init__(self) -> None:
        self._codes = np.zeros(0, np.int32)
        self._numbers = np.zeros(0)
        self._has_text = self._has_number = False
        self._values: list[tuple[Any, ...]] = [(), ()]
        self._code_of: dict[tuple[Any, ...], int] = {(): 0}
        self._holders: dict[Any, list[int]] = defaultdict(list)

    @property
    def only_numbers(self) -> bool:
        return self._has_number and not self._has_text

    def make_room(self, capacity: int) -> None:
        # Fresh zeros take no memory until they are written, so a rare field costs little.
        for name in ("_codes", "_numbers"):
            old = getattr(self, name)
            used, new = np.flatnonzero(old), np.zeros(capacity, old.dtype)
            new[used] = old[used]
            setattr(self, name, new)

    def set(self, item: int, value: Any) -> None:
        if type(value) in (int, float) and abs(value) <= _EXACT:
            self._codes[item], self._numbers[item] = _NUMBER, value
            self._has_number = True
            return
        values = values_of(value)
        if (code := self._code_of.get(values)) is None:
            code = self._code_of[values] = len(self._values)
            self._values.append(values)
            self._has_text |= any(isinstance(held, str) for held in values)
            for held in set(values):
                self._holders[held].append(code)
        self._codes[item] = code

    def get(self, item: int) -> tuple[Any, ...]:
        code = self._codes[item]
        return (float(self._numbers[item]),) if code == _NUMBER else self._values[code]

    def test(self, name: str, values: tuple[Any, ...], rows: Rows) -> Mask:
        """A list passes if one of its values does. A missing value fails every comparison."""
        codes = self._codes[rows]
        if name == "exists":
            return np.asarray((codes > 0) == (values == ("true",)))
        if name in ("ne", "not_in"):
            return np.asarray((codes > 0) & ~self.test("in", values, rows))
        if name == "all":
            found = (codes > 0) & bool(values)
            for value in set(values):
                found &= self.test("in", (value,), rows)
            return found
        numbers = [value for value in values if not isinstance(value, str)]
        if name in _ORDER:
            compare, bounds = _ORDER[name], values[:1]
            alike = [
                h for b in bounds for h in self._holders if isinstance(h, str) == isinstance(b, str)
            ]
            wanted = [held for held in alike if compare(held, bounds[0])]
            by_number = compare(self._numbers[rows], float(numbers[0])) if numbers else None
        else:
            # An integer also means its decimal string, as it does in ids.
            wanted = [*values, *(str(value) for value in numbers if isinstance(value, int))]
            exact = [value for value in numbers if abs(value) <= _EXACT]
            by_number = np.isin(self._numbers[rows], exact) if exact else None
        found = self._among(
            [code for value in wanted for code in self._holders.get(value, ())], codes
        )
        if by_number is not None:
            found |= by_number & (codes == _NUMBER)
        return found

    def _among(self, wanted: list[int], codes: Array) -> Mask:
        if len(wanted) <= _FEW:
            found = np.zeros(len(codes), np.bool_)
            for code in wanted:
                found |= codes == code
            return found
        table = np.zeros(len(self._values), np.bool_)
        table[wanted] = True
        return table.take(codes)
