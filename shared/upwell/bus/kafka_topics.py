"""Upwell's topics as the brokers have them now, past every client's cached metadata."""

import contextlib
import threading
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors

from upwell.bus.base import DEAD_LETTERS, Letters, Offsets, source_name
from upwell.bus.kafka_clients import TIMEOUT_MS, Clients, locked, reported
from upwell.errors import UnavailableError, UpwellError
from upwell.messages import KINDS, Kind
from upwell.settings import Settings

_DAY_MS = 86_400_000
# Items and users are never compacted, which would drop partial updates, and they outlive events.
_RETENTION_MS = {"events": 7 * _DAY_MS, "items": -1, "users": -1, DEAD_LETTERS: 30 * _DAY_MS}
_EARLIEST, _LATEST = -2, -1


class Topic(NamedTuple):
    name: str
    id: str  # changes when the topic is recreated
    partitions: int

    def all_partitions(self) -> list[Any]:
        return [TopicPartition(self.name, number) for number in range(self.partitions)]


Layout = dict[str, Topic]  # by kind, and DEAD_LETTERS


class Source(NamedTuple):
    kind: Kind
    partition: Any


def sources(layout: Layout) -> dict[str, Source]:
    return {
        source_name(kind, layout[kind].id, partition.partition): Source(kind, partition)
        for kind in KINDS
        for partition in layout[kind].all_partitions()
    }


def missing_among(described: dict[str, Any]) -> list[str]:
    unknown = errors.UnknownTopicOrPartitionError.errno
    return [name for name, topic in described.items() if topic["error_code"] == unknown]


class Topics:
    """Safe between threads."""

    def __init__(self, settings: Settings, clients: Clients) -> None:
        self.group = f"{settings.namespace}.consumer"
        self._names = {name: f"{settings.namespace}.{name}" for name in _RETENTION_MS}
        self._event_partitions = settings.kafka_partitions
        self._clients = clients
        self._opened: Any = None
        self._opening = threading.Lock()

    def layout(self) -> Layout:
        """Creates the topics that are missing."""
        found = self._describe()
        if missing := missing_among(found):
            for name in missing:
                self._create(name)
            found = self._describe()
        for topic in found.values():
            if topic["error_code"]:
                raise errors.for_code(topic["error_code"])(topic["name"])
            if not topic.get("topic_id"):
                raise UpwellError(f"Kafka gives no id for {topic['name']}; Upwell needs Kafka 2.8")
        return {n: Topic(t["name"], t["topic_id"], len(t["partitions"])) for n, t in found.items()}

    def held(self, partitions: Iterable[Any]) -> dict[Any, range]:
        """The offsets that each partition holds."""
        ask, wanted = self._admin().list_partition_offsets, list(partitions)
        firsts, ends = (ask(dict.fromkeys(wanted, end)) for end in (_EARLIEST, _LATEST))
        return {each: range(firsts[each].offset, ends[each].offset) for each in wanted}

    def unread(self, layout: Layout, applied: Offsets) -> dict[str, range]:
        """For each source, the offsets that it holds and that are still to be applied.

        Redis's offset stops at the last message, short of transaction markers and unreadable
        batches. A reader's commit says how far it saw nothing more, and from which offset.
        """
        partitions = {name: source.partition for name, source in sources(layout).items()}
        held = self.held(partitions.values())
        starts = {name: max(applied.get(name, 0), held[p].start) for name, p in partitions.items()}
        if any(starts[name] < held[p].stop for name, p in partitions.items()):
            commits = self._admin().list_group_offsets(self.group)[self.group]
            for name, partition in partitions.items():
                commit = commits.get(partition)
                if commit and commit.metadata == f"{name}@{applied.get(name, 0)}":
                    starts[name] = max(starts[name], commit.offset)
        return {name: range(starts[name], held[p].stop) for name, p in partitions.items()}

    def backlog(self, applied: Offsets) -> Offsets:
        with reported():
            return {name: len(left) for name, left in self.unread(self.layout(), applied).items()}

    def dead_letters(self) -> Iterator[bytes]:
        """Everything on the dead-letter topic now, oldest first."""
        with reported():
            held = self.held(self.layout()[DEAD_LETTERS].all_partitions())
            yield from (record.value for record in self._records(held))

    def last_letters(self, count: int) -> Letters:
        with reported():
            first = self.layout()[DEAD_LETTERS].all_partitions()[0]  # Upwell writes to no other
            held = self.held([first])[first]
            last = [(each.timestamp, each.value) for each in self._records({first: held[-count:]})]
        return Letters(len(held), last[::-1])

    def close(self) -> None:
        admin, self._opened = self._opened, None
        if admin:
            admin.close()

    def _records(self, wanted: dict[Any, range]) -> Iterator[Any]:
        if not any(wanted.values()):
            return
        consumer = self._clients.open(KafkaConsumer, auto_offset_reset="earliest")
        with contextlib.closing(consumer):
            for partition, offsets in wanted.items():
                consumer.assign([partition])
                consumer.seek(partition, offsets.start)
                while consumer.position(partition, TIMEOUT_MS) < offsets.stop:
                    if not (polled := consumer.poll(2 * TIMEOUT_MS)):
                        raise UnavailableError(f"Kafka stopped sending {partition.topic}")
                    yield from (each for each in polled[partition] if each.offset in offsets)

    def _describe(self) -> dict[str, Any]:
        described = self._admin().describe_topics(list(self._names.values()))
        by_name = {topic["name"]: topic for topic in described}
        return {name: by_name[topic] for name, topic in self._names.items()}

    def _create(self, name: str) -> None:
        wanted = {
            "num_partitions": self._event_partitions if name == "events" else 1,
            "configs": {
                "cleanup.policy": "delete",
                "retention.ms": str(_RETENTION_MS[name]),
                "message.timestamp.type": "LogAppendTime",
            },
        }
        topic, admin = self._names[name], self._admin()
        try:
            admin.create_topics({topic: wanted}, timeout_ms=TIMEOUT_MS)
        except errors.TopicAlreadyExistsError:
            pass
        except (errors.AuthorizationError, errors.PolicyViolationError) as error:
            raise UpwellError(f"Create the Kafka topic {topic}: {error}") from error
        admin.wait_for_topics([topic])

    def _admin(self) -> Any:
        with locked(self._opening):
            self._opened = self._opened or self._clients.open(
                KafkaAdminClient, request_timeout_ms=TIMEOUT_MS
            )
            return self._opened
