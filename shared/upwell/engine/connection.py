"""Opens the store and the bus that the settings name."""

import contextlib
import threading
from collections.abc import Iterator
from dataclasses import dataclass

from upwell.base.running import patiently
from upwell.bus.base import Bus, Offsets
from upwell.bus.streams import StreamsBus
from upwell.engine.embedded import find_private_redis
from upwell.errors import UpwellError
from upwell.feedback.agreement import agree
from upwell.schema.layout import FORMAT
from upwell.settings import Settings
from upwell.store.checks import check_server
from upwell.store.server import Server
from upwell.store.store import Store


class NoRedisError(UpwellError):
    """No Redis is configured, and no private one is running."""


@dataclass(frozen=True)
class Connection:
    settings: Settings
    store: Store
    bus: Bus

    def backlog(self, offsets: Offsets) -> int:
        """How many messages before these offsets are not yet applied."""
        if not offsets:
            return 0
        applied = self.store.counts.applied(list(offsets))
        return sum(max(0, end - at) for end, at in zip(offsets.values(), applied, strict=True))


def redis_url(settings: Settings) -> str:
    if settings.redis_url:
        return settings.redis_url.get_secret_value()
    if url := find_private_redis(settings.data_dir):
        return url
    raise NoRedisError(
        f"No Redis is running in {settings.data_dir}. Start `upwell up`, or set UPWELL_REDIS_URL."
    )


@contextlib.contextmanager
def connect(settings: Settings, *, as_service: bool = False) -> Iterator[Connection]:
    with contextlib.closing(Server(redis_url(settings), settings.namespace)) as server:
        store = Store(server)
        _bring_up_to_date(store, settings, as_service=as_service)
        with contextlib.closing(_bus(settings, store)) as bus:
            yield Connection(settings, store, bus)


@contextlib.contextmanager
def connect_service(settings: Settings, stop: threading.Event) -> Iterator[Connection]:
    """Waits for Redis, and refuses one or settings that would put the stored state at risk."""

    def attempt() -> tuple[contextlib.ExitStack, Connection]:
        with contextlib.ExitStack() as stack:
            connection = stack.enter_context(connect(settings, as_service=True))
            check_server(connection.store.server)
            agree(connection.store, settings)
            return stack.pop_all(), connection

    stack, connection = patiently(attempt, stop)
    with stack:
        yield connection


def _bring_up_to_date(store: Store, settings: Settings, *, as_service: bool) -> None:
    """A service migrates under the older services that it replaces. A passing command does not."""
    if store.stored_format() < FORMAT:
        from upwell.ingest.migration import migrate

        if not as_service and store.heartbeats.outlast_silence("consumer"):
            raise UpwellError(
                "A consumer of an earlier release runs on this namespace, and migrating it would"
                " stop that consumer. Upgrade the services first."
            )
        migrate(store, settings)
    store.claim_format()


def _bus(settings: Settings, store: Store) -> Bus:
    if not settings.kafka_bootstrap_servers:
        return StreamsBus(store.server)
    from upwell.bus.kafka.bus import KafkaBus

    return KafkaBus(settings, store.counts.all_applied)
