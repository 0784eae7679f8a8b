"""Writes straight to Upwell's topics."""

import contextlib
import threading
from collections.abc import Sequence
from typing import Any

from kafka import KafkaProducer, errors

from upwell.client.config import Config
from upwell.client.stamping import Sealed
from upwell.errors import UnavailableError, UpwellError
from upwell.schema.messages import Kind


class Topics:
    """Connects on first use. Every call blocks."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._lock = threading.Lock()
        self._producer: Any = None

    def publish(self, kind: Kind, batch: Sequence[Sealed]) -> None:
        topic, timeout = f"{self._config.namespace}.{kind}", self._config.timeout
        with self._lock:
            try:
                producer = self._producer = self._producer or self._connect()
                futures = [producer.send(topic, payload, key) for key, payload in batch]
                producer.flush(timeout)
                for future in futures:
                    future.get(timeout)
            except errors.KafkaError as error:
                self._disconnect()  # an idempotent producer can be left unusable by a failure
                failure = UnavailableError if error.retriable else UpwellError
                raise failure(f"Kafka topic {topic}: {error}") from error

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _connect(self) -> Any:
        timeout_ms = round(self._config.timeout * 1000)
        options = {
            "bootstrap_servers": self._config.kafka,
            "enable_idempotence": True,
            "compression_type": "lz4",
            "batch_size": 512 * 1024,
            "linger_ms": timeout_ms // 100,  # cut short by the flush that ends every publish
            "bootstrap_timeout_ms": timeout_ms,
            "max_block_ms": timeout_ms,
            "request_timeout_ms": timeout_ms // 2,
            "delivery_timeout_ms": timeout_ms,
            "metrics_enabled": False,
        }
        producer = KafkaProducer(**options | dict(self._config.kafka_options))
        # The services create the topics, with the retention that each needs. kafka-python 3.0.13
        # takes this as an argument, but never passes it on.
        producer._metadata.config["allow_auto_create_topics"] = False
        return producer

    def _disconnect(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            # Whatever it still holds has been reported as undelivered.
            with contextlib.suppress(errors.KafkaError):
                producer.close(timeout=1)
