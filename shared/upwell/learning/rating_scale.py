"""Infers the rating scale when none is set."""

import numpy as np

from upwell.arrays import Array

_TOPS = (1, 5, 10, 20, 100)
# A tally counts the ratings that need each top, then the negative ones, then those below 1.
_NEGATIVE, _BELOW_ONE = len(_TOPS), len(_TOPS) + 1
_STRAYS = 0.02  # this share of ratings may lie off the scale without changing it
_ENOUGH_FOR_THUMBS = 30  # until then, a 1 is more likely one star than a thumb up


def tallied(packed: bytes, ratings: Array) -> bytes:
    if not len(ratings):
        return packed
    tops = np.searchsorted(_TOPS[:-1], np.abs(ratings))
    tally = np.bincount(tops, minlength=_BELOW_ONE + 1)
    tally[_NEGATIVE], tally[_BELOW_ONE] = (ratings < 0).sum(), (ratings < 1).sum()
    return (tally + (np.frombuffer(packed, "<i8") if packed else 0)).astype("<i8").tobytes()


def inferred_scale(packed: bytes) -> tuple[float, float]:
    """The narrowest usual scale that holds nearly all ratings so far."""
    if not packed:
        return 1.0, 5.0
    tally = np.frombuffer(packed, "<i8")
    covered = tally[:_NEGATIVE].cumsum()
    total = covered[-1]
    top = float(_TOPS[np.searchsorted(covered, total * (1 - _STRAYS))])
    if tally[_NEGATIVE] > total * _STRAYS:
        return -top, top
    if top == 1 and tally[_BELOW_ONE] and total >= _ENOUGH_FOR_THUMBS:
        return 0.0, 1.0
    return (1.0, 5.0) if top <= 5 else (0.0, top)
