"""Reads what is stored, trains, and publishes each model as a new version."""

import logging
from collections.abc import Iterator

import numpy as np
import orjson

from upwell.algorithms.registry import METHODS, NOTHING, enabled
from upwell.base.arrays import Arrays
from upwell.errors import UnavailableError
from upwell.feedback.eventlog import EventLog, Extras
from upwell.feedback.segments import of_profile
from upwell.feedback.taste import Weighting
from upwell.ranking.strategies import check_enabled
from upwell.schema.documents import current, is_live
from upwell.schema.layout import NOTED, RECORD, Runs, are_shared
from upwell.schema.messages import KINDS, Message, now_ms
from upwell.schema.owners import Owner, short_hash, short_hashes
from upwell.settings import Settings
from upwell.state.variants import products_of
from upwell.store.lease import Lease
from upwell.store.logs import History
from upwell.store.store import Store
from upwell.training.lockstep import flagged
from upwell.training.training import fitted

log = logging.getLogger(__name__)


def refresh(store: Store, settings: Settings, lease: Lease) -> list[str]:
    """Returns the models that failed, whose last versions stay in service."""
    check_enabled(settings)
    # Recorded as failed until it ends, so that one that kills its process is not rerun at once.
    seen = messages_seen(store)
    store.record_refresh(seen | {"time": (began := now_ms()), "failed": 1})
    store.catch_up_names(store.state())
    events = stored_log(store, settings.training_events, with_profiles=bool(enabled(settings)))
    if not store.catch_up_names(state := store.state()):
        raise UnavailableError("Redis went back in time while the events were being read")
    item_count, mark, failed = len(store.items.names), store.items.mark, []

    def catalogue() -> Iterator[tuple[int, Message]]:
        for item, document in store.catalogue.scan(range(item_count)):
            if is_live(fields := current(document)):
                yield item, fields

    def last(name: str) -> Arrays | None:
        manifest = store.snapshots.manifests().get(name)
        usable = manifest and store.items.holds(manifest.items_mark.encode())
        return store.snapshots.load(manifest) if manifest and usable else None

    events.records["item"] = products_of(catalogue(), item_count)[events.records["item"]]
    weighting = Weighting.of(settings, store.types.names, state.ratings, state.learning)
    suspects = flagged(events, weighting) if settings.guard_bots else np.empty(0, np.int64)
    store.flag(events.hashes[suspects])
    if len(suspects):
        log.info("Left out %d accounts that act in lockstep", len(suspects))
        events = events.without(suspects)
    for name, result in fitted(events, weighting, item_count, catalogue, settings, last):
        if isinstance(result, Exception):
            log.error(
                "Could not refresh %s; its last version stays in service", name, exc_info=result
            )
            failed.append(name)
        else:
            facts = {"catalogue": state.catalogue.decode(), "began": began}
            store.snapshots.save(name, result, mark, facts, lease, gently=True)
    _retire_stale_methods(store, began, mark, lease)
    outcome = {"began": began, "time": now_ms(), "failed": len(failed), "failures": len(failed)}
    store.record_refresh(seen | outcome)
    return failed


def _retire_stale_methods(store: Store, began: int, mark: bytes, lease: Lease) -> None:
    """A method may hold users' histories, so one that failed or is disabled goes at an erasure."""
    erased_at, _ = store.erasure_times()
    for name, manifest in store.snapshots.manifests().items():
        if name in METHODS and manifest.facts.get("began", 0) < min(erased_at, began):
            store.snapshots.save(name, NOTHING, mark, {"began": began}, lease)


def messages_seen(store: Store) -> dict[str, int]:
    tally = store.counts.tally()
    return {kind: tally.get(kind, 0) for kind in KINDS}


def stored_log(store: Store, limit: int, *, with_profiles: bool = False) -> EventLog:
    """The logs of the most recently active users, up to about `limit` events."""
    logs, hashes, segments, extras = [], [short_hashes([])], [], Extras()
    for page in store.logs.latest():
        users = [history.owner for history in page]
        logs += [history.log for history in page]
        hashes.append(short_hashes(users))
        profiles = store.profiles.of(users)
        segments += [of_profile(document) if document else 0 for document in profiles]
        if with_profiles:
            extras.profiles.update(zip(hashes[-1].tolist(), profiles, strict=True))
        for history in store.logs.histories(_with_context(page)):
            if b'"tag":' in history.notes:
                _note_tags(extras, history)
        if (limit := limit - sum(len(history.log) for history in page) // RECORD.itemsize) <= 0:
            break
    runs = Runs.of(logs, RECORD)
    del logs
    if not (shared := are_shared(runs.entries)).all():
        runs = runs.only(shared)
    return EventLog.of(
        runs.entries, runs.numbers(), np.concatenate(hashes), np.array(segments, np.uint64), extras
    )


def _with_context(page: list[History]) -> list[Owner]:
    """Only these users' notes can hold a tag, so the others' are not fetched."""
    records, starts = Runs.of([history.log for history in page], RECORD)
    found = np.flatnonzero((records["flags"] & NOTED > 0) & (records["segments"] > 0))
    return [page[at - 1].owner for at in np.unique(starts.searchsorted(found, "right"))]


def _note_tags(extras: Extras, history: History) -> None:
    records, user = history.records, short_hash(*history.owner)
    identities = records["identity"][records["flags"] & NOTED > 0].tolist()
    for identity, note in zip(identities, history.notes.splitlines(), strict=True):
        extras.note_tag(user, identity, orjson.loads(note).get("context"))
