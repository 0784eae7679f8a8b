"""What is true of a namespace now. Serving and the worker both measure it, so lag stays true when
every consumer is dead.
"""

import contextlib

from upwell.algorithms.registry import SWITCH
from upwell.engine.connection import Connection
from upwell.errors import UnavailableError
from upwell.ranking.switch import Switch
from upwell.schema.messages import KINDS, now_ms
from upwell.store.metrics import last_minutes

SERVICES = ("consumer", "worker", "serving")
PERIOD_SECONDS = 5.0
COVERAGE_MINUTES = 60


def publish_gauges(connection: Connection) -> None:
    """Only one process measures in each period."""
    if connection.store.lease("gauges", PERIOD_SECONDS - 0.5).take():
        connection.store.metrics.set_gauges(measured(connection))


def measured(connection: Connection) -> dict[str, float]:
    store = connection.store
    gauges: dict[str, float] = {"bus_up": 0, "items": store.items.stored_count()}
    with contextlib.suppress(UnavailableError):
        backlog = connection.bus.backlog(store.counts.all_applied())
        gauges |= {f"lag:{k}": sum(n for s, n in backlog.items() if s.startswith(k)) for k in KINDS}
        gauges["bus_up"] = 1
    listed = store.metrics.distinct_listed(last_minutes(COVERAGE_MINUTES))
    gauges["coverage"] = min(1, listed / max(gauges["items"], 1))
    for service in SERVICES:
        alive = store.heartbeats.alive(service)
        gauges[f"processes:{service}"] = len(alive)
        gauges[f"memory_bytes:{service}"] = sum(process["memory_bytes"] for process in alive)
    gauges["memory_bytes:redis"], gauges["redis_max_bytes"] = store.memory()
    gauges["flagged_users"] = len(store.flagged())
    gauges["refresh_failures"] = store.last_refresh().get("failures", 0)
    for name, manifest in store.snapshots.manifests().items():
        if "catalogue" in manifest.facts:
            gauges[f"model_age_seconds:{name}"] = (now_ms() - manifest.saved_at) / 1000
        if name == SWITCH:
            report = store.snapshots.load(manifest, without=manifest.shapes.keys() - {"report"})
            scores = Switch(report).report.get("ndcg", {})
            gauges |= {f"ndcg:{strategy}": score for strategy, score in scores.items()}
    return gauges
