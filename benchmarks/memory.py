"""Redis's memory against the formula in docs/guarantees.md, and a soak with ever-new visitors."""

import time

import numpy as np
import orjson

from benchmarks.common import deliver, redis_server, settings_for
from benchmarks.stream import catalogue, standard_stream
from tests.harness import consuming
from upwell.ingest.expiry import expire

SHAPES = {
    "standard": (2_000_000, 100_000, 50_000),
    "few heavy users": (1_000_000, 5_000, 5_000),
    "many light users": (1_000_000, 500_000, 200_000),
}


def formula(events, users, items, acted_on, declared_bytes):
    """`users` and `acted_on` count those with an event."""
    rows = min(events * 100, acted_on * 4500)
    return 25e6 + events * 88 + users * 200 + items * 550 + rows + declared_bytes * 1.5


def used(connection):
    return connection.store.memory()[0]


def against_the_formula(events, users, items):
    stream, documents = standard_stream(events, users, items), list(catalogue(items))
    with redis_server() as server, consuming(settings_for(server)) as connection:
        deliver(connection, "items", documents)
        deliver(connection, "events", stream.payloads())
        time.sleep(2)
        counts = (len(np.unique(stream.users)), items, len(np.unique(stream.items)))
        predicted = formula(events, *counts, sum(map(len, documents)))
        return {"mb": used(connection) / 1e6, "formula_mb": predicted / 1e6}


def soak(rounds=60, visitors=2000, new_items=100):
    """Each round lasts a second and brings only new visitors and new items; idle is 10 seconds."""
    random, megabytes = np.random.default_rng(0), {}
    with redis_server() as server:
        settings = settings_for(server).model_copy(update={"idle_days": 10 / 86_400})
        with consuming(settings) as connection:
            for number in range(1, rounds + 1):
                began, picks = time.monotonic(), random.integers(new_items, size=(visitors, 5))
                events = (
                    {
                        "anonymous_id": f"v{number}-{visitor}",
                        "item_id": f"i{number}-{item}",
                        "type": "view",
                    }
                    for visitor, own in enumerate(picks.tolist())
                    for item in own
                )
                deliver(connection, "events", map(orjson.dumps, events))
                expire(type(connection.store)(connection.store.server), settings)
                time.sleep(max(0, began + 1 - time.monotonic()))
                if number % (rounds // 6) == 0:
                    megabytes[f"mb after {number * visitors:,} visitors"] = used(connection) / 1e6
    return megabytes


def measure():
    return {name: against_the_formula(*shape) for name, shape in SHAPES.items()} | {
        "soak": soak(120)
    }
