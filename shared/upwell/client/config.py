"""The arguments that both clients take."""

import os
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import httpx

from upwell.client.failures import DeliveryError
from upwell.errors import InvalidInputError

MAX_BATCH_SIZE = 10_000  # what the server takes in one request


@dataclass(eq=False)
class Config:
    url: str | None = None
    _: KW_ONLY
    read_key: str | None = field(default=None, repr=False)
    write_key: str | None = field(default=None, repr=False)
    kafka: str | None = None  # bootstrap servers; writes then go straight to the topics
    kafka_options: Mapping[str, Any] = field(default_factory=dict, repr=False)
    namespace: str = field(default_factory=lambda: os.environ.get("UPWELL_NAMESPACE") or "upwell")
    batch_size: int = 500
    linger: float = 0.1  # seconds that a batch waits to fill
    buffer_size: int = 10_000
    timeout: float = 15  # seconds, for each attempt
    read_retries: int = 2
    write_retries: int = 8
    backoff: float = 0.2  # seconds before the first retry; it doubles
    on_error: Callable[[DeliveryError], object] | None = None
    transport: httpx.AsyncBaseTransport | None = None

    def __post_init__(self) -> None:
        if not self.url and not self.kafka:
            raise InvalidInputError("url", "give the API's URL, or kafka='HOST:PORT', or both")
        if self.url and not self.url.startswith(("http://", "https://")):
            raise InvalidInputError("url", "must start with http:// or https://")
        if not 1 <= self.batch_size <= MAX_BATCH_SIZE:
            raise InvalidInputError("batch_size", f"must be 1 to {MAX_BATCH_SIZE:,}")
        if self.buffer_size < 1:
            raise InvalidInputError("buffer_size", "must be at least 1")
