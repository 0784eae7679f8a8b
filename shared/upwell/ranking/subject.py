"""Whom or what a list is for."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from upwell.algorithms.base import Person, Taste
from upwell.base.arrays import Array, Items, Scores, kernel
from upwell.feedback.counting import VISIT_GAP_MS
from upwell.feedback.taste import acted_on
from upwell.ranking.scene import Scene
from upwell.schema.messages import Message

# Views of a history: its last item, its last visit, all of it with the latest weighing most, and
# all of it alike.
LAST, VISIT, RECENT, LONG = range(4)
_DEPTH, _VISIT_DEPTH = 50, 30
_HALF_LIFE_ITEMS, _VISIT_HALF_LIFE_ITEMS = 4.0, 12.0
_FLOOR = 0.1  # what is left of an old act, so that a long history still speaks
_EARLIER_VISIT = 0.3

NO_ITEMS = np.empty(0, np.int32)


class Subject(NamedTuple):
    tastes: tuple[Taste, ...]  # by view
    liked: int  # how many items pull
    idle_ms: int  # from the last act to the namespace's latest, so that an old log reads as live
    acted_on: Items

    @property
    def in_visit(self) -> bool:
        return self.liked > 0 and self.idle_ms <= VISIT_GAP_MS

    def interested_in(self, interests: Sequence[str]) -> "Subject":
        stated = tuple(interests[:_DEPTH])
        return self._replace(
            tastes=tuple(taste._replace(interests=stated) for taste in self.tastes)
        )

    def extended(self, items: Items, scores: Scores) -> "Subject":
        """As if the user had also liked these items, each less than one of their own."""
        pulls = (
            np.maximum(scores, 0) / max(scores.max(), 1e-30) / np.sqrt(len(items), dtype=np.float32)
        )
        tastes = []
        for taste in self.tastes:
            new = ~np.isin(items, taste.items)
            weights = np.concatenate([taste.weights, pulls[new]], dtype=np.float32)
            # Signals read the first items of a taste, so the strongest go there.
            order = np.argsort(-np.abs(weights), kind="stable")
            joined = np.concatenate([taste.items, items[new]])
            tastes.append(taste._replace(items=joined[order], weights=weights[order]))
        return self._replace(tastes=tuple(tastes), liked=self.liked + len(items))


def subject_of(
    scene: Scene,
    log: Array,
    user: int,
    segments: int,
    anchors: Items = NO_ITEMS,
    profile: bytes = b"",
    context: Message | None = None,
) -> Subject:
    """`anchors` are items in hand, latest first. With no `segments`, the last event's apply."""
    items, weights, last_acts = acted_on(log, *scene.weighting)
    now, last_tick = scene.popularity.time, 0
    times = log["time"][last_acts]
    if len(items):
        last = log[last_acts[0]]
        last_tick, segments = int(last["tick"]), segments or int(last["segments"])
    if len(anchors):
        others = ~np.isin(items, anchors) if len(items) else slice(None)
        items = np.concatenate([anchors, items[others]])
        weights = np.concatenate([np.ones(len(anchors), np.float32), weights[others]])
        times = np.concatenate([np.full(len(anchors), now), times[others]])
        last_tick = scene.popularity.now
    recent, views, visit, liked = _views(items, weights, times)
    lengths = (min(1, len(recent)), visit, len(recent), len(recent))
    person = Person(log, scene.weighting, now, profile, context)
    tastes = tuple(
        Taste(recent[:length], views[view, :length], user, segments, last_tick, (), person)
        for view, length in enumerate(lengths)
    )
    return Subject(tastes, liked, max(0, now - int(times[0])) if len(times) else 0, items)


@kernel
def _views(items: Items, weights: Scores, times: Array) -> tuple[Items, Array, int, int]:
    recent, views = np.empty(_DEPTH, np.int32), np.empty((4, _DEPTH), np.float32)
    count = visit = liked = 0
    same_visit, previous = True, 0
    for at in range(len(items)):
        liked += weights[at] > 0
        if weights[at] != 0 and count < _DEPTH:
            same_visit &= count == 0 or previous - times[at] <= VISIT_GAP_MS
            visit += same_visit and visit < _VISIT_DEPTH
            # Near 1 for any liking, so that the signals' scores compare between users.
            pull = np.copysign(np.sqrt(np.sqrt(abs(weights[at]))), weights[at])
            fading = _FLOOR + (1 - _FLOOR) * np.exp2(-count / _HALF_LIFE_ITEMS)
            views[LAST, count] = views[LONG, count] = pull
            views[VISIT, count] = pull * np.exp2(-count / _VISIT_HALF_LIFE_ITEMS)
            views[RECENT, count] = pull * fading * (1 if same_visit else _EARLIER_VISIT)
            recent[count], previous, count = items[at], times[at], count + 1
    return recent[:count], views, visit, liked
