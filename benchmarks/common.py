"""Servers, producers and statistics that the benchmarks share."""

import contextlib
import tempfile
import uuid
from itertools import islice
from pathlib import Path

import numpy as np
import psutil
from confluent_kafka import Producer

from tests.servers import KafkaBroker, RedisServer
from upwell.engine.delivery import Delivery
from upwell.settings import Settings


def spread(values):
    return {
        "median": float(np.median(values)),
        "low": float(min(values)),
        "high": float(max(values)),
    }


@contextlib.contextmanager
def running(server_type):
    """Redis keeps its append-only file, synced every second."""
    with tempfile.TemporaryDirectory() as folder, server_type(Path(folder)) as server:
        yield server


def redis_server():
    return running(RedisServer)


def kafka_broker():
    return running(KafkaBroker)


def settings_for(redis, kafka=None, namespace=None):
    return Settings(
        redis_url=redis.url,
        kafka_bootstrap_servers=[kafka.bootstrap] if kafka else [],
        namespace=namespace or f"bench-{uuid.uuid4().hex[:6]}",
    )


def app_producer(kafka, **options):
    """An app's producer: librdkafka, which takes little CPU from what is being measured."""
    return Producer({"bootstrap.servers": kafka.bootstrap, "enable.idempotence": True} | options)


def deliver(connection, kind, payloads):
    delivery, payloads = Delivery(connection, kind), iter(payloads)
    while batch := list(islice(payloads, 20_000)):
        delivery.send(batch)
    return delivery.wait()


def cpu_seconds(pid):
    times = psutil.Process(pid).cpu_times()
    return times.user + times.system


def megabytes(pid):
    return psutil.Process(pid).memory_info().rss / 1e6
