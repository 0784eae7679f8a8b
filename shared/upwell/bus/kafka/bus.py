"""Kafka as the bus."""

from collections.abc import Callable, Iterator, Sequence

from xxhash import xxh3_64_intdigest

from upwell.bus.base import Letters, MessagesTooLargeError, Offsets, Resume, source_name
from upwell.bus.kafka.clients import Clients
from upwell.bus.kafka.errors import reported, size_advice
from upwell.bus.kafka.letters import write_letters
from upwell.bus.kafka.losses import Losses
from upwell.bus.kafka.reader import KafkaReader
from upwell.bus.kafka.topics import Topics
from upwell.bus.kafka.upgrade import RetentionUpgrade
from upwell.bus.kafka.writer import Writer
from upwell.schema.messages import Kind
from upwell.settings import Settings


class KafkaBus:
    """Connects on first use, and creates the topics that are missing.

    `applied` gives every offset in the store, which shows a topic recreated while no reader ran.
    """

    def __init__(self, settings: Settings, applied: Callable[[], Offsets] = dict) -> None:
        self._applied = applied
        self._clients = Clients(settings)
        self._topics = Topics(settings, self._clients)
        self._writer = Writer(self._clients)

    def publish(self, kind: Kind, messages: Sequence[tuple[bytes, bytes]]) -> Offsets:
        with reported():
            layout = self._topics.layout()
        topic = layout[kind]
        # Any partition is correct for an event, and one keeps a batch in order.
        partition = xxh3_64_intdigest(messages[0][0]) % topic.partitions
        with reported(topic.name):
            ends, too_large = self._writer.write(
                layout, kind, messages, partition if kind == "events" else None
            )
        offsets = {source_name(kind, topic.id, number): end for number, end in ends.items()}
        if too_large:
            problem = f"{size_advice(topic.name)} Messages that fit were written."
            raise MessagesTooLargeError(problem, {messages[at] for at in too_large}, offsets)
        return offsets

    def bury(self, letters: Sequence[bytes]) -> None:
        with reported():
            layout = self._topics.layout()
        write_letters(self._writer, layout, letters)

    def dead_letters(self) -> Iterator[bytes]:
        return self._topics.dead_letters()

    def last_letters(self, count: int) -> Letters:
        return self._topics.last_letters(count)

    def backlog(self, applied: Offsets) -> Offsets:
        return self._topics.backlog(applied)

    def reader(self, resume: Resume) -> KafkaReader:
        self.create_topics()
        losses = Losses(self.bury, self._applied)
        upgrade = RetentionUpgrade(self._topics, self._applied)
        return KafkaReader(self._clients, self._topics, resume, losses, upgrade)

    def create_topics(self) -> None:
        with reported():
            self._topics.layout()

    def close(self) -> None:
        self._writer.close()
        self._topics.close()
