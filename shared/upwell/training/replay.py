"""Learns a log in memory, batch by batch, with the consumer's own counting."""

import numpy as np

from upwell.base.arrays import Array, kernel, numbered
from upwell.feedback import counting, rows
from upwell.feedback.eventlog import EventLog
from upwell.ranking.scene import Scene
from upwell.ranking.subject import Subject, subject_of
from upwell.schema.layout import PAIR, Runs

_BATCH = 50_000


class Replay:
    def __init__(self, log: EventLog, scene: Scene) -> None:
        self.log = log
        self.scene = scene
        self.position = 0  # the number of events learned
        self.items = log.column("item")

    def learn_until(self, end: int) -> None:
        log, scene = self.log, self.scene
        for start in range(self.position, end, _BATCH):
            batch = slice(start, min(start + _BATCH, end))
            spans = _spans(log.owners[batch], log.places[batch], log.starts, log.hashes)
            spans[:, 0] = np.maximum(spans[:, 0], spans[:, 1] - scene.settings.events_per_user)
            delta = counting.delta_of_spans(log.records, spans, scene.weighting)
            scene.make_room(int(self.items[batch].max()) + 1)
            scene.popularity.add(delta.acts)
            self._append(delta.links)
        self.position = max(self.position, end)

    def history(self) -> Array:
        """What the stored log of the next event's user would hold."""
        return self.log.history(self.position)[-self.scene.settings.events_per_user :]

    def subject(self) -> Subject:
        """The user of the next event, as a request would find them."""
        log, user = self.log, self.log.owners[self.position]
        history = self.history()
        segments = 0 if len(history) else int(log.segments[user])
        return subject_of(
            self.scene, history, int(log.hashes[user]), segments, profile=log.profile(user)
        )

    def _append(self, links: Array) -> None:
        held, limit, overgrown = self.scene.rows, rows.ROW_LIMIT * PAIR.itemsize, []
        items, additions = rows.grouped(links)
        for item, addition in zip(items.tolist(), additions.packed(), strict=True):
            row = held[item] = held[item] + addition
            if len(row) > limit:
                overgrown.append(item)
        if overgrown:
            compacted = rows.compacted(Runs.of([held[item] for item in overgrown], PAIR))
            held.update(zip(overgrown, compacted.packed(), strict=True))


@kernel
def _spans(owners: Array, places: Array, starts: Array, hashes: Array) -> Array:
    numbers = numbered(owners)
    spans, count = np.empty((len(owners), 4), np.int64), 0
    for at in range(len(owners)):
        span = spans[numbers[at]]
        if numbers[at] == count:
            span[0], span[1], span[3] = starts[owners[at]], places[at], hashes[owners[at]]
            count += 1
        span[2] = places[at] + 1
    return spans[:count]
