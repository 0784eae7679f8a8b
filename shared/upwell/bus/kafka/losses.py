"""Says exactly what Kafka cannot deliver, in the log and as a dead letter."""

import logging
from collections.abc import Callable, Sequence

import orjson

from upwell.bus.base import Chunk, Offsets
from upwell.bus.dead_letters import dead_letter
from upwell.bus.kafka.topics import Layout
from upwell.schema.messages import now_ms

log = logging.getLogger(__name__)


class Losses:
    """A loss is noted when it is seen, and reported before anything that follows it is applied."""

    def __init__(
        self, bury: Callable[[Sequence[bytes]], None], applied: Callable[[], Offsets]
    ) -> None:
        self._bury = bury
        self._applied = applied
        self._noted: set[tuple[str, int, int | None]] = set()
        self._letters: list[bytes] = []

    def note(self, source: str, start: int, end: int | None, reason: str) -> None:
        """Offsets from `start` up to `end` are missing. None is an end that nobody knows."""
        if (source, start, end) in self._noted:
            return
        self._noted.add((source, start, end))
        kind, topic_id, partition = source.split(":")
        last = "its end" if end is None else end - 1
        reason = f"Missing from {kind} partition {partition}: offsets {start} to {last}. {reason}"
        log.error("%s", reason)
        place = {"kind": kind, "topic_id": topic_id, "partition": int(partition), "offset": start}
        letter = {"reason": reason, **place, "missing_until": end, "bus_time": now_ms()}
        self._letters.append(orjson.dumps(letter))

    def note_recreated(self, layout: Layout, positions: Offsets, earlier: Offsets) -> None:
        """The reader that starts a new topic's partition answers for the old topic's."""
        for source, offset in (earlier | self._applied()).items():
            kind, topic_id, partition = source.split(":")
            if kind not in layout or topic_id in (layout[kind].id, "redis"):
                continue
            topic = layout[kind]
            if positions.get(f"{kind}:{topic.id}:{int(partition) % topic.partitions}") == 0:
                reason = f"{topic.name} was recreated: its id was {topic_id}, and is {topic.id}."
                self.note(source, offset, None, reason + " Reading the new topic from its start.")

    def note_reused(self, chunk: Chunk) -> None:
        reason = "Kafka gave this message the offset of one that was already applied"
        self._letters += [dead_letter(chunk, at, reason) for at in range(len(chunk.offsets))]

    def report(self) -> None:
        if self._letters:
            self._bury(self._letters)
            self._letters = []
