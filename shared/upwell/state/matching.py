"""Conditions that are ready to test items."""

from collections.abc import Callable, Hashable

import numpy as np

from upwell.base.arrays import Mask
from upwell.schema.conditions import Condition, Test
from upwell.state.columns import Probe, Rows

_ROWS_PER_CALL = 5000  # NumPy tests about so many rows in the time that calling it takes


class Matcher:
    """One request's condition. It is right only until the catalogue next changes.

    A page may test rows hundreds of times. Once that has cost as much as testing every item would,
    every item is tested and the answer kept.
    """

    def __init__(self, key: Hashable, prepare: Callable[[], Probe], capacity: int) -> None:
        self.key = key  # small, and equal for equal conditions
        self.capacity = capacity
        self._prepare = prepare
        self._probe: Probe | None = None
        self._everywhere: Mask | None = None
        self._cost = 0

    def meets(self, rows: Rows) -> Mask:
        """Do not change the result."""
        if self._everywhere is None:
            self._probe = self._probe or self._prepare()
            self._cost += self.capacity if isinstance(rows, slice) else _ROWS_PER_CALL + len(rows)
            if self._cost < self.capacity:
                return self._probe(rows)
            self._everywhere, self._probe = self._probe(slice(None)), None
        return self._everywhere[rows]


def all_of(*matchers: Matcher | None) -> Matcher | None:
    parts = list(filter(None, matchers))
    if len(parts) < 2:
        return next(iter(parts), None)
    probe = _joined("and", [part.meets for part in parts])
    return Matcher(("and", *(part.key for part in parts)), lambda: probe, parts[0].capacity)


def negated(matcher: Matcher) -> Matcher:
    return Matcher(("not", matcher.key), lambda: _joined("not", [matcher.meets]), matcher.capacity)


def probe_of(condition: Condition, probe_of_test: Callable[[Test], Probe], capacity: int) -> Probe:
    if isinstance(condition, Test):
        return probe_of_test(condition)
    if not condition.parts:
        constant = np.broadcast_to(condition.joiner == "and", capacity)
        return lambda rows: constant[rows]
    parts = [probe_of(part, probe_of_test, capacity) for part in condition.parts]
    return _joined(condition.joiner, parts)


def _joined(joiner: str, parts: list[Probe]) -> Probe:
    join = np.logical_and if joiner == "and" else np.logical_or

    def probe(rows: Rows) -> Mask:
        found = parts[0](rows)
        for part in parts[1:]:
            found = join(found, part(rows))
        return ~found if joiner == "not" else found

    return probe
