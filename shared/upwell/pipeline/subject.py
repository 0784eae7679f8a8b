"""Whom or what a list is for."""

from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, Items, Scores, kernel
from upwell.learning.taste import acted_on
from upwell.mirror.mirror import Mirror
from upwell.queries import Query
from upwell.signals.base import Taste
from upwell.store.layout import RECORD, unpack

_DEPTH = 50
_HALF_LIFE_ITEMS = 4.0
_FLOOR = 0.1  # what is left of an old act, so that a long history still speaks


class Subject(NamedTuple):
    taste: Taste  # weighted by recency
    liked: int  # how many of its items pull
    left_out: Items


def subject_of(mirror: Mirror, query: Query, log: bytes) -> Subject:
    items, weights, _ = acted_on(unpack(log, RECORD), *mirror.weighting)
    if query.items:
        anchors = _known(mirror, query.items[::-1])
        others = ~np.isin(items, anchors) if len(items) else slice(None)
        items = np.concatenate([anchors, items[others]])
        weights = np.concatenate([np.ones(len(anchors), np.float32), weights[others]])
    recent, recent_weights, liked = _by_recency(items, weights)
    if query.exclude:
        items = np.concatenate([items, _known(mirror, query.exclude)])
    return Subject(Taste(recent, recent_weights), liked, items)


def _known(mirror: Mirror, names: list[str]) -> Items:
    ids = mirror.store.items.ids
    return np.array([ids[name] for name in dict.fromkeys(names) if name in ids], np.int32)


@kernel
def _by_recency(items: Items, weights: Array) -> tuple[Items, Scores, int]:
    recent, recent_weights = np.empty(_DEPTH, np.int32), np.empty(_DEPTH, np.float32)
    count = liked = 0
    for at in range(len(items)):
        if weights[at] != 0 and count < _DEPTH:
            recency = _FLOOR + (1 - _FLOOR) * np.exp2(-count / _HALF_LIFE_ITEMS)
            recent[count] = items[at]
            recent_weights[count] = np.copysign(np.sqrt(abs(weights[at])), weights[at]) * recency
            count, liked = count + 1, liked + (weights[at] > 0)
    return recent[:count], recent_weights[:count], liked
