"""Traffic of awkward shapes: what an event costs, how soon one more is applied, and a list.

Each log has 200,000 events and goes through Redis Streams. `next_event_ms` is one more event of the
log's busiest user, posted with `wait`, and `list_ms` that user's list: medians of 100.
"""

import http.client

import numpy as np
import orjson

from benchmarks.common import cpu_seconds, deliver, redis_server, settings_for
from benchmarks.options import timed
from benchmarks.stream import TYPES, standard_stream
from tests.harness import eventually
from tests.running import service, serving, upwell
from upwell.engine.connection import connect

EVENTS, BASKET, REQUESTS = 200_000, 500, 100


def logs():
    usual, numbers = standard_stream(EVENTS, 10_000, 20_000, seed=7), np.arange(EVENTS)
    half, firsts = numbers % 2 == 0, numbers // BASKET * BASKET
    return {
        "usual": usual,
        "a user with 100,000 events": usual._replace(users=np.where(half, 0, usual.users)),
        "an item in half of all events": usual._replace(items=np.where(half, 0, usual.items)),
        "only 500-line baskets": usual._replace(
            users=usual.users[firsts],
            types=np.full(EVENTS, TYPES.index("buy")),
            times=usual.times[firsts],
        ),
    }


def requests_of(stream):
    user, item = (np.bincount(column).argmax() for column in stream[:2])
    views = [{"user_id": f"u{user}", "item_id": f"i{n}", "type": "view"} for n in range(REQUESTS)]
    return {
        "next_event_ms": [("POST", "/v1/events?wait=true", orjson.dumps(view)) for view in views],
        "list_ms": [("GET", f"/v1/users/u{user}/recommendations", None)] * REQUESTS,
        "similar_ms": [("GET", f"/v1/items/i{item}/similar", None)] * REQUESTS,
    }


def costs(stream):
    with (
        redis_server() as server,
        connect(settings := settings_for(server)) as connection,
        service(settings, "consumer") as consumer,
    ):
        eventually(lambda: connection.store.heartbeats.alive("consumer"))
        before = cpu_seconds(consumer.pid)
        deliver(connection, "events", stream.payloads())
        spent = cpu_seconds(consumer.pid) - before + cpu_seconds(server.pid)
        assert upwell(settings, "worker", "--once", learn_switch=False).returncode == 0
        with serving(settings) as api:
            client = http.client.HTTPConnection("127.0.0.1", api.base_url.port)
            figures = {name: timed(client, own) for name, own in requests_of(stream).items()}
    return {"us_an_event": spent / EVENTS * 1e6} | figures


def measure():
    return {name: costs(stream) for name, stream in logs().items()}
