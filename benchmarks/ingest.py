"""The standard stream from Kafka to applied in Redis, against the textbook counter.

The stream is on the topic, keyed by user, before one consumer starts; the time runs from the
consumer's heartbeat to the last applied offset. The textbook counter would need minutes for the
stream, so it is timed on ten slices spread evenly through it, each with the histories that its
users had by then. Its sorted sets stay smaller that way, which favours it.
"""

import time
from collections import defaultdict

import redis

from benchmarks.common import (
    app_producer,
    cpu_seconds,
    kafka_broker,
    redis_server,
    settings_for,
    spread,
)
from benchmarks.stream import standard_stream
from tests.harness import eventually
from tests.running import service
from upwell.engine.connection import connect

WINDOW, BATCH, SLICES, SLICE = 20, 1000, 10, 10_000


def textbook_batch(client, events):
    reading = client.pipeline(transaction=False)
    for user, item in events:
        reading.lrange(f"history:{user}", 0, WINDOW - 1)
        reading.lpush(f"history:{user}", item)
    histories = reading.execute()[::2]
    writing = client.pipeline(transaction=False)
    for (_, item), history in zip(events, histories, strict=True):
        writing.zincrby("popular", 1, item)
        for other in history:
            writing.zincrby(b"pairs:%d" % item, 1, other)
            writing.zincrby(b"pairs:" + other, 1, item)
    writing.execute()


def textbook_rate(stream):
    events = list(zip(stream.users.tolist(), stream.items.tolist(), strict=True))
    histories, seconds, stride = defaultdict(list), 0.0, len(events) // SLICES
    with redis_server() as server, redis.Redis.from_url(server.url) as client:
        known = 0
        for start in range(stride // 2, len(events), stride):
            for user, item in events[known:start]:
                histories[user].append(item)
            known, timed = start, events[start : start + SLICE]
            loading = client.pipeline(transaction=False)
            for user in {user for user, _ in timed}:
                loading.delete(f"history:{user}")
                if histories[user]:
                    loading.lpush(f"history:{user}", *histories[user])
            loading.execute()
            began = time.perf_counter()
            for at in range(0, len(timed), BATCH):
                textbook_batch(client, timed[at : at + BATCH])
            seconds += time.perf_counter() - began
    return SLICES * SLICE / seconds


def fill_topic(settings, kafka, stream):
    with connect(settings) as connection:
        connection.bus.create_topics()
    producer = app_producer(kafka, **{"linger.ms": 50, "queue.buffering.max.messages": 0})
    for user, payload in zip(stream.users.tolist(), stream.payloads(), strict=True):
        producer.produce(f"{settings.namespace}.events", payload, b"u%d" % user)
    producer.flush()


def consume_all(settings, server, count):
    with connect(settings) as connection, service(settings, "consumer") as consumer:
        store = connection.store
        eventually(lambda: store.heartbeats.alive("consumer"))
        began, cpu = time.perf_counter(), cpu_seconds(consumer.pid)
        eventually(lambda: store.counts.tally().get("events") == count, 3600)
        return {
            "rate": count / (time.perf_counter() - began),
            "consumer_us": (cpu_seconds(consumer.pid) - cpu) / count * 1e6,
            "redis_us": cpu_seconds(server.pid) / count * 1e6,
            "redis_mb": redis.Redis.from_url(server.url).info()["used_memory"] / 1e6,
        }


def measure(repeats=3, **size):
    stream, runs = standard_stream(**size), []
    with kafka_broker() as kafka:
        with redis_server() as server:  # compiles the kernels
            fill_topic(settings := settings_for(server, kafka), kafka, standard_stream(20_000))
            consume_all(settings, server, 20_000)
            fill_topic(settings := settings_for(server, kafka), kafka, stream)
        for _ in range(repeats):
            with redis_server() as server:
                own = settings_for(server, kafka, settings.namespace)
                run = consume_all(own, server, len(stream.users))
            run["textbook_rate"] = textbook_rate(stream)
            runs.append(run | {"ratio": run["rate"] / run["textbook_rate"]})
    return {name: spread([run[name] for run in runs]) for name in runs[0]}
