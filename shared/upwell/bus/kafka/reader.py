"""Reads this process's share of the Kafka partitions."""

import contextlib
import logging
import threading
import time
from bisect import bisect_left
from collections.abc import Iterator
from operator import itemgetter
from typing import Any

from kafka import ConsumerRebalanceListener, KafkaConsumer, OffsetAndMetadata, errors

from upwell.bus.base import Chunk, Offsets, Resume
from upwell.bus.kafka.batches import Row
from upwell.bus.kafka.clients import TIMEOUT_MS, Clients
from upwell.bus.kafka.errors import reported
from upwell.bus.kafka.losses import Losses
from upwell.bus.kafka.topics import Layout, Source, Topics, sources
from upwell.bus.kafka.unpacking import unpack_in_bulk
from upwell.bus.kafka.upgrade import RetentionUpgrade
from upwell.schema.messages import KINDS

log = logging.getLogger(__name__)

_COMMIT_SECONDS = 1.0
_LAYOUT_SECONDS = 1.0
_SESSION_SECONDS = 10


class KafkaReader(ConsumerRebalanceListener):  # type: ignore[misc]
    """The store's offsets decide where reading resumes; Kafka's only tell how far it lags."""

    def __init__(
        self,
        clients: Clients,
        topics: Topics,
        resume: Resume,
        losses: Losses,
        upgrade: RetentionUpgrade,
    ) -> None:
        self._clients = clients
        self._topics = topics
        self._resume = resume
        self._losses = losses
        self._upgrade = upgrade
        self._consumer: Any = None
        self._layout: Layout = {}
        self._sources: dict[str, Source] = {}
        self._names: dict[Any, str] = {}  # of the sources, by partition
        self._must_seek = threading.Event()
        self._check_at = self._commit_at = self._replay_deadline = 0.0
        self._committed: dict[Any, Any] = {}
        self._reused: Offsets = {}  # the next offset to read, where Kafka fell behind the store
        self._read_first: dict[str, range] = {}  # the items and users that a replay waits for
        self._earlier: Offsets = {}
        self.positions: Offsets = {}

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        # This runs on the heartbeat thread, so asking Redis is left to `poll`.
        self._must_seek.set()
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)

    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        self._must_seek.set()

    def poll(self, seconds: float) -> list[Chunk]:
        with reported():
            try:
                polled = self._fetch(seconds)
                # Records do not say which topic of that name they came from.
                if polled or time.monotonic() >= self._check_at:
                    self._follow_layout()
                chunks = [] if self._must_seek.is_set() else list(map(self._chunk, polled.items()))
                self._losses.report()
            except errors.OffsetOutOfRangeError:
                self.rewind()
                return []
            except errors.LogTruncationError as error:
                for partition, divergent in error.divergent_offsets.items():
                    if divergent:
                        self._note_truncated(self._names[partition], divergent.offset)
                self.rewind()
                return []
            except BaseException:
                self.rewind()  # what was fetched is not being returned
                raise
        return [chunk for chunk in chunks if chunk.offsets]

    def rewind(self) -> None:
        self._must_seek.set()

    def commit(self) -> None:
        if time.monotonic() < self._commit_at or self._must_seek.is_set():
            return
        self._commit_at = time.monotonic() + _COMMIT_SECONDS
        with contextlib.suppress(errors.KafkaError):
            offsets = {}
            for name, applied in self.positions.items():
                partition = self._sources[name].partition
                if (read := self._consumer.position(partition, 0)) is not None:
                    offsets[partition] = OffsetAndMetadata(read, f"{name}@{applied}", -1)
            if offsets != self._committed and not self._must_seek.is_set():
                done = self._consumer.commit_async(offsets)
                done.add_callback(lambda _: setattr(self, "_committed", offsets))
        with contextlib.suppress(errors.KafkaError):  # the next commit tries again
            self._upgrade.advance(self._layout)

    def close(self) -> None:
        if self._consumer:
            self._consumer.close(autocommit=False, timeout_ms=2000)
        self._consumer = None

    def _fetch(self, seconds: float) -> Any:
        if not self._consumer or self._must_seek.is_set():
            self._follow_layout()
        self._finish_joining()
        if self._must_seek.is_set():
            self._seek()
        if self._read_first:
            self._follow_replay()
        return self._consumer.poll(timeout_ms=seconds * 1000)

    def _follow_layout(self) -> None:
        """A recreated topic or an added partition gets a new consumer, which has cached nothing."""
        layout = self._topics.layout()
        self._check_at = time.monotonic() + _LAYOUT_SECONDS
        if self._consumer and layout == self._layout:
            return
        self.close()
        self.rewind()
        self._earlier |= self.positions
        self._layout, self._sources, self.positions = layout, sources(layout), {}
        self._names = {source.partition: name for name, source in self._sources.items()}
        self._consumer = self._clients.open(
            KafkaConsumer,
            group_id=self._topics.group,
            enable_auto_commit=False,
            auto_offset_reset="none",
            isolation_level="read_committed",
            allow_auto_create_topics=False,
            max_poll_records=100_000,
            fetch_max_wait_ms=100,
            session_timeout_ms=_SESSION_SECONDS * 1000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=10_000,
            metrics_enabled=False,
        )
        unpack_in_bulk(self._consumer, lambda at, *loss: self._losses.note(self._names[at], *loss))
        self._consumer.subscribe([layout[kind].name for kind in KINDS], listener=self)

    def _finish_joining(self) -> None:
        """kafka-python 3.0.13 drops an assignment that arrives between two polls, then idles."""
        coordinator = self._consumer._coordinator
        if coordinator.rejoining:
            coordinator.request_rejoin()
            coordinator.ensure_active_group(timeout_ms=TIMEOUT_MS)

    def _seek(self) -> None:
        self._must_seek.clear()
        assigned = list(self._consumer.assignment())
        if not self._names.keys() >= set(assigned):  # partitions were added just now
            self.rewind()
            return
        self.positions = self._resume([self._names[partition] for partition in assigned])
        self._losses.note_recreated(self._layout, self.positions, self._earlier)
        held = self._topics.held(assigned) if assigned else {}
        replaying = any(
            self._sources[name].kind == "events" and not at and held[self._sources[name].partition]
            for name, at in self.positions.items()
        )
        self._read_first = self._unread_items_and_users() if replaying else {}
        self._replay_deadline = time.monotonic() + 2 * _SESSION_SECONDS
        with self._unless_revoked():
            for partition in assigned:
                name = self._names[partition]
                self._consumer.seek(partition, self._start(name, held[partition]))
                if self._read_first and self._sources[name].kind == "events":
                    self._consumer.pause(partition)
                else:
                    self._consumer.resume(partition)

    def _start(self, source: str, held: range) -> int:
        wanted = self.positions[source]
        if wanted < held.start:
            self._losses.note(
                source, wanted, held.start, "Kafka deleted them, and Redis lacks them."
            )
        if self._reused.get(source, wanted) > held.stop:
            self._note_truncated(source, held.stop)
        return max(min(wanted, self._reused.get(source, wanted)), held.start)

    def _note_truncated(self, source: str, end: int) -> None:
        self._reused[source] = end
        reason = "Redis has them, but Kafka lost them. Any that reuse them become dead letters."
        self._losses.note(source, end, self.positions[source], reason)

    def _unread_items_and_users(self) -> dict[str, range]:
        names = [name for name, source in self._sources.items() if source.kind != "events"]
        unread = self._topics.unread(self._layout, self._resume(names))
        return {name: unread[name] for name in names if unread[name]}

    def _follow_replay(self) -> None:
        """Lets events flow once any consumer has applied the items and users that came before."""
        unread = self._unread_items_and_users()
        left = {
            name: range(unread[name].start, before.stop)
            for name, before in self._read_first.items()
            if name in unread and unread[name].start < before.stop
        }
        if left != self._read_first:
            self._replay_deadline = time.monotonic() + 2 * _SESSION_SECONDS
        elif time.monotonic() > self._replay_deadline:
            log.warning("Nobody is applying %s; reading the events without them", ", ".join(left))
            left = {}
        self._read_first = left
        if not left and not self._must_seek.is_set():
            with self._unless_revoked():
                self._consumer.resume(*(self._sources[name].partition for name in self.positions))

    @contextlib.contextmanager
    def _unless_revoked(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, KeyError, errors.IllegalStateError):  # a rebalance took a partition
            self.rewind()

    def _chunk(self, fetched: tuple[Any, list[Row]]) -> Chunk:
        partition, records = fetched
        name = self._names[partition]
        start, end = self.positions[name], records[-1][0] + 1
        offsets, times, keys, payloads, dated = (
            list(map(itemgetter(column), records)) for column in range(5)
        )
        kind = self._sources[name].kind
        chunk = Chunk(kind, name, start, end, offsets, times, keys, payloads, any(dated))
        self.positions[name] = max(start, end)
        if name in self._reused:
            self._reused[name] = end
            if end >= start:
                del self._reused[name]
            behind = bisect_left(chunk.offsets, start)
            self._losses.note_reused(chunk.part(0, behind))
            return chunk.part(behind, len(records))._replace(start=start)
        return chunk
