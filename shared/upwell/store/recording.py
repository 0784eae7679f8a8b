"""Counts in the process, and adds to Redis once a second."""

import contextlib
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from math import inf
from operator import itemgetter
from typing import Any

import numpy as np

from upwell.base.arrays import Array
from upwell.base.running import every
from upwell.errors import UnavailableError
from upwell.store.metrics import Metrics

# The upper bounds of the histograms' buckets. Counts in buckets add up over processes.
BOUNDS_MS = (0.25, 0.5, 1, 2, 3, 5, 7.5, 10, 15, 25, 50, 100, 250, 500, 1e3, 2500, 1e4, 6e4, inf)
_ITEM_ID = itemgetter("item_id")
_IMPERSONAL = ("trending", "blend:no-history")


def histogram(name: str, milliseconds: Array) -> dict[str, float]:
    counts = np.bincount(np.searchsorted(BOUNDS_MS, milliseconds)).tolist()
    buckets = {
        f"{name}:{bound:g}": count for bound, count in zip(BOUNDS_MS, counts, strict=False) if count
    }
    return buckets | {f"{name}_sum": float(milliseconds.sum())} if buckets else {}


@dataclass
class _Requests:
    by_route: Counter[tuple[str, int]] = field(default_factory=Counter)
    by_branch: Counter[tuple[str, str, bool]] = field(default_factory=Counter)
    seconds: list[float] = field(default_factory=list)
    listed: set[str] = field(default_factory=set)


class Recorder:
    """Any thread may note; one flushes. A flush is brief, since requests wait while it runs."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._requests, self._noting = _Requests(), threading.Lock()
        self._counts: deque[Mapping[str, float]] = deque()
        self._unsaved = Counter[str]()
        self.count = self._counts.append

    def request(self, route: str, status: int, seconds: float, listing: Any | None) -> None:
        with self._noting:
            noted = self._requests
            noted.by_route[route, status] += 1
            if listing:
                noted.by_branch[route, listing["strategy"], "degraded" in listing] += 1
                noted.seconds.append(seconds)
                noted.listed.update(map(_ITEM_ID, listing["items"]))

    @contextlib.contextmanager
    def flushing(self) -> Iterator[None]:
        try:
            with every(1.0, self.flush):
                yield
        finally:
            with contextlib.suppress(UnavailableError):
                self.flush()

    def flush(self) -> None:
        with self._noting:
            noted, self._requests, unsaved = self._requests, _Requests(), self._unsaved
        for _ in range(len(self._counts)):
            unsaved.update(self._counts.popleft())
        for (route, status), count in noted.by_route.items():
            unsaved[f"requests:{route}:{status}"] += count
        for (route, strategy, degraded), count in noted.by_branch.items():
            unsaved[f"lists:{strategy}"] += count
            if degraded:
                unsaved["degraded"] += count
            if route != "trending" and strategy in _IMPERSONAL:
                unsaved["fallbacks"] += count
        unsaved.update(histogram("latency_ms", np.array(noted.seconds) * 1000))
        self._metrics.add(unsaved, noted.listed)
        unsaved.clear()  # only now, so that an outage loses no count
