"""An event's situation is its segments and its time. A model reads it as numbered contexts."""

import numpy as np

from upwell.base.arrays import Array
from upwell.feedback.segments import SEGMENTS

SITUATION = np.dtype([("segments", "<u8"), ("time", "<i8")])
_FIRST_HOUR = 1 << 16  # hours are numbered after the segments' hashes
_HOUR_MS = 3_600_000


def situation(segments: int, time: int) -> Array:
    return np.array([(segments, time)], SITUATION)


def situations_of(records: Array, chosen: Array) -> Array:
    situations = np.empty(len(chosen), SITUATION)
    for field in ("segments", "time"):
        situations[field] = records[field][chosen]
    return situations


def contexts_of(situations: Array) -> Array:
    """int32 (situations, SEGMENTS + 1): each segment's hash or 0, then the hour of the day, UTC."""
    contexts = np.empty((len(situations), SEGMENTS + 1), np.int32)
    contexts[:, :-1] = situations["segments"].copy().view("<u2").reshape(-1, SEGMENTS)
    contexts[:, -1] = _FIRST_HOUR + situations["time"] // _HOUR_MS % 24
    return contexts
