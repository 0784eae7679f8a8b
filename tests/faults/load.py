"""An app that publishes unkeyed events, and sends each until Kafka acknowledges it."""

import contextlib
import itertools
import time
from random import Random

import orjson
from kafka import KafkaProducer
from kafka.errors import KafkaError

from tests.faults.proxy import PATIENCE_SECONDS
from tests.harness import MINUTE, random_events
from upwell.base.running import every


def endless_events(seed):
    """Users and items come in cohorts, so that no row grows enough to be compacted."""
    for cohort in itertools.count():
        for event in random_events([seed, cohort], 60, users=10, items=40):
            ids = {name: f"{event[name]}-{cohort}" for name in ("user_id", "item_id")}
            yield event | ids | {"timestamp": event["timestamp"] + cohort * 5 * MINUTE}


class Load:
    def __init__(self, settings, seed):
        self.topic = f"{settings.namespace}.events"
        self.partitions = settings.kafka_partitions
        self.sent = []
        self._events, self._random = endless_events(seed), Random(seed)
        self._producer = KafkaProducer(
            bootstrap_servers=settings.kafka_bootstrap_servers,
            acks="all",
            enable_idempotence=False,  # so its own retries make copies too
            reconnect_backoff_max_ms=500,
            metadata_max_age_ms=500,
        )

    def flowing(self):
        return every(0.1, lambda: self.send(list(itertools.islice(self._events, 6))))

    def send(self, events, partitions=None):
        self.sent += events
        partitions = partitions or [self._random.randrange(self.partitions) for _ in events]
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(KafkaError, ValueError):  # the latter for a partition too new
                futures = [
                    self._producer.send(self.topic, orjson.dumps(event), partition=partition)
                    for event, partition in zip(events, partitions, strict=True)
                ]
                for future in futures:
                    future.get(timeout=10)
                return
            time.sleep(0.2)
        raise TimeoutError("Kafka did not take the load")

    def close(self):
        self._producer.close(timeout=5)
