"""The namespace's clock, which maps event time to a count of events: a tick.

Decay is measured in ticks. So it keeps pace with the traffic, and a silence of years between an
imported log and today's first event ages nothing.
"""

import numpy as np

from upwell.arrays import Array

# A late event is at least this much older than the next mark, so a backfill into a silence,
# where there are no ticks to share, does not trend.
_SLOWEST_TICK_MS = 60_000
_MARKS_PER_DOUBLING = 8


def advance(packed: bytes, times: Array) -> tuple[Array, bytes]:
    """Ticks for new events in time order, and the clock after them.

    The clock is a list of (time, tick) marks. An event that is not older than the last mark takes
    the next tick; a late one takes the tick that its time had.
    """
    marks = np.frombuffer(packed, "<i8").reshape(-1, 2)
    late = int(np.searchsorted(times, marks[-1, 0])) if len(marks) else 0
    ticks = np.arange(len(times), dtype=np.int64) + (marks[-1, 1] if len(marks) else 0) + 1 - late
    if late:
        following = marks[np.searchsorted(marks[:, 0], times[:late])]
        at_least_this_old = following[:, 1] - (following[:, 0] - times[:late]) // _SLOWEST_TICK_MS
        ticks[:late] = np.minimum(np.interp(times[:late], *marks.T), at_least_this_old)
    if late < len(times):
        marks = _thinned(np.concatenate([marks, np.column_stack([times, ticks])[late:]]))
    return ticks, marks.tobytes()


def _thinned(marks: Array) -> Array:
    """Keep marks ever further apart with age, on nested grids so that thinning is stable."""
    ticks = marks[:, 1]
    cell_bits = np.log2(np.maximum((ticks[-1] - ticks[1:]) // _MARKS_PER_DOUBLING, 1)).astype(int)
    opens_a_cell = ticks[1:] >> cell_bits != ticks[:-1] >> cell_bits
    return np.asarray(marks[np.concatenate([[True], opens_a_cell])])
