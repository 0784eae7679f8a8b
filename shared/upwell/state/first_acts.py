"""When each item was first acted on, in a form that one backdated event cannot move."""

import numpy as np

from upwell.base.arrays import Array, grown, kernel

# The columns of `times`, each 0 until there is such an act: the act that arrived first, and the
# first acts of the item's three earliest users.
_ARRIVED_FIRST, _EARLIEST_USER, _, _THIRD_USER = range(4)


class FirstActs:
    """By item, even where variants are pooled."""

    def __init__(self, times: Array | None = None) -> None:
        self.times = np.zeros((0, _THIRD_USER + 1), np.int64) if times is None else times

    def make_room(self, item_count: int) -> None:
        self.times = grown(self.times, item_count)

    @property
    def first_arrivals(self) -> Array:
        """A view of the one column that the logs cannot give again."""
        return self.times[:, _ARRIVED_FIRST]

    def add(self, acts: Array) -> None:
        _note(self.times, acts)


@kernel
def birth_times(first_acts: Array, declared_at: Array, declared_first: Array) -> Array:
    """When each item was introduced, or its third user's time if that is earlier; else 0.

    An item is introduced by its declaration or by an act, whichever arrived first.
    """
    born = declared_at.copy()
    for item in range(len(born)):
        introducing = 0 if declared_first[item] else first_acts[item, _ARRIVED_FIRST]
        for time in (introducing, first_acts[item, _THIRD_USER]):
            if time and (born[item] == 0 or time < born[item]):
                born[item] = time
    return born


@kernel
def keep_earliest(own: Array, first: int, last: int, new: int) -> None:
    """Insert a date among those from column `first` to `last`. 0 is none."""
    for column in range(first, last + 1):
        if new and (own[column] == 0 or new < own[column]):
            own[column], new = new, own[column]


@kernel
def _note(times: Array, acts: Array) -> None:
    for act in acts:
        own, time = times[act["item"]], act["time"] or 1
        if own[_ARRIVED_FIRST] == 0:
            own[_ARRIVED_FIRST] = time
        if act["first"] and act["weight"] > 0:
            keep_earliest(own, _EARLIEST_USER, _THIRD_USER, time)
