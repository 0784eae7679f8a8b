"""Users whom collaborative signals fit badly.

A black sheep likes what hardly anyone else does. A grey sheep likes known items, but agrees with no
group: to the factor model, one half of their likes says nothing of the other half.
"""

import numpy as np

from upwell.algorithms.base import Taste
from upwell.ranking.stages import Turn
from upwell.ranking.subject import LONG

_ENOUGH = 6  # likes to judge by
_LONELY_SHARE = 0.8
_AGREEMENT = 0.1  # a cosine


def is_sheep(turn: Turn) -> bool:
    return is_black_sheep(turn) or _is_grey_sheep(turn)


def is_black_sheep(turn: Turn) -> bool:
    items, pulls, *_ = turn.subject.tastes[LONG]
    if turn.subject.liked < _ENOUGH:
        return False
    totals = turn.scene.popularity.values[items[pulls > 0], -1]
    # A pull is the fourth root of the user's own weight, which is part of the item's total.
    lonely = np.count_nonzero(totals < 1.5 * pulls[pulls > 0] ** 4)
    return bool(lonely >= max(1, _LONELY_SHARE * len(totals)))


def _is_grey_sheep(turn: Turn) -> bool:
    items, pulls, *_ = turn.subject.tastes[LONG]
    liked, model = np.flatnonzero(pulls > 0), turn.scene.signals.get("als")
    if len(liked) < _ENOUGH or model is None:
        return False
    first, second = (model.encode(Taste(items[h], pulls[h])) for h in (liked[::2], liked[1::2]))
    if first is None or second is None:
        return False
    lengths = np.linalg.norm(first.vector) * np.linalg.norm(second.vector)
    return bool(first.vector @ second.vector < _AGREEMENT * lengths)
