"""How work divides over partitions, consumers and Redis Cluster nodes, as CPU for each event.

With two cores, adding processes cannot add speed, so this shows whether it adds work, and how much
falls to the busiest process. The standard stream, keyed by user, is produced once the consumers
have joined. One idle serving process follows the popularity feed meanwhile.
"""

import contextlib
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import cpu_seconds, kafka_broker, redis_server, settings_for
from benchmarks.ingest import fill_topic
from benchmarks.stream import standard_stream
from tests.harness import eventually
from tests.running import service, serving
from tests.servers import redis_cluster
from upwell.engine.connection import connect

# Partitions, consumers and Redis nodes.
LAYOUTS = ((1, 1, 1), (16, 1, 1), (16, 2, 1), (16, 4, 1), (16, 8, 1), (16, 4, 4), (16, 4, 16))
JOINING_SECONDS = 4


@contextlib.contextmanager
def redis_nodes(count):
    if count == 1:
        with redis_server() as server:
            yield [server]
    else:
        with tempfile.TemporaryDirectory() as name, redis_cluster(Path(name), size=count) as nodes:
            yield nodes


def divided(kafka, stream, partitions, consumer_count, node_count):
    with contextlib.ExitStack() as stack:
        nodes, count = stack.enter_context(redis_nodes(node_count)), len(stream.users)
        settings = settings_for(nodes[0], kafka).model_copy(update={"kafka_partitions": partitions})
        store = stack.enter_context(connect(settings)).store
        processes = {
            "consumer": [
                stack.enter_context(service(settings, "consumer")) for _ in range(consumer_count)
            ],
            "redis": nodes,
            "serving": [stack.enter_context(serving(settings)).process],
        }

        def spent():
            return {
                name: np.array([cpu_seconds(each.pid) for each in own])
                for name, own in processes.items()
            }

        eventually(lambda: len(store.heartbeats.alive("consumer")) == consumer_count)
        time.sleep(JOINING_SECONDS)
        before = spent()
        fill_topic(settings, kafka, stream)
        eventually(lambda: store.counts.tally().get("events") == count, 3600)
        used = {name: (after - before[name]) / count * 1e6 for name, after in spent().items()}
    figures = {f"{name}_us": own.sum() for name, own in used.items()}
    return figures | {f"busiest_{name}_us": used[name].max() for name in ("consumer", "redis")}


def measure(layouts=LAYOUTS, **size):
    stream = standard_stream(**size)
    with kafka_broker() as kafka:
        divided(kafka, standard_stream(20_000), 1, 1, 1)  # compiles the kernels
        return {
            "{} partitions, {} consumers, {} nodes".format(*layout): divided(kafka, stream, *layout)
            for layout in layouts
        }
