"""Checks that each service runs and keeps up."""

import time
from collections.abc import Callable, Iterable, Iterator

from upwell.algorithms.registry import published
from upwell.bus.base import Offsets
from upwell.doctor.findings import Finding, fault, warning
from upwell.errors import UnavailableError
from upwell.schema.messages import now_ms
from upwell.settings import Settings
from upwell.store.watched import WatchedStore
from upwell.training.refresh import messages_seen

HIGH_LAG = 10_000
_LOOK_SECONDS = 0.25
_LONGEST_REFRESH_SECONDS = 3600
_LOADING_SECONDS = 120
_ABSENCES = {
    "consumer": ("consumer", "no event is applied"),
    "worker": ("worker", "the models are not refreshed"),
    "serving": ("serve", "the API does not answer"),
}


def lasting(look: Callable[[], Iterable[Finding]], seconds: float) -> list[Finding]:
    """What every look finds for this long: a service may be starting, or in mid-batch."""
    deadline = time.monotonic() + seconds
    codes: set[str] | None = None
    while True:
        is_last = time.monotonic() >= deadline
        try:
            findings = [finding for finding in look() if codes is None or finding.code in codes]
        except UnavailableError:  # as while Kafka elects a leader or a group's coordinator
            if time.monotonic() >= deadline:
                raise
        else:
            if is_last or not findings:
                return findings
            codes = {finding.code for finding in findings}
        time.sleep(_LOOK_SECONDS)


def check_services(store: WatchedStore) -> Iterator[Finding]:
    for service, (command, effect) in _ABSENCES.items():
        if not store.heartbeats.alive(service):
            yield fault(
                f"{service}-missing",
                f"No {service} process has a heartbeat, so {effect}.",
                f"Start `upwell {command}`, or read its log, and check that it has this Redis and"
                " namespace. A first start compiles for up to a minute.",
            )


class Progress:
    """Compares each look at the bus with the first."""

    def __init__(self, store: WatchedStore, backlog: Callable[[Offsets], Offsets]) -> None:
        self._store, self._backlog = store, backlog
        self._first: tuple[Offsets, set[str]] | None = None

    def check(self) -> Iterator[Finding]:
        applied = self._store.counts.all_applied()
        waiting = {source: count for source, count in self._backlog(applied).items() if count}
        before, waited = self._first = self._first or (applied, set(waiting))
        idle = {s for s in waited & waiting.keys() if applied.get(s) == before.get(s)}
        total = sum(waiting.values())
        if idle and self._store.heartbeats.alive("consumer"):
            # While other partitions move, these may only be waiting their turn.
            yield (fault if applied == before else warning)(
                "consumer-stuck",
                f"A consumer is alive, yet {sum(map(waiting.__getitem__, idle)):,} messages wait"
                f" on {', '.join(sorted(idle))}, and none of them is being applied.",
                "Read the consumer's log, check that it has this bus, and restart it.",
            )
        if total > HIGH_LAG:
            yield warning(
                "lag",
                f"{total:,} messages are not yet applied, so lists are behind.",
                "After an import or an outage, wait. Otherwise run more consumers, up to one for"
                " each Kafka partition.",
            )


def check_models(store: WatchedStore, settings: Settings) -> Iterator[Finding]:
    last, seen = store.last_refresh(), messages_seen(store)
    age = (now_ms() - last.get("time", 0)) / 1000
    if failures := last.get("failures"):
        yield fault(
            "refresh-failed",
            f"{failures} of the models failed in the last refresh; older versions are in service.",
            "Run `upwell worker --once`, which shows why.",
        )
    elif store.is_refreshing():
        if last.get("failed") and age > _LONGEST_REFRESH_SECONDS:
            yield warning(
                "worker-stuck",
                f"A refresh has been running for {age / 60:,.0f} min.",
                "Restart the worker. If that recurs, give it more CPU or lower training_events.",
            )
    elif last.get("failed"):
        yield warning(
            "refresh-interrupted",
            "The worker ended in the middle of its last refresh.",
            "If it ran out of memory, give it more or lower training_events.",
        )
    elif age > 2 * settings.refresh_seconds and any(n != last.get(k, 0) for k, n in seen.items()):
        since = f"for {age / 60:,.0f} min" if last else "at all"
        yield warning(
            "models-stale",
            f"The models have not been refreshed {since}, though there is new data.",
            "Start or restart `upwell worker`, and read its log.",
        )
    yield from _unserved(store, settings)


def _unserved(store: WatchedStore, settings: Settings) -> Iterator[Finding]:
    due = {
        name: manifest.version
        for name, manifest in store.snapshots.manifests().items()
        if name in published(settings) and now_ms() - manifest.saved_at > _LOADING_SECONDS * 1000
    }
    for process, models in store.heartbeats.unloaded(due).items():
        yield warning(
            "models-unserved",
            f"Serving process {process} has not loaded the latest {', '.join(models)}.",
            "Read its log, and check that it has the worker's settings and version.",
        )
