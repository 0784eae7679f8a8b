"""Upwell against Gorse with the standard stream: lists, freshness, events over HTTP, and memory.

The sides take turns on the same cores, which the load shares. Every ratio is above 1 where Upwell
is ahead. Upwell has default settings and Redis Streams as its bus.

Gorse serves in its cheapest personal mode: neighbours by common users with no ranker,
`context_size` 1, `cache_size` 20, and popularity as the fallback. No cycle runs while it is timed,
except the one that `freshness` starts. Give it `n_jobs` for every core, send its log to /dev/null,
and keep both stores in PostgreSQL (on a Unix socket, with `synchronous_commit` off, as Redis syncs
once a second). SQLite serves lists about as fast, but takes single events at half the rate.

Gorse answers a write once it is stored and Upwell once it is on the bus, so Upwell's rate is also
given until the last event is applied. Memory is that of Gorse and its stores, and of Redis, the
consumer, the worker and serving: steady after serving lists, and at the peak of a refresh with one
serving process. It leaves out the kernel's cache of files, where most of PostgreSQL's data is.
"""

import time

from benchmarks.common import deliver, redis_server, settings_for, spread
from benchmarks.gorse import events, freshness, lists
from benchmarks.gorse.client import connected
from benchmarks.gorse.memory import gorse_pids, pss_megabytes, sampled
from benchmarks.gorse.sides import gorse_side, upwell_side
from benchmarks.gorse.stock import label, stock
from benchmarks.stream import standard_stream
from tests.harness import eventually
from tests.running import service, serving
from upwell.engine.connection import connect


def rates(ours, theirs):
    return _compared(ours, theirs, [a / b for a, b in zip(ours, theirs, strict=True)])


def costs(ours, theirs):
    return _compared(ours, theirs, [b / a for a, b in zip(ours, theirs, strict=True)])


def _compared(ours, theirs, ratios):
    return {"Upwell": spread(ours), "Gorse": spread(theirs), "ratio": spread(ratios)}


def race_lists(sides, pids, stream, repeats, seconds):
    """Latency is at half of the slower side's first rate of personal lists."""
    figures = {"Upwell's lists": lists.soundness(sides[0], stream)}
    figures["Gorse's lists"], runs = lists.soundness(sides[1], stream), ([], [])
    for side in sides:
        lists.rates(side, stream, 1)  # warms the caches
    for _ in range(repeats):
        for side, own in zip(sides, runs, strict=True):
            own.append(lists.rates(side, stream, seconds))
        figures["equal load"] = load = min(own[0]["personal a second"] for own in runs) / 2
        for side, own, processes in zip(sides, runs, pids, strict=True):
            own[-1] |= lists.latency(side, stream, load, seconds)
            own[-1]["steady_mb"] = pss_megabytes(processes)
    for name in runs[0][0]:
        compare = rates if name.endswith("a second") else costs
        figures[name] = compare(*([run[name] for run in own] for own in runs))
    return figures


def race_events(sides, store, stream, repeats):
    figures = {}
    for batch in events.OUT_OF_REACH:
        taken, applied, stored = [], [], []
        for repeat in range(repeats):
            stream = events.following(stream, batch, seed=batch + repeat)
            stored.append(events.post_flat_out(sides[1], stream, batch)[0])
            before = store.counts.tally()["events"]
            rate, count = events.post_flat_out(sides[0], stream, batch)
            ended = time.perf_counter()
            eventually(lambda wanted=before + count: store.counts.tally()["events"] >= wanted)
            taken.append(rate)
            applied.append(count / (count / rate + time.perf_counter() - ended))
        figures[f"events a second, {batch} a request"] = {
            "taken": rates(taken, stored),
            "applied": rates(applied, stored),
        }
    return figures


def measure(repeats=3, seconds=4, **size):
    stream, figures = standard_stream(**size), {}
    with connected() as gorse, redis_server() as redis:
        theirs, their_pids, settings = (
            gorse_side(gorse),
            gorse_pids(gorse.port),
            settings_for(redis),
        )
        stock(gorse, stream)
        with connect(settings) as connection, service(settings, "consumer") as consumer:
            deliver(connection, "events", stream.payloads())
            store, our_pids = connection.store, [redis.pid, consumer.pid]
            with service(settings, "worker") as worker:
                our_pids.append(worker.pid)
                with serving(settings) as api, sampled([*our_pids, api.process.pid]) as our_memory:
                    eventually(lambda: store.last_refresh().get("failed") == 0, 900)
                for processes in (1, 2):
                    with serving(settings, processes=processes) as api:
                        pids = [*our_pids, api.process.pid], their_pids
                        figures[f"lists, --processes {processes}"] = race_lists(
                            (upwell_side(api), theirs), pids, stream, repeats, seconds
                        )
            label(gorse, "changed")
            with serving(settings) as api:
                ours, now = upwell_side(api), int(stream.times[-1])
                waits = list(freshness.upwell_seconds(ours, now))
                with sampled(their_pids) as their_memory:
                    their_wait = freshness.gorse_seconds(gorse, theirs, now)
                figures["seconds to another's list"] = costs(waits, [their_wait] * len(waits))
                figures["peak_mb"] = costs([max(our_memory)], [max(their_memory)])
                return figures | race_events((ours, theirs), store, stream, repeats)
