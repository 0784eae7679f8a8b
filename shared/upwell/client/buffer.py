"""Events that wait to be sent in the background."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable

from upwell.client.config import Config
from upwell.client.failures import DeliveryError, Undelivered
from upwell.client.sending import Sender
from upwell.client.stamping import Sealed
from upwell.errors import UpwellError

log = logging.getLogger(__name__)


class Buffer:
    """One task sends, in order, for as long as anything waits."""

    def __init__(self, config: Config, sender: Sender) -> None:
        self._config = config
        self._sender = sender
        self._held: list[Sealed] = []  # an event stays until it is delivered or reported
        self._settled = 0  # how many have left
        self._hurry_until = 0  # a flush waits for this many to have left
        self._changed = asyncio.Condition()
        self._task: asyncio.Task[None] | None = None
        self._undelivered: list[Undelivered] = []
        self._closed = False

    async def add(self, events: Iterable[Sealed]) -> None:
        for event in events:
            async with self._changed:
                await self._changed.wait_for(lambda: len(self._held) < self._config.buffer_size)
                if self._closed:
                    self._undelivered.append(event.failed(UpwellError("The client is closed.")))
                    continue
                self._held.append(event)
                self._task = self._task or asyncio.create_task(self._send_all())
                if self._is_due():
                    self._changed.notify_all()

    async def drain(self) -> None:
        """Waits for the events held now, and not for those added meanwhile."""
        async with self._changed:
            goal = self._hurry_until = self._settled + len(self._held)
            self._changed.notify_all()
            await self._changed.wait_for(lambda: self._settled >= goal)

    async def close(self) -> None:
        self._closed = True
        await self.drain()

    def report(self, undelivered: list[Undelivered]) -> None:
        if undelivered and self._config.on_error:
            try:
                self._config.on_error(DeliveryError(undelivered))
                return
            except Exception:
                log.exception("on_error failed, so the next call raises its events")
        self._undelivered += undelivered

    def raise_undelivered(self) -> None:
        undelivered, self._undelivered = self._undelivered, []
        if undelivered:
            raise DeliveryError(undelivered)

    def _is_due(self) -> bool:
        full = min(self._config.batch_size, self._config.buffer_size)
        return len(self._held) >= full or self._settled < self._hurry_until

    async def _send_all(self) -> None:
        while self._held:
            async with self._changed:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(self._config.linger):
                        await self._changed.wait_for(self._is_due)
            # A flush sends all in one go, so that an outage costs it one round of retries.
            events = self._held[: max(self._config.batch_size, self._hurry_until - self._settled)]
            _, undelivered = await self._sender.send("events", events)
            self.report(undelivered)
            async with self._changed:
                del self._held[: len(events)]
                self._settled += len(events)
                self._changed.notify_all()
        self._task = None
