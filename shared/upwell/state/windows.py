"""Activity by type and wall-clock time, for "most read today" and "best sellers"."""

import numpy as np

from upwell.base.arrays import Array, Arrays, grown

MAX_WINDOW_SECONDS = 31 * 86_400
ARRAYS = ("window_keys", "window_weights")

_MINUTE_MS = 60_000
_ITEM_BITS, _TYPE_BITS = 29, 8
# Minutes are merged as they age: (older than, into steps of). The oldest are one lump.
_STEPS = ((120, 10), (720, 60), (4320, 360), (MAX_WINDOW_SECONDS // 60 + 360, 1 << 40))
_CACHED = 8


class Windows:
    def __init__(self, arrays: Arrays) -> None:
        self._keys = arrays.get("window_keys", np.zeros(0, np.int64))  # minute, type and item
        self._weights = arrays.get("window_weights", np.zeros(0, np.float32))
        self._count = self._merged = len(self._keys)
        self._totals: dict[tuple[int, int | None], Array] = {}

    def arrays(self) -> Arrays:
        self._merge()
        return {
            "window_keys": self._keys[: self._count],
            "window_weights": self._weights[: self._count],
        }

    def add(self, acts: Array) -> None:
        start, end = self._count, self._count + len(acts)
        self._keys, self._weights = grown(self._keys, end), grown(self._weights, end)
        minutes, types = np.maximum(acts["time"], 0) // _MINUTE_MS, np.minimum(acts["type"], 255)
        self._keys[start:end] = (minutes << _TYPE_BITS | types) << _ITEM_BITS | acts["item"]
        self._weights[start:end], self._count = acts["weight"], end
        for question, totals in self._totals.items():
            self._totals[question] = self._summed(totals, start, *question)
        if end > 2 * self._merged + 100_000:
            self._merge()

    def totals(self, since_ms: int, type_code: int | None) -> Array:
        """Each item's activity since then, to within a twelfth of the window."""
        question = (max(since_ms, 0) // _MINUTE_MS, type_code)
        if question not in self._totals:
            if len(self._totals) == _CACHED:
                del self._totals[next(iter(self._totals))]
            self._totals[question] = self._summed(np.zeros(0), 0, *question)
        return self._totals[question]

    def _summed(self, totals: Array, start: int, since: int, type_code: int | None) -> Array:
        keys = self._keys[start : self._count]
        wanted = keys >= since << _TYPE_BITS + _ITEM_BITS
        if type_code is not None:
            wanted &= keys >> _ITEM_BITS & 255 == type_code
        items = keys[wanted] & (1 << _ITEM_BITS) - 1
        totals = grown(totals, int(items.max(initial=-1)) + 1)
        np.add.at(totals, items, self._weights[start : self._count][wanted].astype(np.float64))
        return totals

    def _merge(self) -> None:
        minutes, rest = np.divmod(self._keys[: self._count], 1 << _TYPE_BITS + _ITEM_BITS)
        ages = minutes.max(initial=0) - minutes
        for age, step in _STEPS:
            minutes[ages > age] -= minutes[ages > age] % step
        self._keys, places = np.unique(
            minutes << _TYPE_BITS + _ITEM_BITS | rest, return_inverse=True
        )
        self._weights = np.bincount(places, self._weights[: self._count]).astype(np.float32)
        self._count = self._merged = len(self._keys)
