"""The standard stream against ten times its events, users and items, on Redis Streams."""

import time

import psutil

from benchmarks import load
from benchmarks.common import cpu_seconds, deliver, megabytes, redis_server, settings_for
from benchmarks.serving import list_paths
from benchmarks.stream import standard_stream
from tests.running import service, serving
from upwell.engine.connection import connect


def refresh(settings):
    began, peak = time.perf_counter(), 0
    with service(settings, "worker", "--once") as worker:
        while worker.poll() is None:
            peak = max(peak, psutil.Process(worker.pid).memory_info().rss)
            time.sleep(0.2)
    assert worker.returncode == 0
    return {"refresh_seconds": time.perf_counter() - began, "worker_peak_mb": peak / 1e6}


def at_size(times):
    stream = standard_stream(2_000_000 * times, 100_000 * times, 50_000 * times)
    with redis_server() as server, connect(settings := settings_for(server)) as connection:
        with service(settings, "consumer") as consumer:
            deliver(connection, "events", stream.payloads())
            figures = {
                "consumer_us_an_event": cpu_seconds(consumer.pid) / len(stream.users) * 1e6,
                "redis_us_an_event": cpu_seconds(server.pid) / len(stream.users) * 1e6,
                "redis_mb": connection.store.memory()[0] / 1e6,
            }
        figures |= refresh(settings)
        with serving(settings) as api:
            port, paths = api.base_url.port, list_paths(stream)["personal"]
            figures["personal_rate"] = load.flat_out(port, paths)
            return (
                figures
                | load.steady(port, paths, 1000)
                | {"serving_mb": megabytes(api.process.pid)}
            )


def measure():
    standard, tenfold = at_size(1), at_size(10)
    return {
        "standard": standard,
        "tenfold": tenfold,
        "ratio": {n: tenfold[n] / standard[n] for n in standard},
    }
