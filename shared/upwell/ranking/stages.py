"""The stages that every strategy is built from: gather candidates, score them, select."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from upwell.algorithms.registry import METHODS
from upwell.base.arrays import Array, Items, Mask, Scores, best, distinct, kernel
from upwell.ranking.scene import Scene
from upwell.ranking.subject import LONG, NO_ITEMS, RECENT, VISIT, Subject

_SPARE_CANDIDATES = 20
_FILLER_SHARE = 1e-4
_OWN_VIEWS = {"session-knn": VISIT, "just-after": VISIT} | dict.fromkeys(METHODS, LONG)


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
    only: Items | None = None  # the candidates, if the request gives them
    also: Sequence[Items] = ()  # candidates besides those that signals propose
    keep: Callable[[Items], Mask] | None = None  # a condition that `allowed` does not include
    adjust: Callable[[Items, Scores], Scores] | None = None
    ledger: dict[int, dict[str, float]] | None = None  # each signal's part in each listed item
    _queries: dict[tuple[str, int], Any] = field(default_factory=dict, init=False)

    def proposals(self, signal: str, query: Any, count: int) -> Items:
        if query is None or self.only is not None:
            return NO_ITEMS
        return self.scene.signals[signal].propose(query, self.allowed, count)

    def candidates(self, proposals: list[Items]) -> Items:
        for given in self.also if self.only is None else [self.only]:
            proposals = [*proposals, given[self.allowed[given]]]
        found = distinct(np.concatenate(proposals))
        return found[self.keep(found)] if self.keep else found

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
    """Every signal scores, and those with a positive share propose. Trending fills the rest."""
    shares = {"trending": _FILLER_SHARE, **shares}
    asked = {name: query for name in shares if (query := turn.query(name)) is not None}
    wanted = turn.count + _SPARE_CANDIDATES
    candidates = turn.candidates(
        [turn.proposals(n, q, wanted) for n, q in asked.items() if shares[n] > 0]
    )
    parts = np.empty((len(asked), len(candidates)), np.float32)
    for row, (name, query) in enumerate(asked.items()):
        _scale(turn.scene.signals[name].score(query, candidates), shares[name], parts, row)
    return selected(turn, branch, candidates, parts.sum(axis=0), lambda: (list(asked), parts))


def selected(
    turn: Turn,
    branch: str,
    candidates: Items,
    scores: Scores,
    parts: Callable[[], tuple[list[str], Array]],
) -> Ranked:
    """`parts` gives signals' names, and what each added to each candidate."""
    if turn.adjust:
        scores = turn.adjust(candidates, scores)
    chosen = best(np.arange(len(candidates), dtype=np.int32), scores, turn.count)
    if turn.ledger is not None:
        names, added = parts()
        for item, own in zip(candidates[chosen].tolist(), added[:, chosen].T.tolist(), strict=True):
            turn.ledger.setdefault(item, dict(zip(names, own, strict=True)))
    return Ranked(branch, candidates[chosen], scores[chosen])


@kernel
def _scale(scores: Scores, share: float, parts: Array, row: int) -> None:
    """Signals have their own units, so each is scaled to at most `share`."""
    largest = np.float32(1e-30)
    for score in scores:
        largest = max(largest, abs(score))
    for at in range(len(scores)):
        parts[row, at] = share * (scores[at] / largest)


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
