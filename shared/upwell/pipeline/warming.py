"""Runs every serving kernel once, so that no request waits for the compiler."""

import numpy as np

from upwell.mirror.mirror import Mirror
from upwell.mirror.popularity import Popularity
from upwell.pipeline.recommender import recommend
from upwell.queries import Query
from upwell.signals import content, cooccurrence
from upwell.signals.base import exercise
from upwell.store.layout import ACT, PAIR


def warm(mirror: Mirror) -> None:
    popularity = Popularity()
    popularity.add(np.zeros(1, ACT))
    text = content.Model(content.empty())
    text.update(0, {"title": "warm"})
    rows = {0: np.array([(0, 1, 1)], PAIR).tobytes()}
    for signal in (text, *cooccurrence.signals(rows, popularity).values()):
        exercise(signal, np.zeros(1, np.int32))
    recommend(mirror, [Query()])
