"""The Faust app. It only reads: it has no producer, tables, web server or files."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from typing import Any

import faust
from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from faust.app.base import BootStrategy
from faust.transport.drivers import aiokafka as driver

from upwell.bus.kafka.clients import Clients
from upwell.bus.kafka.unpacking import Allowance
from upwell.mapping.mapper import Received
from upwell.settings import Settings
from upwell_services.bridge.unpacking import unpack_within

log = logging.getLogger(__name__)
log.setLevel(logging.WARNING)  # Faust narrates its subclasses' every step under this name

BATCH_MESSAGES = 2_000
_SESSION_SECONDS = 10
_PAUSE_SECONDS = 0.05
_SHARED_OPTIONS = ("bootstrap_servers", "client_id", "security_", "ssl_", "sasl_")


class _ReadOnly(BootStrategy):
    enable_kafka_producer = False


class _ConsumerThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: Any) -> Any:
        """Faust's own reads aborted transactions, unless it writes in transactions too."""
        app: Any = self.app
        return AIOKafkaConsumer(
            **app.client_options,
            group_id=app.conf.id,
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            max_poll_records=BATCH_MESSAGES,
            session_timeout_ms=_SESSION_SECONDS * 1000,
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=10_000,  # how soon a new topic or partition is noticed
        )

    async def _fetch_records(self, *arguments: Any, **options: Any) -> Any:
        """Faust's buffers count messages, so their bytes are bounded here."""
        app: Any = self.app
        if app.allowance.is_spent:
            await asyncio.sleep(_PAUSE_SECONDS)
            return {}
        return await super()._fetch_records(*arguments, **options)

    async def on_thread_stop(self) -> None:
        # With the brokers down, aiokafka lets the cancellation of its own fetch escape.
        with contextlib.suppress(asyncio.CancelledError):
            await super().on_thread_stop()

    async def save(self, offsets: dict[Any, int]) -> None:
        consumer = self._ensure_consumer()
        owned = {each: offsets[each] for each in offsets.keys() & consumer.assignment()}
        try:
            if owned:
                await consumer.commit(owned)
        except KafkaError as error:
            log.warning("Kafka took no commit, so a batch may be read again: %s", error)


class _Consumer(driver.Consumer):
    def _new_consumer_thread(self) -> Any:
        return _ConsumerThread(self, loop=self.loop, beacon=self.beacon)

    async def verify_all_partitions_active(self) -> None:
        """Faust would log errors about quiet topics, and about commits that it does not make."""


class _Transport(driver.Transport):
    Consumer = _Consumer


class BridgeApp(faust.App):
    """Fills `inbox`, in each partition's order, and commits nothing until told to.

    Faust's acknowledgements are off, since they also cover a message that it skips in a rebalance.
    """

    BootStrategy = _ReadOnly

    def __init__(self, settings: Settings, topics: Iterable[str]) -> None:
        super().__init__(
            f"{settings.namespace}.bridge",
            broker=[f"kafka://{server}" for server in settings.kafka_bootstrap_servers],
            broker_session_timeout=_SESSION_SECONDS,
            key_serializer="raw",
            value_serializer="raw",
            web_enabled=False,
            topic_disable_leader=True,
            stream_buffer_maxsize=BATCH_MESSAGES,
            stream_recovery_delay=0,
        )
        # aiokafka takes these under kafka-python's names.
        options = Clients(settings).options.items()
        self.client_options = {k: v for k, v in options if v and k.startswith(_SHARED_OPTIONS)}
        self.inbox: asyncio.Queue[Received] = asyncio.Queue(BATCH_MESSAGES)
        self.allowance = Allowance()  # whoever empties the inbox renews it
        unpack_within(self.allowance)

        async def receive(stream: Any) -> None:
            async for event in stream.events():
                record = event.message
                time = max(0, round((record.timestamp or 0) * 1000)) or None
                place = (record.topic, record.partition, record.offset)
                await self.inbox.put(Received(record.value, record.key, *place, time))

        self.agent(self.topic(*topics, acks=False, allow_empty=True))(receive)

    async def commit_past(self, batch: list[Received]) -> None:
        offsets = {TopicPartition(each.topic, each.partition): each.offset + 1 for each in batch}
        consumer: Any = self.consumer
        await consumer._thread.call_thread(consumer._thread.save, offsets)

    async def _on_agent_error(self, agent: Any, error: BaseException) -> None:
        await self.crash(error)  # a restarted agent would carry on past the message

    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self, loop=self.loop)

    def _create_directories(self) -> None:
        """They are for tables."""
