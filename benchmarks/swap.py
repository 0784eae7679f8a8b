"""Latency at 1,000 personal lists a second, with and without every model being replaced.

The store is that of `serving`. Another process publishes all models anew every two seconds, without
fitting them: the fitting would only take one of the two cores. So much writing makes Redis rewrite
its append-only file now and then, and the runs in which it does are given apart.
"""

import multiprocessing
from collections import defaultdict

import redis

from benchmarks import load
from benchmarks.common import spread
from benchmarks.serving import list_paths, stocked
from benchmarks.stream import standard_stream
from tests.running import serving
from upwell.engine.connection import connect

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
                snapshots.save(*model, lease, gently=True)
            if stop.wait(SWAP_SECONDS):
                return


def rewrites(settings):
    """Rewrites of the append-only file: begun so far, and finished."""
    with redis.Redis.from_url(settings.redis_url.get_secret_value()) as client:
        about = client.info("persistence")
    return about["aof_rewrites"], about["aof_rewrites"] - about["aof_rewrite_in_progress"]


def race(settings, paths, repeats):
    forking, runs = multiprocessing.get_context("fork"), defaultdict(list)
    with serving(settings) as api:

        def note(name):
            _, finished = rewrites(settings)
            p99 = load.steady(api.base_url.port, paths, RATE, seconds=6)["p99_ms"]
            runs[name + ", Redis rewriting" * (rewrites(settings)[0] > finished)].append(p99)

        for _ in range(repeats):
            note("calm")
            stop = forking.Event()
            (publisher := forking.Process(target=republish, args=(settings, stop))).start()
            try:
                note("swapping")
            finally:
                stop.set()
                publisher.join()
            assert publisher.exitcode == 0
    return {name: {"runs": len(own), "p99_ms": spread(own)} for name, own in runs.items()}


def measure(repeats=6):
    with stocked(stream := standard_stream(), 100_000) as settings:
        return race(settings, list_paths(stream)["personal"], repeats)
