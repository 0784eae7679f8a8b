"""Delivers messages in batches, over HTTP or Kafka, and accounts for every one."""

import asyncio
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

from upwell.client.config import Config
from upwell.client.failures import RefusedError, Undelivered
from upwell.client.http import Http
from upwell.client.retrying import retried
from upwell.client.stamping import Sealed
from upwell.schema.messages import Kind
from upwell.schema.replies import Accepted

if TYPE_CHECKING:
    from upwell.client.kafka import Topics

_BATCH_BYTES = 900_000  # under the 1 MB that proxies commonly allow


class Sender:
    def __init__(self, config: Config, http: Http) -> None:
        self._config = config
        self._http = http
        self._topics: Topics | None = None
        if config.kafka:
            from upwell.client import kafka

            self._topics = kafka.Topics(config)

    async def send(
        self, kind: Kind, messages: Sequence[Sealed], *, wait: bool = False
    ) -> tuple[Accepted, list[Undelivered]]:
        """An invalid message fails alone. Any other failure fails all that remain."""
        total = Accepted(accepted=0, applied=wait)
        undelivered: list[Undelivered] = []
        try:
            for batch in self._batches(messages):
                if reply := await self._send_valid(kind, batch, undelivered, wait):
                    _add(total, reply)
        except Exception as error:
            settled = total["accepted"] + len(undelivered)
            # The failed batch has lost its invalid messages by now.
            remaining = [*batch, *messages[settled + len(batch) :]]
            undelivered += [message.failed(error) for message in remaining]
        return total, undelivered

    async def close(self) -> None:
        if self._topics:
            await asyncio.to_thread(self._topics.close)

    def _batches(self, messages: Sequence[Sealed]) -> Iterator[list[Sealed]]:
        batch: list[Sealed] = []
        size = 0
        for message in messages:
            size += len(message.payload) + 1
            if len(batch) == self._config.batch_size or size > _BATCH_BYTES:
                yield batch
                batch, size = [], len(message.payload) + 1
            batch.append(message)
        if batch:
            yield batch

    async def _send_valid(
        self, kind: Kind, batch: list[Sealed], invalid: list[Undelivered], wait: bool
    ) -> Accepted | None:
        """The server takes a batch whole or names one invalid message, which then leaves it."""
        while batch:
            try:
                return await self._send_whole(kind, batch, wait)
            except RefusedError as error:
                if error.index is None:
                    raise
                invalid.append(batch.pop(error.index).failed(error))
        return None

    async def _send_whole(self, kind: Kind, batch: list[Sealed], wait: bool) -> Accepted:
        if self._topics and not wait:
            attempt = partial(asyncio.to_thread, self._topics.publish, kind, batch)
            await retried(attempt, self._config.write_retries, self._config.backoff)
            return Accepted(accepted=len(batch), applied=False)
        body = b"[%b]" % b",".join(message.payload for message in batch)
        reply: Accepted = await self._http.write(f"/v1/{kind}", body, wait=wait)
        return reply


def _add(total: Accepted, reply: Accepted) -> None:
    total["accepted"] += reply["accepted"]
    total["applied"] &= reply["applied"]
    if not_stored := reply.get("not_stored"):
        total["not_stored"] = dict(Counter(total.get("not_stored")) + Counter(not_stored))
    if trimmed := reply.get("trimmed"):
        total["trimmed"] = total.get("trimmed", 0) + trimmed
    if ignored := reply.get("ignored_fields"):
        total["ignored_fields"] = sorted({*total.get("ignored_fields", ()), *ignored})
