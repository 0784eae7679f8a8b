"""The namespace's clock, which maps event time to a count of events: a tick.

Decay in ticks keeps pace with the traffic. Events stamped with one instant share the first of their
ticks, in whichever batches they arrive, so that none is newer than another.
"""

from dataclasses import dataclass, field

import numpy as np

from upwell.base.arrays import Array, Mask
from upwell.feedback.ties import tie_starts

_GRACE_MS = 600_000  # clients batch their events and partitions lag, which is not lateness
_SLOWEST_TICK_US = 60_000_000
_ENOUGH_FOR_A_RATE = 100
_BACKFILL_PAUSE_MS = 7 * 86_400_000  # late events further on than this begin another backfill
_MARKS_PER_DOUBLING = 8
_OPEN_TIES = 32
_HEADER = np.iinfo(np.int64).min


@dataclass
class _Clock:
    """Packed as pairs of int64: a header, the backfill, the open ties, and then the marks."""

    marks: Array  # (time, tick), both ascending
    open_ties: dict[int, int] = field(default_factory=dict)  # ticks by time, the last used last
    backfill: tuple[int, int] = (0, 0)  # the time it has reached, and microseconds a tick

    @classmethod
    def unpacked(cls, packed: bytes) -> "_Clock":
        rows = np.frombuffer(packed, "<i8").reshape(-1, 2)
        if not len(rows) or rows[0, 0] != _HEADER:
            return cls(rows)
        end = 2 + rows[0, 1]
        return cls(rows[end:], dict(rows[2:end].tolist()), tuple(rows[1].tolist()))

    def packed(self) -> bytes:
        ties = list(self.open_ties.items())[-_OPEN_TIES:]
        head = np.array([(_HEADER, len(ties)), self.backfill, *ties], "<i8")
        return head.tobytes() + self.marks.tobytes()


def advance(packed: bytes, times: Array, stamped: Mask | None = None) -> tuple[Array, bytes]:
    """Ticks for new events in time order, and the clock after them.

    An event about as recent as the last mark takes the next tick; a late one takes the tick that
    its time had. Only `stamped` events tie, which by default is all of them.
    """
    clock = _Clock.unpacked(packed)
    stamped = np.ones(len(times), np.bool_) if stamped is None else stamped
    latest, tick = clock.marks[-1] if len(clock.marks) else (times[0], 0)
    late = int(np.searchsorted(times, latest - _GRACE_MS))
    ticks = np.arange(len(times), dtype=np.int64) + tick + 1 - late
    if late:
        clock.backfill = int(times[late - 1]), _backfill_pace(clock, times[:late])
        ticks[:late] = _late_ticks(clock, times[:late])
    if late < len(times):
        new = np.column_stack([np.maximum(times, latest), ticks])[late:]
        clock.marks = _thinned(np.concatenate([clock.marks, new]))
    ticks = ticks[tie_starts(times, stamped)]
    if stamped.any():
        ticks[stamped] = _continue_ties(clock, times[stamped], ticks[stamped], stamped[:late].sum())
    return ticks, clock.packed()


def ticks_at(packed: bytes, times: Array) -> Array:
    """What the clock showed at these times."""
    marks = _Clock.unpacked(packed).marks
    return np.asarray(np.interp(times, *marks.T)) if len(marks) else np.zeros(len(times))


def at_least(packed: bytes, time: int, tick: int) -> bytes:
    latest, reached = np.frombuffer(packed, "<i8")[-2:] if packed else (time, 0)
    return (
        packed + np.array([max(time, latest), tick], "<i8").tobytes() if tick > reached else packed
    )


def _continue_ties(clock: _Clock, times: Array, ticks: Array, late: int) -> Array:
    """Join the ties that earlier batches left open, and note those that the next may go on with:
    this batch's largest, its last late one and its last.
    """
    known = np.fromiter(clock.open_ties, np.int64)
    starts, ends = times.searchsorted(known), times.searchsorted(known, "right")
    for at in np.flatnonzero(starts < ends).tolist():
        ticks[starts[at] : ends[at]] = clock.open_ties[int(known[at])]
    largest = int((np.arange(len(times)) - times.searchsorted(times)).argmax())
    for at in (largest, late - 1, -1):
        clock.open_ties.pop(int(times[at]), None)
        clock.open_ties[int(times[at])] = int(ticks[at])
    return ticks


def _backfill_pace(clock: _Clock, times: Array) -> int:
    """Microseconds a tick. A backfill keeps its first pace, so that its batches stay in order."""
    reached, pace = clock.backfill
    if pace and 0 <= times[0] - reached <= _BACKFILL_PAUSE_MS:
        return pace
    if len(times) < _ENOUGH_FOR_A_RATE or times[-1] == times[0]:
        return _SLOWEST_TICK_US
    return min(_SLOWEST_TICK_US, 1 + 1000 * int(times[-1] - times[0]) // len(times))


def _late_ticks(clock: _Clock, times: Array) -> Array:
    """A backfill into a silence has no ticks to share, so it ages at its own rate of events."""
    marks, tick_ms = clock.marks, clock.backfill[1] / 1000
    following = marks[np.searchsorted(marks[:, 0], times)]
    at_least_this_old = following[:, 1] - (following[:, 0] - times) / tick_ms
    return np.asarray(np.minimum(np.interp(times, *marks.T), at_least_this_old))


def _thinned(marks: Array) -> Array:
    """Keep marks ever further apart with age, on nested grids so that thinning is stable."""
    ticks = marks[:, 1]
    cell_bits = np.log2(np.maximum((ticks[-1] - ticks[1:]) // _MARKS_PER_DOUBLING, 1)).astype(int)
    opens_a_cell = ticks[1:] >> cell_bits != ticks[:-1] >> cell_bits
    return np.asarray(marks[np.concatenate([[True], opens_a_cell])])
