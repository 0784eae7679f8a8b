"""Counts in the process, and adds to Redis once a second. Noting a request is one append."""

import contextlib
import time
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from upwell.arrays import Array
from upwell.errors import UnavailableError
from upwell.running import every
from upwell.store.metrics import Metrics

# The upper bounds of the histograms' buckets. Counts in buckets add up over processes.
BOUNDS_MS = (
    0.25,
    0.5,
    1,
    2,
    3,
    5,
    7.5,
    10,
    15,
    25,
    50,
    100,
    250,
    500,
    1000,
    2500,
    10_000,
    60_000,
    np.inf,
)


_IMPERSONAL = ("trending", "blend:no-history")


def histogram(name: str, milliseconds: Array) -> dict[str, float]:
    counts = np.bincount(np.searchsorted(BOUNDS_MS, milliseconds)).tolist()
    buckets = {
        f"{name}:{bound:g}": count for bound, count in zip(BOUNDS_MS, counts, strict=False) if count
    }
    return buckets | {f"{name}_sum": float(milliseconds.sum())} if buckets else {}


class Recorder:
    """Any thread may note; one flushes."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._requests: deque[tuple[str, int, float, Any]] = deque()
        self._counts: deque[Mapping[str, float]] = deque()
        self._unsaved = Counter[str]()
        self.request = self._requests.append  # (route, status, seconds, the reply if it is a list)
        self.count = self._counts.append

    @contextlib.contextmanager
    def flushing(self) -> Iterator[None]:
        try:
            with every(1.0, self.flush):
                yield
        finally:
            with contextlib.suppress(UnavailableError):
                self.flush()

    def flush(self) -> None:
        unsaved = self._unsaved
        requests = [self._requests.popleft() for _ in range(len(self._requests))]
        for _ in range(len(self._counts)):
            unsaved.update(self._counts.popleft())
        for (route, status), count in Counter(request[:2] for request in requests).items():
            unsaved[f"requests:{route}:{status}"] += count
        lists = [request for request in requests if request[3]]
        unsaved.update(histogram("latency_ms", np.array([request[2] for request in lists]) * 1000))
        replies = [request[3] for request in lists]
        unsaved.update(f"lists:{reply['strategy']}" for reply in replies)
        unsaved.update("degraded" for reply in replies if "degraded" in reply)
        # A list that was asked for someone or something, and had only the crowd to go on.
        unsaved.update(
            "fallbacks"
            for route, _, _, reply in lists
            if route != "trending" and reply["strategy"] in _IMPERSONAL
        )
        listed = {item["item_id"] for reply in replies for item in reply["items"]}
        self._metrics.add(int(time.time() // 60), unsaved, listed)
        unsaved.clear()  # only now, so that an outage loses no count
