"""Bounds what one client can add with a publishable key, which anyone can copy from a page.

A client is an address, and an office or a mobile carrier puts many shoppers behind one. So the
bounds on influence refuse nothing: what is past them still serves its own visitor. Only a volume
far above a crowd's is refused.
"""

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Literal

from upwell.base.running import RETRY_SECONDS
from upwell.engine.connection import Connection
from upwell.errors import OverloadedError, QuotaError, UpwellError
from upwell.schema.messages import Message, owner_of
from upwell.store.quotas import DAY_SECONDS, Allowance, Charge, Quotas
from upwell.store.recording import Recorder
from upwell_services.serving.addresses import Proxies
from upwell_services.serving.batcher import Batcher

Trust = Literal["low", "none"]

# What Redis may need beside the text that was sent.
_EVENT_BYTES = 50
_VISITOR_BYTES = 500
_BURST_HOURS = 4
_WHOLE_SITE_FACTOR = 50  # how much faster the allowance of a proxy that names no client returns


class PageLimits:
    """The bounds on events. Safe between threads."""

    def __init__(self, connection: Connection, recorder: Recorder) -> None:
        self._quotas = Quotas(connection.store.server)
        self._proxies = Proxies(connection.settings.trusted_proxies)
        self._limits = connection.settings.page_limits
        self._recorder = recorder
        hourly = self._limits.megabytes_per_hour * 1e6
        self._volume = Allowance("volume", _BURST_HOURS * hourly, hourly / 3600)

    def trust(self, client: str, events: Sequence[Message], body_bytes: int) -> list[Trust]:
        """How far each validated event counts. Blocks on Redis, and may raise QuotaError."""
        if not events:
            return []
        self._check_volume(client, events, body_bytes)
        acts = list(map(_act, events))
        distinct = [act for act in dict.fromkeys(acts) if act]
        admitted = self._quotas.admit(client, distinct, self._limits.visitors_per_item)
        discounted = {act for act, counts in zip(distinct, admitted, strict=True) if not counts}
        outcomes = ("discounted" if act in discounted else "counted" for act in acts if act)
        self._recorder.count(Counter(f"page_events:{outcome}" for outcome in outcomes))
        return ["none" if act in discounted else "low" for act in acts]

    def _check_volume(self, client: str, events: Sequence[Message], body_bytes: int) -> None:
        # Any of the visitors may be new, and asking which would cost more than it saves.
        visitors = len(set(map(owner_of, events)))
        size = body_bytes + _EVENT_BYTES * len(events) + _VISITOR_BYTES * visitors
        (wait,) = self._quotas.spend([_charge(self._proxies, client, self._volume, size)])
        if wait:
            self._recorder.count({"page_events:refused": len(events)})
            raise QuotaError(
                "This address has sent more events than a publishable key allows. Send them"
                " later, or from a server with a write key.",
                retry_after=math.ceil(wait),
            )


class PageListLimits:
    """The bound on lists that enrol a visitor in an experiment, or use up a new item's tries."""

    def __init__(self, connection: Connection, recorder: Recorder) -> None:
        settings = connection.settings
        self._server = connection.store.server.with_timeout(settings.deadline_seconds)
        self._quotas = Quotas(self._server)
        self._proxies = Proxies(settings.trusted_proxies)
        self._recorder = recorder
        daily = settings.page_limits.lists_per_day
        self._lists = Allowance("lists", daily, daily / DAY_SECONDS)
        self._batcher: Batcher[str, bool] = Batcher(self._are_counted)
        self._retry_at = 0.0

    async def is_counted(self, client: str) -> bool:
        """Never fails, since a list is served without Redis too."""
        if time.monotonic() < self._retry_at:
            return False
        try:
            return await self._batcher.submit(client)
        except OverloadedError:
            return False

    def close(self) -> None:
        self._batcher.close()
        self._server.close()

    def _are_counted(self, clients: list[str]) -> list[bool]:
        charges = [_charge(self._proxies, client, self._lists, 1) for client in clients]
        try:
            counted = [not wait for wait in self._quotas.spend(charges)]
        except UpwellError:
            self._retry_at = time.monotonic() + RETRY_SECONDS
            return [False] * len(clients)
        outcomes = ("counted" if counts else "discounted" for counts in counted)
        self._recorder.count(Counter(f"page_lists:{outcome}" for outcome in outcomes))
        return counted


def _act(event: Message) -> tuple[str, str] | None:
    """An impression moves no item, and must not take the place of a visitor who acts on it."""
    return None if event["type"] == "impression" else (event["item_id"], owner_of(event))


def _charge(proxies: Proxies, client: str, allowance: Allowance, amount: float) -> Charge:
    if proxies.hides_clients(client):
        allowance = allowance._replace(per_second=allowance.per_second * _WHOLE_SITE_FACTOR)
    return Charge(client, allowance, amount)
