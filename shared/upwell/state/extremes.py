"""The least and greatest value of many lists. A list passes an ordering if one of those does."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from upwell.base.arrays import Array, Mask, grown
from upwell.schema.comparing import TEXT
from upwell.schema.conditions import ORDERINGS

COMPARE: dict[str, Callable[[Any, Any], Any]] = dict(
    zip(ORDERINGS, (operator.lt, operator.le, operator.gt, operator.ge), strict=True)
)
_ABOVE = ("gt", "gte")


def loosest(ordering: str, bounds: list[Any]) -> Any:
    """The bound that a value passes if it passes any."""
    return min(bounds) if ordering in _ABOVE else max(bounds)


class Extremes:
    """On one scale, by the list's code.

    Comparing Python objects is slow, so each value has several keys: machine numbers that order
    it roughly, and last the value itself. Each key decides only the ties of the one before.
    """

    def __init__(self, scale: str) -> None:
        self.count = 0  # of the lists that have a value on this scale
        self._keys_of = _text_keys if scale == TEXT else _number_keys
        kinds = ("uint64", "uint64", "object") if scale == TEXT else ("float64", "object")
        self._present = np.zeros(0, np.bool_)
        self._least: list[Array] = [np.zeros(0, kind) for kind in kinds]
        self._greatest: list[Array] = [np.zeros(0, kind) for kind in kinds]

    def make_room(self, codes: int) -> None:
        if codes > len(self._present):
            self._present = grown(self._present, codes)
            self._least = [grown(keys, codes) for keys in self._least]
            self._greatest = [grown(keys, codes) for keys in self._greatest]

    def add(self, code: int, values: list[Any]) -> None:
        self.count += 1
        self._present[code] = True
        least = self._keys_of(min(values))
        greatest = self._keys_of(max(values)) if len(values) > 1 else least
        for level, keys in enumerate(self._least):
            keys[code], self._greatest[level][code] = least[level], greatest[level]

    def discard(self, code: int) -> None:
        if self._present[code]:
            self.count -= 1
            self._present[code] = False
            self._least[-1][code] = self._greatest[-1][code] = None

    def passing(self, ordering: str, bound: Any, codes: Array | slice) -> Mask:
        compare, levels = COMPARE[ordering], self._greatest if ordering in _ABOVE else self._least
        limits = [
            np.array(key, keys.dtype)
            for key, keys in zip(self._keys_of(bound), levels, strict=True)
        ]
        present, held = self._present[codes], levels[0][codes]
        found: Mask = compare(held, limits[0]) & present
        tied = np.flatnonzero((held == limits[0]) & present)
        for keys, limit in zip(levels[1:], limits[1:], strict=True):
            held = keys[codes][tied]
            found[tied] = compare(held, limit)
            if keys is not levels[-1]:
                tied = tied[held == limit]
        return found


def _number_keys(number: Any) -> tuple[Any, ...]:
    return float(number), number


def _text_keys(text: Any) -> tuple[Any, ...]:
    """UTF-8 keeps the order of text, and 16 bytes hold a time to the minute."""
    head = text[:16].encode(errors="surrogatepass").ljust(16, b"\0")
    return int.from_bytes(head[:8]), int.from_bytes(head[8:16]), text
