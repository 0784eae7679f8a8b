"""What the learned switch sees: candidates from many sources, and each source's view of them."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from upwell.algorithms.popularity import segment, trending
from upwell.algorithms.session import cooccurrence, sessions
from upwell.base.arrays import Array, Items, Scores
from upwell.ranking.stages import Turn
from upwell.ranking.subject import LAST, LONG, RECENT, VISIT, Subject

_LONG_HISTORY = 5
_METHOD_PROPOSALS = 15


class Source(NamedTuple):
    """A signal, asked about one view of the history."""

    signal: str
    view: int
    proposals: int
    details: tuple[str, ...] = ()  # with none, its score is its one column

    @property
    def width(self) -> int:
        return len(self.details) or 1

    @property
    def follows_others(self) -> bool:
        """Whether one user's events change another's list through it, with no refresh."""
        return self.signal in ("cooccurrence", "just-after", "session-knn", "recent-users")


SOURCES = {
    "trending": Source("trending", LAST, 50, trending.DETAILS),  # first, and never dropped
    "hot": Source("hot", LAST, 30, sessions.HOT_DETAILS),
    "segment": Source("segment", LAST, 15, segment.DETAILS),
    "cooccurrence:last": Source("cooccurrence", LAST, 20, cooccurrence.DETAILS),
    "cooccurrence:recent": Source("cooccurrence", RECENT, 25, cooccurrence.DETAILS),
    "just-after": Source("just-after", VISIT, 15, sessions.JUST_AFTER_DETAILS),
    "session-knn": Source("session-knn", VISIT, 25),
    "recent-users": Source("recent-users", RECENT, 20, sessions.NEIGHBOUR_DETAILS),
    "als:visit": Source("als", VISIT, 15),
    "als:long": Source("als", LONG, 20),
    "ease:visit": Source("ease", VISIT, 35),
    "ease:long": Source("ease", LONG, 20),
    "content:last": Source("content", LAST, 10),
    "content:visit": Source("content", VISIT, 15),
    "content:long": Source("content", LONG, 10),
}
SITUATIONS = ("no-history", "short-return", "short-visit", "long-return", "long-visit")


class Features(NamedTuple):
    candidates: Items
    columns: Array  # float32 (columns, candidates)
    proposals: list[Items]  # by source


@cache
def source_named(name: str) -> Source:
    """Any other name is a method's. One that is no longer enabled says nothing."""
    return SOURCES.get(name) or Source(name, LONG, _METHOD_PROPOSALS)


def situation_of(subject: Subject) -> int:
    if not subject.liked:
        return 0
    return 1 + subject.in_visit + 2 * (subject.liked >= _LONG_HISTORY)


def facts_of(subject: Subject) -> Scores:
    """What holds for all of a request's candidates, for trees to split on."""
    visit = subject.tastes[VISIT]
    pull = visit.weights[0] if len(visit.weights) else 0
    return np.array((subject.liked, subject.idle_ms / 1000, len(visit.items), pull), np.float32)


def gathered(turn: Turn, sources: Sequence[Source]) -> Features:
    signals = turn.scene.signals
    asked = [turn.query(source.signal, source.view) for source in sources]
    proposals = [
        turn.proposals(
            source.signal, query, max(source.proposals, turn.count * source.proposals // 30)
        )
        for source, query in zip(sources, asked, strict=True)
    ]
    candidates = turn.candidates(proposals)
    columns, row = np.zeros((sum(s.width for s in sources), len(candidates)), np.float32), 0
    for source, query in zip(sources, asked, strict=True):
        if query is not None:
            read = getattr(signals[source.signal], "details" if source.details else "score")
            columns[row : row + source.width] = read(query, candidates)
        row += source.width
    return Features(candidates, columns, proposals)
