"""Publishes many messages in order, and finds out what became of them."""

import logging
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from upwell.bus.base import Offsets
from upwell.schema.messages import Kind
from upwell.schema.receipts import Receipt, key_of, new_receipt

if TYPE_CHECKING:
    from upwell.engine.connection import Connection

log = logging.getLogger(__name__)

_MESSAGES_A_CALL = 20_000
_BYTES_A_CALL = 4 << 20  # items with embeddings are a hundred times the size of events
_CALLS_IN_FLIGHT = 10
_POLL_SECONDS = 0.02
_PATIENCE_SECONDS = 15


class Delivery:
    """Its messages share one key, so they stay in order and the consumer can tally them."""

    def __init__(
        self, connection: "Connection", kind: Kind, while_waiting: Callable[[], None] = lambda: None
    ) -> None:
        self._connection = connection
        self._kind = kind
        self._while_waiting = while_waiting
        self._receipt = new_receipt(from_file=True)
        self._offsets: Offsets = {}
        self._sent = 0

    def send(self, payloads: list[bytes]) -> None:
        if not payloads:
            return
        key = key_of(self._receipt)
        usual_size = sum(map(len, payloads)) // len(payloads) + 1
        step = min(_BYTES_A_CALL // usual_size + 1, _MESSAGES_A_CALL)
        for start in range(0, len(payloads), step):
            self._wait_for_backlog(step * _CALLS_IN_FLIGHT, None)
            keyed = [(key, payload) for payload in payloads[start : start + step]]
            self._offsets |= self._connection.bus.publish(self._kind, keyed)
            self._sent += len(keyed)

    def wait(self, on_progress: Callable[[int], object] | None = None) -> Receipt:
        """Block until everything sent is applied."""
        self._wait_for_backlog(0, on_progress)
        (tally,) = self._connection.store.counts.take_tallies([self._receipt])
        return Receipt(**tally)

    def _wait_for_backlog(self, limit: int, on_progress: Callable[[int], object] | None) -> None:
        check_at = time.monotonic() + _PATIENCE_SECONDS
        while True:
            backlog = self._connection.backlog(self._offsets)
            if on_progress:
                on_progress(max(0, self._sent - backlog))
            if backlog <= limit:
                return
            self._while_waiting()
            if time.monotonic() > check_at:
                check_at += 4 * _PATIENCE_SECONDS
                if not self._connection.store.heartbeats.alive("consumer"):
                    log.warning("Waiting for a consumer. Start `upwell consumer` or `upwell up`.")
            time.sleep(_POLL_SECONDS)
