"""Kafka as the bus."""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from kafka import KafkaProducer, errors
from xxhash import xxh3_64_intdigest

from upwell.bus.base import DEAD_LETTERS, Letters, Offsets, Resume, source_name
from upwell.bus.kafka_clients import TIMEOUT_MS, Clients, locked, reported
from upwell.bus.kafka_losses import Losses
from upwell.bus.kafka_reader import KafkaReader
from upwell.bus.kafka_topics import Layout, Topics
from upwell.messages import Kind
from upwell.settings import Settings

_DELIVERY_MS = 2 * TIMEOUT_MS


class KafkaBus:
    """Connects on first use, and creates the topics that are missing.

    `applied` gives every offset in the store, which shows a topic recreated while no reader ran.
    """

    def __init__(self, settings: Settings, applied: Callable[[], Offsets] = dict) -> None:
        self._applied = applied
        self._clients = Clients(settings)
        self._topics = Topics(settings, self._clients)
        self._producer: Any = None
        self._producing_to: Layout = {}
        self._replacing = threading.Lock()

    def publish(self, kind: Kind, messages: Sequence[tuple[bytes, bytes]]) -> Offsets:
        with reported():
            layout = self._topics.layout()
            topic = layout[kind]
            # Any partition is correct for an event, and one keeps a batch in order.
            partition = xxh3_64_intdigest(messages[0][0]) % topic.partitions
            sent = self._send(layout, kind, messages, partition if kind == "events" else None)
        return {source_name(kind, topic.id, each.partition): each.offset + 1 for each in sent}

    def bury(self, letters: Sequence[bytes]) -> None:
        with reported():
            self._send(self._topics.layout(), DEAD_LETTERS, [(None, one) for one in letters], 0)

    def dead_letters(self) -> Iterator[bytes]:
        return self._topics.dead_letters()

    def last_letters(self, count: int) -> Letters:
        return self._topics.last_letters(count)

    def backlog(self, applied: Offsets) -> Offsets:
        return self._topics.backlog(applied)

    def reader(self, resume: Resume) -> KafkaReader:
        self.create_topics()
        return KafkaReader(self._clients, self._topics, resume, Losses(self.bury, self._applied))

    def create_topics(self) -> None:
        with reported():
            self._topics.layout()

    def close(self) -> None:
        self._discard(self._producer)
        self._topics.close()

    def _send(
        self,
        layout: Layout,
        name: str,
        messages: Sequence[tuple[bytes | None, bytes]],
        partition: int | None,
    ) -> list[Any]:
        producer, topic = self._producer_for(layout), layout[name].name
        try:
            send = producer.send
            futures = [send(topic, payload, key, partition=partition) for key, payload in messages]
            producer.flush(timeout=_DELIVERY_MS / 1000)
            return [future.get(timeout=_DELIVERY_MS / 1000) for future in futures]
        except errors.MessageSizeTooLargeError:
            raise
        except errors.KafkaError:
            self._discard(producer)  # an idempotent producer may refuse everything after a failure
            raise

    def _producer_for(self, layout: Layout) -> Any:
        """A new one when the topics change, since its metadata and sequence numbers are stale."""
        with locked(self._replacing):
            if layout != self._producing_to:
                self._discard(self._producer)
            self._producing_to = layout
            self._producer = producer = self._producer or self._clients.open(
                KafkaProducer,
                enable_idempotence=True,
                compression_type="lz4",
                allow_auto_create_topics=False,
                batch_size=512 * 1024,
                linger_ms=50,  # cut short by the flush that ends every publish
                max_block_ms=TIMEOUT_MS,
                request_timeout_ms=TIMEOUT_MS,
                delivery_timeout_ms=_DELIVERY_MS,
                metrics_enabled=False,
            )
            return producer

    def _discard(self, producer: Any) -> None:
        if producer is None or producer is not self._producer:
            return
        self._producer = None
        try:
            producer.close(timeout=1)
        except errors.KafkaError:  # its flush timed out, before it stopped its thread
            producer._sender.force_close()
