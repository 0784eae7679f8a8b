"""The worker: refreshes the models when they are due, one worker at a time."""

import logging
import time

from upwell.algorithms.registry import published
from upwell.base.running import every, release_freed_memory
from upwell.engine.connection import Connection
from upwell.engine.scrubbing import scrub_if_due
from upwell.errors import UnavailableError, UpwellError
from upwell.ingest.expiry import expire
from upwell.ingest.rebuild import recount_if_rescaled
from upwell.metrics import gauges
from upwell.schema.messages import now_ms
from upwell.store.store import Store
from upwell.training.refresh import messages_seen, refresh

log = logging.getLogger(__name__)

_LEASE_SECONDS = 15.0
_CHECK_SECONDS = 0.5
_SERVED_WITHIN_SECONDS = 120
_ERASED_WITHIN_SECONDS = 86_400  # from the models, however long `refresh_seconds` is
_EARLY_REFRESH_SECONDS = 2.0
_IMPORT_PACE = 5000  # messages between two checks; an early refresh waits for such a rush to end


def work(connection: Connection) -> None:
    gauging = every(gauges.PERIOD_SECONDS, lambda: gauges.publish_gauges(connection))
    with connection.store.heartbeats.beating("worker"), gauging:
        count, calm_at = 0, 0.0
        while True:
            try:
                before, count = count, sum(messages_seen(connection.store).values())
                if count - before > _IMPORT_PACE:
                    calm_at = time.monotonic() + _EARLY_REFRESH_SECONDS
                _refresh_if_due(connection, may_be_early=time.monotonic() >= calm_at)
                expire(connection.store, connection.settings)
                scrub_if_due(connection.store, connection.settings)
            except UnavailableError as error:
                log.warning("%s; trying again", error)
            time.sleep(_CHECK_SECONDS)


def work_once(connection: Connection) -> None:
    """Refresh everything, after any refresh in progress, and return when it is being served."""
    store = connection.store
    with store.lease("worker", _LEASE_SECONDS).awaited() as lease:
        recount_if_rescaled(store, connection.settings)
        failed = refresh(store, connection.settings, lease)
        _wait_until_served(store, published(connection.settings))
    if failed:
        raise UpwellError(f"Could not refresh {', '.join(failed)}; the log above says why.")


def _refresh_if_due(connection: Connection, *, may_be_early: bool) -> None:
    store = connection.store
    lease = store.lease("worker", _LEASE_SECONDS)
    if _is_due(connection, may_be_early) and lease.take():
        with lease.kept():
            if _is_due(connection, may_be_early):  # another worker may just have finished
                recount_if_rescaled(store, connection.settings)
                refresh(store, connection.settings, lease)
        release_freed_memory()


def _is_due(connection: Connection, may_be_early: bool) -> bool:
    """On schedule if anything changed; early if the data has doubled, as after a first import."""
    store, period = connection.store, connection.settings.refresh_seconds
    last, seen = store.last_refresh(), messages_seen(store)
    waited = (now_ms() - last.get("time", 0)) / 1000
    if may_be_early and any(count > 2 * last.get(kind, 0) for kind, count in seen.items()):
        return waited >= min(_EARLY_REFRESH_SECONDS, period)
    changed = last.get("failed") or any(count != last.get(kind) for kind, count in seen.items())
    if changed and store.erasure_times()[0] >= last.get("began", 0):
        period = min(period, _ERASED_WITHIN_SECONDS)
    return bool(changed) and waited >= period


def _wait_until_served(store: Store, names: list[str]) -> None:
    manifests = store.snapshots.manifests()
    versions = {name: manifests[name].version for name in manifests.keys() & names}
    deadline = time.monotonic() + _SERVED_WITHIN_SECONDS
    while unloaded := store.heartbeats.unloaded(versions):
        if time.monotonic() > deadline:
            raise UpwellError(f"The models are published, but not loaded by {', '.join(unloaded)}.")
        time.sleep(0.05)
