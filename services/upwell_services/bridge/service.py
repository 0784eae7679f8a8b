"""The bridge: read a batch, map it, put it on the bus, and only then commit it."""

import asyncio
import contextlib
import logging
import threading
from functools import partial

from kafka import KafkaAdminClient

from upwell.base.running import patiently
from upwell.bus.base import MessagesTooLargeError
from upwell.bus.kafka.clients import Clients
from upwell.bus.kafka.errors import reported
from upwell.engine.connection import Connection
from upwell.errors import UpwellError
from upwell.mapping.forwarding import forward, metrics
from upwell.mapping.mapper import Mapper, Outcome, Received
from upwell.settings import Settings
from upwell.store.recording import Recorder
from upwell_services.bridge.app import BridgeApp
from upwell_services.bridge.unpacking import Unreadable

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_STOP_SECONDS = 10


def source_topics(settings: Settings) -> list[str]:
    topics = sorted({topic for each in settings.mappings.values() for topic in each.topics})
    if not topics:
        raise UpwellError("No mapping names a topic. Add `topics` to one in upwell.toml.")
    if not settings.kafka_bootstrap_servers:
        raise UpwellError(
            "The bridge reads Kafka: set UPWELL_KAFKA_BOOTSTRAP_SERVERS."
            " Without Kafka, POST to /v1/webhooks/MAPPING."
        )
    return topics


def bridge(connection: Connection, stop: threading.Event, ready: threading.Event) -> None:
    settings, topics = connection.settings, source_topics(connection.settings)
    # aiokafka's errors that matter end the process, and it repeats the others without pause.
    logging.getLogger("aiokafka").setLevel(logging.CRITICAL)
    patiently(partial(_check_kafka, settings, topics), stop)
    recorder = Recorder(connection.store.metrics)
    mappers = {name: Mapper(mapping, settings) for name, mapping in settings.mappings.items()}

    def send(name: str, outcome: Outcome) -> None:
        patiently(partial(forward, name, outcome, connection.bus), stop)
        recorder.count(metrics(name, outcome))

    def map_and_send(name: str, batch: list[Received]) -> None:
        """Halving finds a record that the bus will never take. Sending twice doubles nothing."""
        try:
            send(name, _mapped(mappers[name], batch))
        except MessagesTooLargeError as error:
            if len(batch) == 1:
                send(name, Outcome(rejects=[(batch[0], str(error))]))
            else:
                map_and_send(name, batch[: len(batch) // 2])
                map_and_send(name, batch[len(batch) // 2 :])

    def deliver(batch: list[Received]) -> bool:
        """False if a stop came while the bus was down."""
        with contextlib.suppress(SystemExit):
            for name, mapping in settings.mappings.items():
                map_and_send(name, [each for each in batch if each.topic in mapping.topics])
            return True
        return False

    async def run() -> None:
        app = BridgeApp(settings, topics)
        starting = asyncio.create_task(app.start())  # ends once the group has given its share
        try:
            while not stop.is_set():
                _raise_if_failed(app, starting)
                if starting.done() and not ready.is_set():
                    log.info("Reading %s", ", ".join(topics))
                    ready.set()
                if not (batch := await _next_batch(app.inbox)):
                    app.allowance.renew()
                    continue
                if await asyncio.to_thread(deliver, batch):
                    with contextlib.suppress(TimeoutError):  # the next commit covers this one
                        await asyncio.wait_for(app.commit_past(batch), _STOP_SECONDS)
        finally:
            starting.cancel()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(app.stop(), _STOP_SECONDS)

    with connection.store.heartbeats.beating("bridge"), recorder.flushing():
        asyncio.run(run())


def _mapped(mapper: Mapper, batch: list[Received]) -> Outcome:
    outcome = mapper.map(each for each in batch if not isinstance(each.payload, Unreadable))
    outcome.rejects += [
        (each._replace(payload=None), each.payload.decode())
        for each in batch
        if isinstance(each.payload, Unreadable)
    ]
    return outcome


def _check_kafka(settings: Settings, topics: list[str]) -> None:
    """Waits for the brokers and names a refused login, as the other services do."""
    with reported(), contextlib.closing(Clients(settings).open(KafkaAdminClient)) as admin:
        for topic in sorted(set(topics) - set(admin.list_topics())):
            log.warning("Kafka has no topic %s, or hides it from this login", topic)


def _raise_if_failed(app: BridgeApp, starting: asyncio.Task[None]) -> None:
    if error := app.crash_reason or (starting.done() and starting.exception()):
        raise UpwellError(f"The bridge cannot read Kafka: {error!r}") from error


async def _next_batch(inbox: asyncio.Queue[Received]) -> list[Received]:
    if inbox.empty():
        await asyncio.sleep(_POLL_SECONDS)
    return [inbox.get_nowait() for _ in range(inbox.qsize())]
