"""Removes what outlives an erasure: dead letters in Redis, and the private Redis's file."""

import contextlib

from upwell.bus.dead_letters import WITHHELD
from upwell.bus.erased_letters import screened
from upwell.bus.streams import StreamsBus
from upwell.engine.embedded import find_private_redis, rewrite_file
from upwell.errors import UnavailableError
from upwell.schema.messages import now_ms
from upwell.settings import Settings
from upwell.store.server import Server
from upwell.store.store import Store

_MINUTE_MS, _DAY_MS = 60_000, 86_400_000
# How long after an erasure its traces may still be leaving Redis, and how often to scrub until
# then. The first covers the bus, and the second the models.
_ROUNDS = ((5_000, 10 * _MINUTE_MS), (2 * _DAY_MS, _DAY_MS))


def scrub_if_due(store: Store, settings: Settings) -> None:
    now, (erased_at, scrubbed_at) = now_ms(), store.erasure_times()
    StreamsBus(store.server).drop_old_letters(now)
    if erased_at and any(
        scrubbed_at < erased_at + lingering and now >= scrubbed_at + pause
        for lingering, pause in _ROUNDS
    ):
        _scrub(store, settings)


def scrub_before_stopping(url: str, settings: Settings) -> None:
    """For whoever stops the private Redis, which may not run again for a long time."""
    with (
        contextlib.suppress(UnavailableError),
        contextlib.closing(Server(url, settings.namespace)) as server,
    ):
        erased_at, scrubbed_at = (store := Store(server)).erasure_times()
        if erased_at and scrubbed_at < erased_at + _ROUNDS[0][0]:
            _scrub(store, settings)


def drop_erased_letters(store: Store) -> None:
    def are_withheld(letters: list[bytes]) -> list[bool]:
        return [letter["reason"] == WITHHELD for letter in screened(letters, store.logs)]

    StreamsBus(store.server).drop_letters(are_withheld)


def _scrub(store: Store, settings: Settings) -> None:
    began = now_ms()
    drop_erased_letters(store)
    url = find_private_redis(settings.data_dir)
    if url and (not settings.redis_url or settings.redis_url.get_secret_value() == url):
        rewrite_file(url)
    store.note_scrub(began)
