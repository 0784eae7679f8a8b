"""Upwell's topics as the brokers have them now, past every client's cached metadata."""

import contextlib
import threading
import time
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from kafka import KafkaAdminClient, KafkaConsumer, TopicPartition, errors
from kafka.admin import ConfigResource, ConfigResourceType

from upwell.bus.base import Letters, Offsets, source_name
from upwell.bus.kafka.batches import Row
from upwell.bus.kafka.clients import TIMEOUT_MS, Clients, locked
from upwell.bus.kafka.errors import reported
from upwell.bus.kafka.retention import topic_settings
from upwell.bus.kafka.unpacking import unpack_in_bulk
from upwell.errors import UnavailableError, UpwellError
from upwell.schema.messages import DEAD_LETTERS, KINDS, Kind
from upwell.settings import Settings

_EARLIEST, _LATEST = -2, -1
_POLL_MS = 100
_CREATION_REFUSALS = (
    errors.AuthorizationError,
    errors.PolicyViolationError,
    errors.InvalidConfigurationError,
    errors.InvalidPartitionsError,
)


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
        self._names = {name: f"{settings.namespace}.{name}" for name in (*KINDS, DEAD_LETTERS)}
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
            yield from (letter for _, letter in self._letters(held))

    def last_letters(self, count: int) -> Letters:
        with reported():
            first = self.layout()[DEAD_LETTERS].all_partitions()[0]  # Upwell writes to no other
            held = self.held([first])[first]
            last = list(self._letters({first: held[-count:]}))
        return Letters(len(held), last[::-1])

    def settings(self, name: str, *, inherited: bool) -> dict[str, str]:
        """A topic's own, and if asked those from the brokers. Empty without DescribeConfigs."""
        resource = ConfigResource(ConfigResourceType.TOPIC, self._names[name])
        described = self._admin().describe_configs([resource], config_filter="all")
        return {
            setting: about["value"]
            for setting, about in described["topic"][resource.name].items()
            if inherited or about["config_source"] == "DYNAMIC_TOPIC_CONFIG"
        }

    def configure(self, name: str, settings: dict[str, str]) -> None:
        """Changes these settings of a topic, and no others."""
        resource = ConfigResource(ConfigResourceType.TOPIC, self._names[name], settings)
        answers = self._admin().alter_configs([resource], raise_on_unknown=False, incremental=True)
        if (answer := answers["topic"][resource.name]) != "OK":
            raise UpwellError(f"Kafka refused to configure {resource.name}: {answer.rstrip('.')}")

    def close(self) -> None:
        admin, self._opened = self._opened, None
        if admin:
            admin.close()

    def _letters(self, wanted: dict[Any, range]) -> Iterator[tuple[int, bytes]]:
        """Each with its time. Anyone may write to a topic, so the limits on a batch apply."""
        if not any(wanted.values()):
            return
        consumer = self._clients.open(KafkaConsumer, auto_offset_reset="earliest")
        with contextlib.closing(consumer):
            unpack_in_bulk(consumer, lambda *_: None)
            for partition, offsets in wanted.items():
                for offset, written_at, _, letter, _ in _rows(consumer, partition, offsets):
                    if offset in offsets and letter is not None:
                        yield written_at, letter

    def _describe(self) -> dict[str, Any]:
        described = self._admin().describe_topics(list(self._names.values()))
        by_name = {topic["name"]: topic for topic in described}
        return {name: by_name[topic] for name, topic in self._names.items()}

    def _create(self, name: str) -> None:
        partitions = self._event_partitions if name == "events" else 1
        settings = topic_settings(name)
        wanted = {"num_partitions": partitions, "configs": settings}
        topic, admin = self._names[name], self._admin()
        try:
            admin.create_topics({topic: wanted}, timeout_ms=TIMEOUT_MS)
        except errors.TopicAlreadyExistsError:
            pass
        except _CREATION_REFUSALS as error:
            listed = ", ".join(map("=".join, settings.items()))
            raise UpwellError(f"Create the Kafka topic {topic}, with {listed}: {error}") from error
        admin.wait_for_topics([topic])

    def _admin(self) -> Any:
        with locked(self._opening):
            self._opened = self._opened or self._clients.open(
                KafkaAdminClient, request_timeout_ms=TIMEOUT_MS
            )
            return self._opened


def _rows(consumer: Any, partition: Any, offsets: range) -> Iterator[Row]:
    """An unreadable batch or a transaction's marker moves the position, and gives no row."""
    consumer.assign([partition])
    consumer.seek(partition, reached := offsets.start)
    moved_at = time.monotonic()
    while reached < offsets.stop:
        yield from consumer.poll(_POLL_MS).get(partition, ())
        if (position := consumer.position(partition, TIMEOUT_MS) or reached) > reached:
            reached, moved_at = position, time.monotonic()
        elif time.monotonic() - moved_at > 2 * TIMEOUT_MS / 1000:
            raise UnavailableError(f"Kafka stopped sending {partition.topic}")
