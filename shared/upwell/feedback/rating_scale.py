"""Infers the rating scale when none is set.

People vote, and not ratings, so that no one sender can change what everyone's stars mean. Each
rater has one vote on each of the questions below. Raters on web pages are tallied apart, and
decide only where there are no others.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Mask
from upwell.schema.layout import FROM_PAGE, PRIVATE, RATE

_TOPS = (1, 5, 10, 20, 100)
# Whether they rated at all; beyond each top but the last; below 0; below 1.
_RATED, _NEGATIVE, _BELOW_ONE = 0, len(_TOPS), len(_TOPS) + 1
_QUESTIONS = _BELOW_ONE + 1
_QUORUM, _QUORUM_SHARE = 3, 0.1  # short of a majority, it takes both to widen the scale


class Votes(NamedTuple):
    records: Array  # the index of the rating that cast each, ascending
    questions: Array

    def among(self, chosen: Mask | slice = slice(None)) -> Array:
        """The tally of these votes."""
        return np.bincount(self.questions[chosen], minlength=2 * _QUESTIONS)


def no_votes() -> Array:
    return np.zeros(2 * _QUESTIONS, np.int64)


def votes_in(records: Array, owners: Array | None = None) -> Votes:
    """`owners` numbers each record's owner, if there are several. Their first rating votes."""
    rated = np.flatnonzero(records["type"] == RATE)
    rated = rated[records["flags"][rated] & PRIVATE == 0]
    values = records["value"][rated]
    answers = [abs(values) > top for top in (-1, *_TOPS[:-1])] + [values < 0, values < 1]
    rows, questions = np.nonzero(np.column_stack(answers))
    casting = rated[rows]
    questions += _QUESTIONS * (records["flags"][casting] & FROM_PAGE > 0)
    voters = 0 if owners is None else owners[casting].astype(np.int64)
    first = np.sort(np.unique(voters * 2 * _QUESTIONS + questions, return_index=True)[1])
    return Votes(casting[first], questions[first])


def tallied(packed: bytes, tally: Array) -> bytes:
    """A stored tally with another added. It is empty while nobody has voted."""
    total = tally + (np.array(packed.split(), np.int64) if packed else 0)
    return " ".join(map(str, total.tolist())).encode() if total.any() else b""


@lru_cache(4)
def inferred_scale(packed: bytes) -> tuple[float, float]:
    """The narrowest usual scale that all but a few raters keep to."""
    counts = list(map(int, packed.split())) or [0] * 2 * _QUESTIONS
    tally = counts[:_QUESTIONS] if counts[_RATED] else counts[_QUESTIONS:]
    raters = tally[_RATED]
    carried = [
        2 * ayes > raters or (ayes >= _QUORUM and ayes > _QUORUM_SHARE * raters) for ayes in tally
    ]
    top = float(_TOPS[sum(carried[_RATED + 1 : _NEGATIVE])])
    if carried[_NEGATIVE]:
        return -top, top
    # Until several people have rated, a 1 is more likely one star than a thumb up.
    if top == 1 and tally[_BELOW_ONE] and raters >= _QUORUM:
        return 0.0, 1.0
    return (1.0, 5.0) if top <= 5 else (0.0, top)
