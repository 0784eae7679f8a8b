"""The namespace's clock, which maps event time to a count of events: a tick.

Decay is measured in ticks. So it keeps pace with the traffic, and a silence of years between an
imported log and today's first event ages nothing.
"""

import numpy as np

from upwell.arrays import Array

_GRACE_MS = 600_000  # clients batch their events and partitions lag, which is not lateness
_SLOWEST_TICK_MS = 60_000
_ENOUGH_FOR_A_RATE = 100
_MARKS_PER_DOUBLING = 8


def advance(packed: bytes, times: Array) -> tuple[Array, bytes]:
    """Ticks for new events in time order, and the clock after them.

    The clock is a list of (time, tick) marks. An event about as recent as the last mark takes the
    next tick; a late one takes the tick that its time had.
    """
    marks = np.frombuffer(packed, "<i8").reshape(-1, 2)
    latest, tick = marks[-1] if len(marks) else (times[0], 0)
    late = int(np.searchsorted(times, latest - _GRACE_MS))
    ticks = np.arange(len(times), dtype=np.int64) + tick + 1 - late
    if late:
        ticks[:late] = _late_ticks(marks, times[:late])
    if late < len(times):
        new = np.column_stack([np.maximum(times, latest), ticks])[late:]
        marks = _thinned(np.concatenate([marks, new]))
    return ticks, marks.tobytes()


def at_least(packed: bytes, time: int, tick: int) -> bytes:
    latest, reached = np.frombuffer(packed, "<i8")[-2:] if packed else (time, 0)
    return (
        packed + np.array([max(time, latest), tick], "<i8").tobytes() if tick > reached else packed
    )


def _late_ticks(marks: Array, times: Array) -> Array:
    """A backfill into a silence has no ticks to share, so it ages at its own rate of events."""
    tick_ms = float(_SLOWEST_TICK_MS)
    if len(times) >= _ENOUGH_FOR_A_RATE and times[-1] > times[0]:
        tick_ms = min(tick_ms, (times[-1] - times[0]) / len(times))
    following = marks[np.searchsorted(marks[:, 0], times)]
    at_least_this_old = following[:, 1] - (following[:, 0] - times) / tick_ms
    return np.asarray(np.minimum(np.interp(times, *marks.T), at_least_this_old))


def _thinned(marks: Array) -> Array:
    """Keep marks ever further apart with age, on nested grids so that thinning is stable."""
    ticks = marks[:, 1]
    cell_bits = np.log2(np.maximum((ticks[-1] - ticks[1:]) // _MARKS_PER_DOUBLING, 1)).astype(int)
    opens_a_cell = ticks[1:] >> cell_bits != ticks[:-1] >> cell_bits
    return np.asarray(marks[np.concatenate([[True], opens_a_cell])])
