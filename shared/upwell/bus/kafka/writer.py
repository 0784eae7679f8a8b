"""Writes messages to a Kafka topic in order, in batches as large as the topic takes."""

import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from kafka import KafkaProducer, errors

from upwell.bus.kafka.clients import TIMEOUT_MS, Clients, locked
from upwell.bus.kafka.topics import Layout

_DELIVERY_MS = 2 * TIMEOUT_MS
_BATCH_BYTES = 512 * 1024
_RECORD_OVERHEAD = 32  # bytes, at most
_BATCH_OVERHEAD = 128
_TOO_LARGE = (errors.MessageSizeTooLargeError, errors.RecordListTooLargeError)

Keyed = tuple[bytes, bytes]


class Written(NamedTuple):
    ends: dict[int, int]  # by partition, the offset after the last message
    too_large: list[int]  # the places of the messages that the topic refuses even alone


class Writer:
    """Safe between threads. It finds a topic's limit by being refused, which needs no permission.

    A partition has one batch under way at a time, so none overtakes one that must be split.
    """

    def __init__(self, clients: Clients) -> None:
        self._clients = clients
        self._producer: Any = None
        self._layout: Layout = {}
        self._batch_bytes: dict[str, int] = {}  # of the topics that have refused a batch
        self._sending = threading.Lock()

    def write(
        self, layout: Layout, name: str, messages: Sequence[Keyed], partition: int | None
    ) -> Written:
        """With no partition, each message's key chooses one."""
        topic, written = layout[name].name, Written({}, [])
        sizes = [len(key) + len(payload) + _RECORD_OVERHEAD for key, payload in messages]
        waiting = list(range(len(messages)))
        while waiting:
            group = _first_that_fit(waiting, sizes, self._batch_bytes.get(topic, _BATCH_BYTES))
            outcomes = self._send(layout, topic, [messages[at] for at in group], partition)
            refused = [at for at, sent in zip(group, outcomes, strict=True) if sent is None]
            written.ends.update({sent.partition: sent.offset + 1 for sent in outcomes if sent})
            if len(refused) > 1:
                self._batch_bytes[topic] = sum(sizes[at] for at in refused) // 2
                waiting[: len(group)] = refused
            else:
                written.too_large.extend(refused)
                del waiting[: len(group)]
        return written

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer is None:
            return
        try:
            producer.close(timeout=1)
        except errors.KafkaError:  # its flush timed out, before it stopped its thread
            producer._sender.force_close()

    def _send(
        self, layout: Layout, topic: str, group: list[Keyed], partition: int | None
    ) -> list[Any]:
        """Where each message landed, or None if its batch was too large."""
        with locked(self._sending):
            producer = self._producer_for(layout)
            send = producer.send
            try:
                futures = [send(topic, payload, key, partition=partition) for key, payload in group]
                producer.flush(timeout=_DELIVERY_MS / 1000)
            except errors.KafkaError as error:
                self.close()
                if isinstance(error, _TOO_LARGE):  # past the producer's own limit, so it was alone
                    return [None]
                raise
            if failures := [future.exception for future in futures if future.failed()]:
                self.close()  # an idempotent producer may refuse everything after a failure
                _raise_unless_too_large(failures)
        return [None if each.failed() else each.get(_DELIVERY_MS / 1000) for each in futures]

    def _producer_for(self, layout: Layout) -> Any:
        """A new one when the topics change, since its metadata and sequence numbers are stale."""
        if layout != self._layout:
            self.close()
            self._layout, self._batch_bytes = layout, {}
        if self._producer is None:
            self._producer = self._clients.open(
                KafkaProducer,
                enable_idempotence=True,
                compression_type="lz4",
                allow_auto_create_topics=False,
                batch_size=_BATCH_BYTES + _BATCH_OVERHEAD,
                linger_ms=TIMEOUT_MS - 1,  # so that only the flush sends a batch
                max_block_ms=TIMEOUT_MS,
                request_timeout_ms=TIMEOUT_MS,
                delivery_timeout_ms=_DELIVERY_MS,
                metrics_enabled=False,
            )
            # Its own splitting fails the flush with "Future not done", and sends on regardless.
            self._producer._sender._can_split = lambda *_: False
        return self._producer


def _first_that_fit(waiting: list[int], sizes: list[int], room: int) -> list[int]:
    """At least one."""
    for count, at in enumerate(waiting):
        if (room := room - sizes[at]) < 0:
            return waiting[: max(count, 1)]
    return waiting[:]


def _raise_unless_too_large(failures: list[Exception]) -> None:
    if others := [failure for failure in failures if not isinstance(failure, _TOO_LARGE)]:
        # Beside an invalid record, the rest of its batch fails with an error that names no cause.
        raise max(others, key=lambda failure: isinstance(failure, errors.BrokerResponseError))
