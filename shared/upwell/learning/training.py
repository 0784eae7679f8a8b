"""Refreshes the models from what is stored."""

import logging
import time
from collections.abc import Iterator

import numpy as np

from upwell.documents import current, is_live
from upwell.learning.taste import Weighting, interactions
from upwell.messages import KINDS, Message, now_ms
from upwell.settings import Settings
from upwell.signals.base import Interactions, TrainingData
from upwell.signals.registry import MODELS, model_module
from upwell.store.layout import RECORD, Runs
from upwell.store.lease import Lease
from upwell.store.store import State, Store

log = logging.getLogger(__name__)


def refresh(store: Store, settings: Settings, lease: Lease) -> list[str]:
    """Fit and publish each model. Returns those that failed, whose last versions stay."""
    seen = messages_seen(store)
    facts = {"catalogue": int(store.read()[0].catalogue or 0)}
    data, failed = training_data(store, settings), []
    mark, manifests = store.items.mark, store.snapshots.manifests()
    for name in MODELS:
        started = time.monotonic()
        try:
            last = manifests.get(name)
            usable = last and store.items.holds(last.items_mark.encode())
            previous = store.snapshots.load(last) if last and usable else None
            if (arrays := model_module(name).fit(data, settings, previous)) is not None:
                store.snapshots.save(name, arrays, mark, facts, lease)
                log.info("Refreshed %s in %.1f s", name, time.monotonic() - started)
        except Exception:
            log.exception("Could not refresh %s; its last version stays in service", name)
            failed.append(name)
    store.record_refresh(seen | {"time": now_ms(), "failed": len(failed)})
    return failed


def messages_seen(store: Store) -> dict[str, int]:
    tally = store.counts.tally()
    return {kind: tally.get(kind, 0) for kind in KINDS}


def training_data(store: Store, settings: Settings) -> TrainingData:
    """The logs of the most recently active users, up to `training_events`."""
    lengths, items, weights = [np.zeros(1, np.int64)], [], []
    budget = settings.training_events
    for page in store.logs.scan(with_notes=False):
        logs = Runs.of([history.log for history in page], RECORD)
        weighting = _weighting(store, settings, store.read()[0])
        starts, page_items, page_weights = interactions(*logs, *weighting)
        lengths.append(np.diff(starts))
        items.append(page_items)
        weights.append(page_weights)
        if (budget := budget - len(logs.entries)) <= 0:
            break
    matrix = Interactions(
        np.concatenate(lengths).cumsum(), np.concatenate(items), np.concatenate(weights)
    )
    item_count = len(store.items.names)

    def catalogue() -> Iterator[tuple[int, Message]]:
        for item, document in store.catalogue.scan(range(item_count)):
            if is_live(fields := current(document)):
                yield item, fields

    return TrainingData(item_count, matrix, catalogue)


def _weighting(store: Store, settings: Settings, state: State) -> Weighting:
    store.catch_up_names(state)
    return Weighting.of(settings, store.types.names, state.ratings)
