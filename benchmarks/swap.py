"""Latency at 1,000 personal lists a second, with and without every model being replaced.

The store is that of `serving`. Another process publishes all models anew every two seconds, without
fitting them: the fitting would only take one of the two cores.
"""

import multiprocessing

from benchmarks import load
from benchmarks.common import spread
from benchmarks.serving import list_paths, stocked
from benchmarks.stream import standard_stream
from tests.running import serving
from upwell.connection import connect

RATE, SWAP_SECONDS = 1000, 2


def republish(settings, stop):
    with connect(settings) as connection, connection.store.lease("worker", 60).awaited() as lease:
        snapshots = connection.store.snapshots
        models = [
            (name, snapshots.load(old), old.items_mark.encode(), old.facts)
            for name, old in snapshots.manifests().items()
            if name != "popularity"
        ]
        while True:
            for model in models:
                snapshots.save(*model, lease)
            if stop.wait(SWAP_SECONDS):
                return


def race(settings, paths, repeats):
    forking, runs = multiprocessing.get_context("fork"), []
    with serving(settings) as api:
        for _ in range(repeats):
            calm, stop = load.steady(api.base_url.port, paths, RATE), forking.Event()
            (publisher := forking.Process(target=republish, args=(settings, stop))).start()
            try:
                swapping = load.steady(api.base_url.port, paths, RATE)
            finally:
                stop.set()
                publisher.join()
            assert publisher.exitcode == 0
            runs.append({"calm_p99_ms": calm["p99_ms"], "swapping_p99_ms": swapping["p99_ms"]})
    return {name: spread([run[name] for run in runs]) for name in runs[0]}


def measure(repeats=3):
    with stocked(stream := standard_stream(), 100_000) as settings:
        return race(settings, list_paths(stream)["personal"], repeats)
