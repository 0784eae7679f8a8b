"""The namespace's totals and gauges, in Prometheus's text format."""

from collections.abc import Iterator, Mapping
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from upwell.store.recording import BOUNDS_MS

# By the first part of a field's name: what it measures, and the labels that its other parts are.
_COUNTERS = {
    "events": ("Events counted", "type"),
    "duplicates": ("Events that were already stored",),
    "too_old": ("Events from before their user's log was trimmed or erased",),
    "rejects": ("Messages sent to the dead letters", "reason"),
    "mapped": ("What the bridge and the webhooks made of their input", "mapping", "outcome"),
    "unmapped": ("Records whose event name a mapping leaves out", "mapping", "name"),
    "requests": ("HTTP requests", "route", "status"),
    "page_events": ("What became of events sent with a publishable key", "outcome"),
    "page_lists": ("Whether experiments and exploration counted a page's list", "outcome"),
    "lists": ("Lists served", "strategy"),
    "fallbacks": ("Lists for a user or an item that had only popularity to go on",),
    "degraded": ("Lists served without Redis",),
    "clicks": ("Positive events that carry a recommendation_id",),
}
_GAUGES = {
    "lag": ("Messages on the bus that are not yet applied", "kind"),
    "bus_up": ("Whether the bus answers",),
    "items": ("Items ever named",),
    "coverage": ("The share of items listed in the last hour",),
    "processes": ("Processes with a recent heartbeat", "service"),
    "memory_bytes": ("Resident memory, summed over processes", "service"),
    "redis_max_bytes": ("Redis's maxmemory; 0 if there is none",),
    "flagged_users": ("Accounts left out for acting in lockstep",),
    "refresh_failures": ("Models that failed in the last refresh",),
    "model_age_seconds": ("Time since a model was published", "model"),
    "ndcg": ("NDCG@10 on held-back traffic at the last refresh", "strategy"),
}
_HISTOGRAMS = {
    "latency": "Time to answer a list request",
    "freshness": "Time from the bus to every list",
}


class _Snapshot(Collector):
    def __init__(
        self, totals: Mapping[str, float], gauges: Mapping[str, float], redis_up: bool
    ) -> None:
        self._totals, self._gauges, self._redis_up = totals, gauges, redis_up

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily("upwell_redis_up", "Whether Redis answers", self._redis_up)
        if not self._redis_up:
            return
        # A counter that has no labels is there from the start, so that its first rise shows.
        zeros = {name: 0.0 for name, (_, *labels) in _COUNTERS.items() if not labels}
        yield from _families(CounterMetricFamily, _COUNTERS, zeros | dict(self._totals))
        yield from _families(GaugeMetricFamily, _GAUGES, self._gauges)
        for name, meaning in _HISTOGRAMS.items():
            counts = accumulate(self._totals.get(f"{name}_ms:{bound:g}", 0) for bound in BOUNDS_MS)
            bounds = [floatToGoString(bound / 1000) for bound in BOUNDS_MS]  # type: ignore[no-untyped-call]
            buckets = list(zip(bounds, counts, strict=True))
            total = self._totals.get(f"{name}_ms_sum", 0) / 1000
            yield HistogramMetricFamily(f"upwell_{name}_seconds", meaning, buckets, total)


def _families(
    kind: type[CounterMetricFamily | GaugeMetricFamily],
    described: Mapping[str, tuple[str, ...]],
    values: Mapping[str, float],
) -> Iterator[Metric]:
    for name, (meaning, *labels) in described.items():
        family = kind(f"upwell_{name}", meaning, labels=labels)
        for field, value in values.items():
            first, *parts = field.split(":", len(labels))
            if first == name:
                family.add_metric(parts, value)
        yield family


def exposition(
    totals: Mapping[str, float], gauges: Mapping[str, float], *, redis_up: bool = True
) -> bytes:
    return generate_latest(_Snapshot(totals, gauges, redis_up))
