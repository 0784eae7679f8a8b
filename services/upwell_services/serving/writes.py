"""The writing half of a serving process: validate, publish, and wait if asked."""

import asyncio
import contextlib
import time
from collections.abc import Sequence
from typing import NamedTuple

from pydantic_core import from_json, to_json

from upwell.bus.base import Offsets
from upwell.connection import Connection
from upwell.errors import (
    ForbiddenError,
    InvalidInputError,
    OverloadedError,
    UnavailableError,
    UpwellError,
)
from upwell.learning.live.accounts import merge_obstacle
from upwell.messages import ID_FIELDS, KINDS, SHAPES, Kind, Message, MessageParser, owner_of
from upwell.replies import Accepted
from upwell.store.logs import is_account
from upwell_services.serving.batcher import Batcher

MAX_BATCH_LENGTH = 10_000
_INLINE_BYTES = 64 * 1024  # a larger body is validated off the event loop

Keyed = list[tuple[bytes, bytes]]


class _Batch(NamedTuple):
    messages: list[Message]
    keyed: Keyed  # the same, as they go on the bus
    ignored_fields: set[str]


class Writes:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._parsers = {kind: MessageParser(kind, connection.settings) for kind in KINDS}
        self._publisher: Batcher[tuple[Kind, Keyed], Offsets] = Batcher(self._publish)
        self._checker: Batcher[Offsets, bool] = Batcher(self._are_applied)

    async def accept(self, kind: Kind, body: bytes, *, wait: bool, visitors_only: bool) -> Accepted:
        """Publish all of a body, or none."""
        if len(body) <= _INLINE_BYTES:
            batch = self._validated(kind, body)
        else:
            batch = await asyncio.to_thread(self._validated, kind, body)
        if visitors_only:
            await asyncio.to_thread(self._check_visitors, batch.messages)
        if kind == "users" and any(message.get("merge_from") for message in batch.messages):
            await asyncio.to_thread(self._check_merges, batch.messages)
        if batch.keyed:
            offsets = await self._publisher.submit((kind, batch.keyed))
            wait = wait and await self._applied_in_time(offsets)
        accepted = Accepted(accepted=len(batch.keyed), applied=wait)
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
        for index, user in enumerate(users):
            visitor = user.get("merge_from")
            if visitor and (obstacle := merge_obstacle(self._connection.store, visitor)):
                raise InvalidInputError("merge_from", obstacle, index)

    def _check_visitors(self, events: list[Message]) -> None:
        _, logs, profiles = self._connection.store.read(list(set(map(owner_of, events))))
        if any(event.get("user_id") for event in events) or any(map(is_account, logs, profiles)):
            raise ForbiddenError(
                "A publishable key sends only visitors' events, under anonymous_id."
            )

    def _publish(self, jobs: list[tuple[Kind, Keyed]]) -> Sequence[Offsets | Exception]:
        results: dict[Kind, Offsets | Exception] = {}
        for kind in {kind for kind, _ in jobs}:
            messages = [message for own, keyed in jobs if own == kind for message in keyed]
            try:
                results[kind] = self._connection.bus.publish(kind, messages)
            except UpwellError as error:
                results[kind] = error
        return [results[kind] for kind, _ in jobs]

    async def _applied_in_time(self, offsets: Offsets) -> bool:
        started = time.monotonic()
        while (waited := time.monotonic() - started) < self._connection.settings.wait_seconds:
            await asyncio.sleep(min(0.05, max(0.001, waited / 10)))
            with contextlib.suppress(OverloadedError):
                if await self._checker.submit(offsets):
                    return True
        return False

    def _are_applied(self, jobs: list[Offsets]) -> list[bool]:
        sources = list({source for offsets in jobs for source in offsets})
        try:
            reached = self._connection.store.counts.applied(sources)
        except UnavailableError:
            return [False] * len(jobs)  # they are on the bus all the same
        applied = dict(zip(sources, reached, strict=True))
        return [all(applied[source] >= end for source, end in job.items()) for job in jobs]
