"""Lists per second from one serving process, against the empty route; its latency and memory.

The store holds the standard stream, a catalogue of 100,000 items with text, and fitted models.
Requests cycle through 20,000 of the stream's users, drawn by event, so active users come oftener.
"""

import contextlib

import numpy as np

from benchmarks import load
from benchmarks.common import deliver, megabytes, redis_server, settings_for, spread
from benchmarks.stream import catalogue, standard_stream
from tests.harness import consuming
from tests.running import serving, upwell


@contextlib.contextmanager
def stocked(stream, items, prepare=None, **more):
    """Settings of a Redis that holds the stream, the catalogue and the models."""
    with redis_server() as server:
        settings = settings_for(server)
        with consuming(settings) as connection:
            deliver(connection, "items", catalogue(items))
            deliver(connection, "events", stream.payloads())
            if prepare:
                prepare(connection)
        refreshed = upwell(settings, "worker", "--once", **more)
        assert refreshed.returncode == 0, refreshed.stderr
        yield settings


def list_paths(stream):
    picks = np.random.default_rng(1).integers(len(stream.users), size=20_000)
    return {
        "personal": [f"/v1/users/u{user}/recommendations" for user in stream.users[picks]],
        "similar": [f"/v1/items/i{item}/similar" for item in stream.items[picks]],
        "trending": ["/v1/trending"],
    }


def race(settings, paths, repeats):
    with serving(settings):  # compiles the kernels, which takes memory of its own
        pass
    with serving(settings) as api, load.empty_route() as empty:
        port, runs = api.base_url.port, []
        for _ in range(repeats):
            run = {"empty_rate": load.flat_out(empty, ["/"])}
            for name, own in paths.items():
                run[f"{name}_rate"] = load.flat_out(port, own)
                run[f"{name}_ratio"] = run[f"{name}_rate"] / run["empty_rate"]
            run |= load.steady(port, paths["personal"], run["personal_rate"] / 2)
            runs.append(run | {"serving_mb": megabytes(api.process.pid)})
    return {name: spread([run[name] for run in runs]) for name in runs[0]}


def measure(repeats=3, **size):
    stream = standard_stream(**size)
    with stocked(stream, 2 * size.get("items", 50_000)) as settings:
        return race(settings, list_paths(stream), repeats)
