"""The stages that every strategy is built from: gather candidates, score them, select."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from upwell.arrays import Array, Items, Mask, Scores, best, distinct, kernel
from upwell.mirror.scene import Scene
from upwell.pipeline.subject import RECENT, VISIT, Subject

_SPARE_CANDIDATES = 20
_FILLER_SHARE = 1e-4
_OWN_VIEWS = {"session-knn": VISIT, "just-after": VISIT}


class Ranked(NamedTuple):
    branch: str
    items: Items
    scores: Scores
    shelves: list[str] | None = None  # in a mixed list, the strategy behind each item


@dataclass
class Turn:
    """One request on its way through the stages."""

    scene: Scene
    subject: Subject
    allowed: Mask
    count: int
    _queries: dict[tuple[str, int], Any] = field(default_factory=dict, init=False)

    def query(self, signal: str, view: int | None = None) -> Any | None:
        """What a signal makes of the subject, or None if it knows nothing of it."""
        view = _OWN_VIEWS.get(signal, RECENT) if view is None else view
        if (signal, view) not in self._queries:
            found = self.scene.signals.get(signal)
            self._queries[signal, view] = found and found.encode(self.subject.tastes[view])
        return self._queries[signal, view]

    def knows(self, signal: str) -> bool:
        """Whether a signal has anything to offer."""
        query = self.query(signal)
        return (
            query is not None
            and len(self.scene.signals[signal].propose(query, self.allowed, 1)) > 0
        )


def blended(turn: Turn, branch: str, shares: Mapping[str, float]) -> Ranked:
    """Every signal proposes and scores. Trending fills whatever they leave."""
    asked = [
        (turn.scene.signals[name], query, share)
        for name, share in ({"trending": _FILLER_SHARE} | dict(shares)).items()
        if (query := turn.query(name)) is not None
    ]
    wanted = turn.count + _SPARE_CANDIDATES
    proposals = [signal.propose(query, turn.allowed, wanted) for signal, query, _ in asked]
    candidates = distinct(np.concatenate(proposals))
    total = np.zeros(len(candidates), np.float32)
    for signal, query, share in asked:
        _add_scaled(total, signal.score(query, candidates), share)
    return selected(branch, candidates, total, turn.count)


def selected(branch: str, candidates: Items, scores: Scores, count: int) -> Ranked:
    chosen = best(np.arange(len(candidates), dtype=np.int32), scores, count)
    return Ranked(branch, candidates[chosen], scores[chosen])


@kernel
def _add_scaled(total: Scores, scores: Scores, share: float) -> None:
    """Signals have their own units, so each is scaled to at most `share`."""
    largest = np.float32(1e-30)
    for score in scores:
        largest = max(largest, abs(score))
    for at in range(len(total)):
        total[at] += share * (scores[at] / largest)


@contextmanager
def leaving_out(allowed: Mask, items: Items) -> Iterator[None]:
    """Take items out of a shared mask for a while, which costs far less than a copy."""
    changed = _leave_out(allowed, items)
    try:
        yield
    finally:
        allowed[changed] = True


@kernel
def _leave_out(allowed: Mask, items: Items) -> Array:
    changed, count = np.empty(len(items), np.int64), 0
    for item in items:
        if item < len(allowed) and allowed[item]:
            allowed[item], changed[count], count = False, item, count + 1
    return changed[:count]
