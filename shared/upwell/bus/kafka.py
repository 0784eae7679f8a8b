"""Kafka as the bus."""

import contextlib
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

from kafka import (
    ConsumerRebalanceListener,
    KafkaAdminClient,
    KafkaConsumer,
    KafkaProducer,
    OffsetAndMetadata,
    TopicPartition,
    errors,
)
from xxhash import xxh3_64_intdigest

from upwell.bus.base import DEAD_LETTERS, Chunk, Offsets, Resume, source_name
from upwell.errors import UnavailableError, UpwellError
from upwell.messages import KINDS, Kind
from upwell.settings import Settings

log = logging.getLogger(__name__)

_TIMEOUT_MS = 10_000
_COMMIT_SECONDS = 1.0
_DAY_MS = 86_400_000
# Items and users are never compacted, which would drop partial updates, and they outlive events.
_RETENTION_MS = {"events": 7 * _DAY_MS, "items": -1, "users": -1, DEAD_LETTERS: 30 * _DAY_MS}
_COLUMNS = [attrgetter(name) for name in ("offset", "timestamp", "key", "value")]


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    try:
        yield
    except errors.KafkaError as error:
        raise UnavailableError(f"Kafka: {error}") from error


def _extents(admin: Any, topic: str) -> dict[Any, tuple[str, int, int]]:
    (found,) = admin.describe_topics([topic])
    partitions = [TopicPartition(topic, p["partition_index"]) for p in found["partitions"]]
    firsts, ends = (admin.list_partition_offsets(dict.fromkeys(partitions, s)) for s in (-2, -1))
    return {p: (found["topic_id"], firsts[p].offset, ends[p].offset) for p in partitions}


class KafkaBus:
    """Connects on first use, and then creates the topics that are missing."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._client = {
            "bootstrap_servers": settings.kafka_bootstrap_servers,
            "client_id": settings.namespace,
            "bootstrap_timeout_ms": _TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1000,
        }

    def publish(self, kind: Kind, messages: Sequence[tuple[bytes, bytes]]) -> Offsets:
        topic, partition = self._topic(kind), None
        with _reported():
            if kind == "events":
                # Any partition is correct for an event, and one keeps a batch in order.
                partitions = len(self._producer.partitions_for(topic))
                partition = xxh3_64_intdigest(messages[0][0]) % partitions
            sent = self._send(topic, messages, partition)
        topic_id = self._producer._metadata.topic_id(topic)
        ends = {record.partition: record.offset + 1 for record in sent}
        return {source_name(kind, topic_id, partition): end for partition, end in ends.items()}

    def bury(self, letters: Sequence[bytes]) -> None:
        with _reported():
            self._send(self._topic(DEAD_LETTERS), [(None, letter) for letter in letters], None)

    def reader(self, resume: Resume) -> "KafkaReader":
        with _reported():
            self.create_topics()
            consumer = KafkaConsumer(
                **self._client,
                group_id=f"{self._settings.namespace}.consumer",
                enable_auto_commit=False,
                auto_offset_reset="none",
                isolation_level="read_committed",
                allow_auto_create_topics=False,
                max_poll_records=100_000,
                fetch_max_wait_ms=100,
                session_timeout_ms=10_000,
                heartbeat_interval_ms=1000,
                metadata_max_age_ms=10_000,  # how soon an added partition is noticed
                metrics_enabled=False,
            )
            return KafkaReader(consumer, {self._topic(kind): kind for kind in KINDS}, resume)

    def backlog(self, applied: Offsets) -> Offsets:
        """For every partition, how many offsets that the topic still holds lie past `applied`."""
        with _reported(), contextlib.closing(KafkaAdminClient(**self._client)) as admin:
            return {
                source: max(0, end - max(first, applied.get(source, 0)))
                for kind in KINDS
                for partition, (topic_id, first, end) in _extents(admin, self._topic(kind)).items()
                for source in [source_name(kind, topic_id, partition.partition)]
            }

    def dead_letters(self) -> Iterator[bytes]:
        """Everything on the dead-letter topic now, oldest first."""
        with _reported():
            with contextlib.closing(KafkaAdminClient(**self._client)) as admin:
                extents = _extents(admin, self._topic(DEAD_LETTERS))
            with contextlib.closing(KafkaConsumer(**self._client)) as consumer:
                for partition, (_, first, end) in extents.items():
                    consumer.assign([partition])
                    consumer.seek(partition, first)
                    while consumer.position(partition) < end:
                        if not (polled := consumer.poll(_TIMEOUT_MS)):
                            raise UnavailableError("Kafka stopped sending the dead letters")
                        yield from (r.value for r in polled[partition] if r.offset < end)

    def create_topics(self) -> None:
        with contextlib.closing(KafkaAdminClient(**self._client)) as admin:
            existing = set(admin.list_topics())
            for name, retention in _RETENTION_MS.items():
                if (topic := self._topic(name)) in existing:
                    continue
                wanted = {
                    "num_partitions": self._settings.kafka_partitions if name == "events" else 1,
                    "configs": {
                        "cleanup.policy": "delete",
                        "retention.ms": str(retention),
                        "message.timestamp.type": "LogAppendTime",
                    },
                }
                try:
                    admin.create_topics({topic: wanted}, wait_for_metadata=True)
                except errors.TopicAlreadyExistsError:
                    continue
                except (errors.AuthorizationError, errors.PolicyViolationError) as error:
                    raise UpwellError(f"Create the Kafka topic {topic}: {error}") from error

    def close(self) -> None:
        if producer := self.__dict__.pop("_producer", None):
            producer.close(timeout=_TIMEOUT_MS / 1000)

    @cached_property
    def _producer(self) -> Any:
        self.create_topics()
        return KafkaProducer(
            **self._client,
            enable_idempotence=True,
            compression_type="lz4",
            allow_auto_create_topics=False,
            batch_size=512 * 1024,
            linger_ms=50,  # cut short by the flush that ends every publish
            max_block_ms=_TIMEOUT_MS,
            request_timeout_ms=_TIMEOUT_MS // 2,
            delivery_timeout_ms=_TIMEOUT_MS,
            metrics_enabled=False,
        )

    def _send(
        self, topic: str, messages: Sequence[tuple[bytes | None, bytes]], partition: int | None
    ) -> list[Any]:
        send = self._producer.send
        futures = [send(topic, payload, key, partition=partition) for key, payload in messages]
        self._producer.flush(timeout=_TIMEOUT_MS / 1000)
        return [future.get(timeout=_TIMEOUT_MS / 1000) for future in futures]

    def _topic(self, name: str) -> str:
        return f"{self._settings.namespace}.{name}"


class KafkaReader(ConsumerRebalanceListener):  # type: ignore[misc]
    """The store's offsets decide where reading resumes; Kafka's are only kept for lag tools."""

    def __init__(self, consumer: Any, kinds: dict[str, Kind], resume: Resume) -> None:
        self._consumer = consumer
        self._kinds = kinds
        self._resume = resume
        self._must_seek = threading.Event()
        self._partitions: dict[str, Any] = {}
        self._commit_at = 0.0
        self._committed: Offsets = {}
        self.positions: Offsets = {}
        consumer.subscribe(list(kinds), listener=self)

    def on_partitions_assigned(self, assigned: set[Any]) -> None:
        # This runs on the heartbeat thread, so asking Redis is left to `poll`.
        self._must_seek.set()
        for partition in assigned:
            self._consumer.pause(partition)
            self._consumer.seek(partition, 0)

    def on_partitions_revoked(self, revoked: set[Any]) -> None:
        self._must_seek.set()

    def poll(self, seconds: float) -> list[Chunk]:
        with _reported():
            try:
                self._finish_joining()
                if self._must_seek.is_set():
                    self._seek()
                polled = self._consumer.poll(timeout_ms=seconds * 1000)
            except errors.OffsetOutOfRangeError:
                self.rewind()
                return []
        if self._must_seek.is_set():
            return []
        chunks = []
        for partition, records in polled.items():
            kind, end = self._kinds[partition.topic], records[-1].offset + 1
            if (source := self._source(partition)) not in self.positions:  # a recreated topic
                self.rewind()
                return []
            columns = [list(map(column, records)) for column in _COLUMNS]
            chunks.append(Chunk(kind, source, self.positions[source], end, *columns))
            self.positions[source] = end
        return chunks

    def rewind(self) -> None:
        self._must_seek.set()

    def commit(self) -> None:
        if time.monotonic() >= self._commit_at and (offsets := self._uncommitted()):
            self._commit_at = time.monotonic() + _COMMIT_SECONDS
            with contextlib.suppress(errors.KafkaError):
                self._consumer.commit_async(offsets)

    def close(self) -> None:
        self._consumer.close(autocommit=False, timeout_ms=2000)

    def _source(self, partition: Any) -> str:
        if (topic_id := self._consumer._cluster.topic_id(partition.topic)) is None:
            raise UnavailableError(f"Kafka has given no id for {partition.topic}; that needs 2.8")
        return source_name(self._kinds[partition.topic], topic_id, partition.partition)

    def _finish_joining(self) -> None:
        """kafka-python 3.0.13 drops an assignment that arrives between two polls, then idles."""
        coordinator = self._consumer._coordinator
        if coordinator.rejoining:
            coordinator.request_rejoin()
            coordinator.ensure_active_group(timeout_ms=_TIMEOUT_MS // 2)

    def _uncommitted(self) -> dict[Any, Any]:
        if self._must_seek.is_set() or self.positions == self._committed:
            return {}
        self._committed = dict(self.positions)
        return {
            self._partitions[s]: OffsetAndMetadata(at, "", -1) for s, at in self.positions.items()
        }

    def _seek(self) -> None:
        self._must_seek.clear()
        try:
            assigned = list(self._consumer.assignment())
            self._partitions = {self._source(p): p for p in assigned}
            self.positions = self._resume(list(self._partitions))
            firsts = self._consumer.beginning_offsets(assigned) if assigned else {}
            ends = self._consumer.end_offsets(assigned) if assigned else {}
            for source, partition in self._partitions.items():
                wanted, first = self.positions[source], firsts[partition]
                name = f"{partition.topic} partition {partition.partition}"
                if wanted > ends[partition]:
                    raise UpwellError(
                        f"{name} ends at offset {ends[partition]}, but Redis has applied it up to"
                        f" {wanted}. Kafka has lost messages that it acknowledged."
                    )
                if wanted < first:
                    log.error("%s no longer holds offsets %d to %d", name, wanted, first - 1)
                self._consumer.seek(partition, max(wanted, first))
                self._consumer.resume(partition)
        except ValueError:  # a rebalance took a partition meanwhile
            self._must_seek.set()
        except BaseException:
            self._must_seek.set()
            raise
