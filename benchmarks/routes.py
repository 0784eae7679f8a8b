"""What the routes other than lists cost through HTTP, and how far each holds up a list.

One client calls one route, again and again; `ms` is the median. It then does so while another
client asks for plain lists; `list_ms` is their 95th percentile. A first visit or an erasure happens
only once, with the lists beside it, and `list_ms` is then the slowest of them.

The large store has an item in half of its events, a user who was sent 100,000 more, and a basket of
500 lines, besides dead letters, experiments and two days of metrics. The bus is Redis Streams.
"""

import contextlib
import http.client
import itertools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import orjson

from benchmarks.common import deliver
from benchmarks.serving import stocked
from benchmarks.stream import START_MS, standard_stream
from tests.running import service, serving
from upwell.engine.connection import connect
from upwell.feedback.experiments import arm_of, unit_of
from upwell.store.metrics import KEPT_MINUTES, last_minutes
from upwell.store.recording import BOUNDS_MS, histogram


class Size(NamedTuple):
    events: int
    users: int
    items: int
    heavy: int  # the events of the user `heavy`, and as many dead letters and users in a variant
    hot_share: float  # of the events, on the item i0
    basket: int  # the lines that the user `buyer` bought at once
    minutes: int


SIZES = {
    "small": Size(10_000, 1000, 1000, 20, 0.01, 5, 15),
    "large": Size(400_000, 20_000, 100_000, 100_000, 0.5, 500, KEPT_MINUTES),
}
VARIANTS = {"control": {}, "varied": {"diversity": 0.5}}
SETTINGS = {
    "learn_switch": False,
    "strategies": "bias",
    "mappings": {"web": {"preset": "segment"}},
    "scenarios": {"home": {}},
    "experiments": {"variety": {"scenario": "home", "variants": VARIANTS}},
    "wait_seconds": 60,
}
CALLS, SECONDS = 50, 0.4  # a pass ends at whichever comes first, but not before three calls


def acts(user, items, kind="view", **more):
    return [{"user_id": user, "item_id": f"i{item}", "type": kind} | more for item in items]


def crowd(n, count):
    return [acts(f"u{(n + at) % 1000}", [(n + 7 * at) % 997])[0] for at in range(count)]


def products(n, count):
    return [
        {"item_id": f"i{1 + at % 999}", "title": f"w{n} w{at}", "attributes": {"price": n + at}}
        for at in range(n, n + count)
    ]


def tracks(n, count):
    call = {"type": "track", "event": "Product Viewed", "properties": {"product_id": "i1"}}
    return {"batch": [call | {"userId": f"u{at}", "messageId": f"m{n}"} for at in range(count)]}


# A request line, and what makes the body of the nth call. No two calls have the same n.
WRITES = {
    "event": ("POST /v1/events", lambda n: crowd(n, 1)),
    "1,000 events": ("POST /v1/events", lambda n: crowd(n, 1000)),
    "event on the hot item": ("POST /v1/events", lambda n: acts(f"u{n}", [0])),
    "event of the heavy user": ("POST /v1/events", lambda n: acts("heavy", [n % 1000])),
    "basket of 500": ("POST /v1/events", lambda n: acts(f"b{n}", range(500), "buy")),
    "item": ("POST /v1/items", lambda n: products(n, 1)),
    "1,000 items": ("POST /v1/items", lambda n: products(n, 1000)),
    "user": ("POST /v1/users", lambda n: {"user_id": f"u{n}", "attributes": {"age": n}}),
    "merge": ("POST /v1/users/u{n}/merge", lambda n: {"from": f"v{n}"}),
    "merge into the heavy user": ("POST /v1/users/heavy/merge", lambda n: {"from": f"v{n}"}),
    "delete item": ("DELETE /v1/items/i{n}", None),
    "erase user": ("DELETE /v1/users/v{n}", None),
}
RATED = [f"i{item}" for item in range(100)]
PLAIN = "GET /v1/users/u7/recommendations"
CASES = {
    "plain list": (PLAIN, None),
    "health": ("GET /healthz", None),
    "readiness": ("GET /readyz", None),
    "read item": ("GET /v1/items/i0", None),
    "read user": ("GET /v1/users/buyer", None),
    "read the heavy user": ("GET /v1/users/heavy", None),
    "export the basket": ("GET /v1/users/buyer/export", None),
    "export the heavy user": ("GET /v1/users/heavy/export", None),
    "list of the heavy user": ("GET /v1/users/heavy/recommendations", None),
    "list after the basket": ("GET /v1/users/buyer/recommendations", None),
    "list beside the hot item": ("GET /v1/items/i0/similar", None),
    "list in an experiment": ("GET /v1/users/u{n}/recommendations?scenario=home", None),
    "100 ratings of the heavy user": (
        "POST /v1/ratings",
        lambda n: {"user_id": "heavy", "items": RATED, "strategy": "bias"},
    ),
    "interests of the heavy user": ("GET /v1/users/heavy/interests?field=brand", None),
    "strategies": ("GET /v1/strategies", None),
    "scenarios": ("GET /v1/scenarios", None),
    "experiments": ("GET /v1/experiments", None),
    "dead letters": ("GET /v1/dead-letters?n=50", None),
    "Prometheus": ("GET /metrics", None),
    "metrics of 15 minutes": ("GET /v1/metrics?minutes=15", None),
    "metrics of a day": ("GET /v1/metrics?minutes=1440", None),
    "dashboard": ("GET /dashboard", None),
    "dashboard's script": ("GET /pages/overview.js", None),
    "docs": ("GET /docs", None),
    "OpenAPI": ("GET /openapi.json", None),
    "webhook": ("POST /v1/webhooks/web", lambda n: tracks(n, 1)),
    "webhook of 100": ("POST /v1/webhooks/web", lambda n: tracks(n, 100)),
    **WRITES,
    **{f"{name}, waiting": (f"{line}?wait=true", body) for name, (line, body) in WRITES.items()},
}
FIRST = {"first visit to the docs": "GET /openapi.json"}
LAST = {
    "erase the heavy user, waiting": "DELETE /v1/users/heavy?wait=true",
    "delete the hot item, waiting": "DELETE /v1/items/i0?wait=true",
}


class Client(http.client.HTTPConnection):
    def __init__(self, port):
        super().__init__("127.0.0.1", port)
        self.numbers = itertools.count()

    def call(self, line, body=None):
        """Its time, in milliseconds."""
        n = next(self.numbers)
        method, path = line.format(n=n).split()
        content = body and orjson.dumps(body(n))
        began = time.perf_counter()
        self.request(method, path, content)
        with self.getresponse() as response:
            reply = response.read()
        took = (time.perf_counter() - began) * 1000
        assert response.status in ((200,) if "wait" in path else (200, 202)), reply
        return took

    def repeat(self, line, body):
        times, deadline = [], time.monotonic() + SECONDS
        while len(times) < 3 or (len(times) < CALLS and time.monotonic() < deadline):
            times.append(self.call(line, body))
        return times

    def lists_beside(self, work, *arguments):
        """What the work returns, and the times of the lists that were made meanwhile."""
        with ThreadPoolExecutor(1) as pool:
            working, times = pool.submit(work, *arguments), []
            while not (times and working.done()):
                times.append(self.call(PLAIN))
        return working.result(), times


def time_cases(port, settle):
    client, shopper, figures = Client(port), Client(port), {}

    def once(name, line):
        took, lists = shopper.lists_beside(client.call, line)
        figures[name] = {"ms": took, "list_ms": max(lists)}

    shopper.lists_beside(time.sleep, 1)
    for case in FIRST.items():
        once(*case)
    for name, case in CASES.items():
        took = np.median(client.repeat(*case))
        settle()
        _, lists = shopper.lists_beside(client.repeat, *case)
        settle()
        figures[name] = {"ms": float(took), "list_ms": float(np.percentile(lists, 95))}
    for case in LAST.items():
        once(*case)
    return figures


def fill(connection, size):
    """All but the stream and the catalogue."""
    store, random = connection.store, np.random.default_rng(0)
    heavy = [
        acts("heavy", [item], "view" if at % 10 else "rate", value=1 + at % 5)[0]
        | {"timestamp": START_MS + 10 * at}
        for at, item in enumerate(random.integers(size.items, size=size.heavy).tolist())
    ]
    basket = acts("buyer", range(size.basket), "buy", session_id="s", timestamp=START_MS)
    visits = [{"anonymous_id": f"v{n}", "item_id": "i1", "type": "view"} for n in range(6000)]
    refused = acts("u1", range(size.heavy), "stare")
    deliver(connection, "events", map(orjson.dumps, heavy + basket + visits + refused))

    units = [unit_of(f"u{n}") for n in range(size.heavy)]
    for variant in VARIANTS:
        store.experiments.expose((arm_of("variety", variant), unit) for unit in units)
    counts = {f"requests:route{n}:200": 1000 for n in range(30)}
    for name in ("latency_ms", "freshness_ms"):
        counts |= histogram(name, np.array(BOUNDS_MS[:12]))
    store.metrics.add(counts, ())
    total = store.server.key("metrics", "total")
    minutes = (store.server.key("metrics", f"minute:{m}") for m in last_minutes(size.minutes))
    store.server.run([("COPY", total, minute) for minute in minutes])


@contextlib.contextmanager
def store_of(size):
    stream = standard_stream(size.events, size.users, size.items)
    stream.items[np.random.default_rng(1).random(size.events) < size.hot_share] = 0
    with (
        stocked(stream, size.items, prepare=lambda own: fill(own, size), **SETTINGS) as settings,
        service(settings, "consumer"),
        connect(settings) as connection,
    ):
        yield connection


def measure(sizes=SIZES):
    figures = {}
    for name, size in sizes.items():
        with store_of(size) as connection, serving(connection.settings, **SETTINGS) as api:

            def settle(connection=connection):
                while any(connection.bus.backlog(connection.store.counts.all_applied()).values()):
                    time.sleep(0.01)

            figures[name] = time_cases(api.base_url.port, settle)
    return figures
