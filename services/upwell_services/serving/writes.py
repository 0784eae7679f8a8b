"""The writing half of a serving process: validate, publish, and wait if asked."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json, to_json

from upwell.bus.base import MessagesTooLargeError, Offsets
from upwell.engine.connection import Connection
from upwell.errors import (
    ForbiddenError,
    InvalidInputError,
    UnavailableError,
    UpwellError,
)
from upwell.ingest.merging import merge_obstacle
from upwell.schema.messages import (
    ID_FIELDS,
    KINDS,
    MAX_MESSAGE_BYTES,
    SHAPES,
    Kind,
    Message,
    MessageParser,
    owner_of,
)
from upwell.schema.receipts import Receipt, key_of, new_receipt
from upwell.schema.replies import Accepted
from upwell.store.recording import Recorder
from upwell_services.serving.batcher import Batcher
from upwell_services.serving.page_limits import PageLimits

MAX_BATCH_LENGTH = 10_000
_INLINE_BYTES = 64 * 1024  # a larger body is validated off the event loop
_UNSTORED = ("too_old", "deleted", "rejected")

Keyed = list[tuple[bytes, bytes]]


class _Batch(NamedTuple):
    messages: list[Message]
    keyed: Keyed  # the same, as they go on the bus
    ignored_fields: set[str]


class _Awaited(NamedTuple):
    offsets: Offsets
    receipt: str


class Writes:
    def __init__(self, connection: Connection, recorder: Recorder) -> None:
        self._connection = connection
        self._page_limits = PageLimits(connection, recorder)
        self._parsers = {kind: MessageParser(kind, connection.settings) for kind in KINDS}
        self._publisher: Batcher[tuple[Kind, Keyed], Offsets] = Batcher(self._publish)
        self._checker: Batcher[_Awaited, Receipt | None] = Batcher(self._receipts)

    async def accept(self, kind: Kind, body: bytes, *, wait: bool, page_client: str) -> Accepted:
        """Publish a body if all of it is valid. Only a publishable key has a `page_client`."""
        if len(body) <= _INLINE_BYTES:
            batch = self._validated(kind, body)
        else:
            batch = await asyncio.to_thread(self._validated, kind, body)
        if page_client:
            batch = await asyncio.to_thread(self._from_page, batch, page_client, len(body))
        if kind == "users" and any(message.get("merge_from") for message in batch.messages):
            await asyncio.to_thread(self._check_merges, batch.messages)
        accepted = Accepted(accepted=len(batch.keyed), applied=wait)
        if batch.keyed and wait:
            receipt = new_receipt()
            keyed = [(key_of(receipt), payload) for _, payload in batch.keyed]
            offsets = await self._publisher.submit((kind, keyed))
            _add_outcomes(accepted, await self._applied_in_time(_Awaited(offsets, receipt)))
        elif batch.keyed:
            await self._publisher.submit((kind, batch.keyed))
        if batch.ignored_fields:
            accepted["ignored_fields"] = sorted(batch.ignored_fields)[:20]
        return accepted

    def close(self) -> None:
        self._publisher.close()
        self._checker.close()

    def _validated(self, kind: Kind, body: bytes) -> _Batch:
        try:
            parsed = from_json(body)
        except ValueError as error:
            raise InvalidInputError("", f"Invalid JSON: {error}") from None
        elements = parsed if isinstance(parsed, list) else [parsed]
        if len(elements) > MAX_BATCH_LENGTH:
            raise InvalidInputError("", f"a batch may hold {MAX_BATCH_LENGTH:,} messages at most")
        messages, keyed, parse = [], [], self._parsers[kind].parse
        for index, element in enumerate(elements):
            payload = to_json(element)
            try:
                message = parse(payload)
            except InvalidInputError as error:
                raise InvalidInputError(error.field, error.problem, index) from None
            key = owner_of(message) if kind == "events" else message[ID_FIELDS[kind]]
            messages.append(message)
            keyed.append((key.encode(), payload))
        return _Batch(messages, keyed, set().union(*elements) - SHAPES[kind].__annotations__.keys())

    def _check_merges(self, users: list[Message]) -> None:
        store = self._connection.store
        for index, user in enumerate(users):
            visitor = user.get("merge_from")
            if visitor and (obstacle := merge_obstacle(store, visitor, user["user_id"])):
                raise InvalidInputError("merge_from", obstacle, index)

    def _from_page(self, batch: _Batch, client: str, body_bytes: int) -> _Batch:
        """The same events, each marked with how far it is trusted."""
        if any(event.get("user_id") for event in batch.messages):
            raise ForbiddenError(
                "A publishable key sends only visitors' events, under anonymous_id."
            )
        trusts = self._page_limits.trust(client, batch.messages, body_bytes)
        keyed = [
            (key, to_json(from_json(payload) | {"page_trust": trust}))
            for (key, payload), trust in zip(batch.keyed, trusts, strict=True)
        ]
        for index, (_, payload) in enumerate(keyed):
            if len(payload) > MAX_MESSAGE_BYTES:
                raise InvalidInputError("", "the message leaves no room for page_trust", index)
        return batch._replace(keyed=keyed)

    def _publish(self, jobs: list[tuple[Kind, Keyed]]) -> Sequence[Offsets | Exception]:
        results: dict[Kind, Offsets | Exception] = {}
        for kind in {kind for kind, _ in jobs}:
            messages = [message for own, keyed in jobs if own == kind for message in keyed]
            try:
                results[kind] = self._connection.bus.publish(kind, messages)
            except UpwellError as error:
                results[kind] = error
        return [_own_result(keyed, results[kind]) for kind, keyed in jobs]

    async def _applied_in_time(self, write: _Awaited) -> Receipt | None:
        started = time.monotonic()
        while (waited := time.monotonic() - started) < self._connection.settings.wait_seconds:
            await asyncio.sleep(min(0.05, max(0.001, waited / 10)))
            with contextlib.suppress(UnavailableError):  # it is on the bus
                if receipt := await self._checker.submit(write):
                    return receipt
        return None

    def _receipts(self, writes: list[_Awaited]) -> list[Receipt | None]:
        """None for a write that is not applied yet."""
        counts = self._connection.store.counts
        sources = list({source for write in writes for source in write.offsets})
        applied = dict(zip(sources, counts.applied(sources), strict=True))
        done = [
            receipt
            for offsets, receipt in writes
            if all(applied[source] >= end for source, end in offsets.items())
        ]
        tallies = dict(zip(done, counts.take_tallies(done), strict=True))
        return [Receipt(**tallies[own]) if own in tallies else None for _, own in writes]


def _own_result(keyed: Keyed, shared: Offsets | Exception) -> Offsets | Exception:
    """A message too large for the bus fails its own request, and not those published with it."""
    if isinstance(shared, MessagesTooLargeError) and shared.refused.isdisjoint(keyed):
        return shared.offsets
    return shared


def _add_outcomes(accepted: Accepted, receipt: Receipt | None) -> None:
    """A duplicate is stored already, and so goes unmentioned."""
    if receipt is None:
        accepted["applied"] = False
        return
    if not_stored := {name: getattr(receipt, name) for name in _UNSTORED if getattr(receipt, name)}:
        accepted["not_stored"] = not_stored
    if receipt.trimmed:
        accepted["trimmed"] = receipt.trimmed
