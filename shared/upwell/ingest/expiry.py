"""Forgets what has been idle for `idle_days`: visitors, and the rows of items that are gone."""

import logging

import numpy as np

from upwell.schema.documents import current, is_live
from upwell.schema.messages import now_ms
from upwell.settings import Settings
from upwell.state.popularity import LAST_TICK, followed
from upwell.store.logs import History
from upwell.store.store import Store

log = logging.getLogger(__name__)

SWEEPS_PER_IDLE_SPAN = 50


def expire(store: Store, settings: Settings) -> None:
    """Does nothing until a sweep is due. Accounts and listed items are never touched."""
    span, now, sweeps = int(settings.idle_days * 86_400_000), now_ms(), store.sweeps()
    if sweeps and now - sweeps[-1][0] < span / SWEEPS_PER_IDLE_SPAN:
        return
    store.catch_up(state := store.state())
    popularity = followed(store, None, state.popularity)
    visitors = _expire_visitors(store, now - span)
    # Each sweep notes the clock, which tells a later one what was idle for the whole span.
    earlier = [sweep for sweep in sweeps if sweep[0] <= now - span][-1:]
    if earlier:
        last = popularity.dates[: len(store.items.names), LAST_TICK]
        _drop_rows(store, np.flatnonzero((last > 0) & (last <= earlier[0][1])).tolist(), now)
    recent = [sweep for sweep in sweeps if sweep[0] > now - span]
    store.record_sweeps([*earlier, *recent, [now, popularity.now]])
    if visitors:
        log.info("Forgot %d visitors who were idle for %g days", visitors, settings.idle_days)


def _expire_visitors(store: Store, idle_since: int) -> int:
    forgotten = 0
    for visitor in store.logs.visitors_idle_since(idle_since):
        opened = store.logs.open([visitor])
        if store.logs.last_active([visitor])[0] <= idle_since:
            forgotten += store.logs.rewrite(opened, opened.marks(0), History(visitor))
    return forgotten


def _drop_rows(store: Store, idle: list[int], now: int) -> None:
    listed = {
        item
        for item, document in store.catalogue.scan(idle)
        if is_live(fields := current(document)) and fields.get("expires_at", now) >= now
    }
    store.counts.drop_rows([item for item in idle if item not in listed])
