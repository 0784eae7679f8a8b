"""Checks the keys, the settings, and how Redis is set up."""

from collections.abc import Iterator

from upwell.doctor.findings import Finding, fault, warning
from upwell.errors import UnavailableError, UpwellError
from upwell.feedback.agreement import agree
from upwell.settings import Settings
from upwell.store.checks import SET_NOEVICTION, eviction_doubt
from upwell.store.server import Server
from upwell.store.watched import WatchedStore

_NEARLY_FULL = 0.85


def check_keys(settings: Settings) -> Iterator[Finding]:
    if set(settings.publishable_keys) & {*settings.read_keys, *settings.write_keys}:
        yield fault(
            "key-exposed",
            "A publishable key is also a read or write key, so any visitor to a page holds that.",
            "Replace it in read_keys and write_keys with a new secret.",
        )


def check_namespace(store: WatchedStore, settings: Settings) -> Iterator[Finding]:
    try:
        agree(store, settings)
    except UnavailableError:
        raise
    except UpwellError as error:
        yield fault("settings-conflict", str(error), "Give every service the same settings.")
    if store.is_restoring():
        yield fault(
            "restore-unfinished",
            "A restore into this namespace has not finished.",
            "Wait for it, or run `upwell restore` again if it was interrupted.",
        )


def check_eviction(server: Server) -> Iterator[Finding]:
    reports = server.info("memory")
    for node in server.primaries():
        try:
            if doubt := eviction_doubt(node):
                yield warning("eviction-unknown", doubt, SET_NOEVICTION)
        except UnavailableError:
            raise
        except UpwellError as error:
            yield fault("eviction", str(error), "No service will start until that is set.")
    for address, memory in reports.items():
        used, limit = (int(memory.get(name, 0)) for name in ("used_memory", "maxmemory"))
        if limit and used > _NEARLY_FULL * limit:
            # A full Redis hovers just under its limit, refusing each write that would cross it.
            yield (fault if used > 0.99 * limit else warning)(
                "redis-memory",
                f"Redis at {address} uses {used / limit:.0%} of maxmemory, and takes no events"
                " when full.",
                "Raise maxmemory, or lower idle_days or events_per_user.",
            )


def check_persistence(server: Server, settings: Settings) -> Iterator[Finding]:
    for address, saving in server.info("persistence").items():
        if "err" in (saving.get("aof_last_write_status"), saving.get("rdb_last_bgsave_status")):
            yield fault(
                "redis-disk",
                f"Redis at {address} could not write to its disk.",
                "Free space on it, or mend its permissions. Redis's log names the cause.",
            )
        if saving.get("aof_enabled") == "0":
            kept = " that Kafka no longer holds" if settings.kafka_bootstrap_servers else ""
            yield warning(
                "persistence",
                f"Redis at {address} keeps no append-only file. A restart loses every event"
                f" since its last snapshot{kept}.",
                "Set `appendonly yes`.",
            )
