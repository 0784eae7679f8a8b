"""Counts the stored events again, beside the live counts, and switches over.

The new generation starts at the offsets that were applied when the rebuild began. The bus keeps
everything after them meanwhile, so consumers go back and count that into it as they would after
a crash.
"""

import contextlib
import logging
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import orjson

from upwell.base.arrays import Array
from upwell.bus.base import Offsets
from upwell.bus.streams import holding_the_stream
from upwell.errors import UnavailableError, UpwellError
from upwell.feedback import agreement, rating_scale, rows
from upwell.feedback.taste import Weighting
from upwell.ingest.batch import shared_delta
from upwell.schema.layout import ACT, NO_ITEM, RECORD, Runs
from upwell.settings import Settings
from upwell.state.popularity import SNAPSHOT, Popularity, followed
from upwell.store.counts import Counts, Move, before
from upwell.store.feeds import number_of
from upwell.store.logs import History
from upwell.store.marks import Marks
from upwell.store.store import Store

log = logging.getLogger(__name__)

_ACTS_AT_ONCE = 100_000
_CATCH_UP_SECONDS = 600
_ROOM_TO_RECOUNT = 0.6  # of Redis's memory in use, at most


def rebuild(
    store: Store, settings: Settings, on_progress: Callable[[int], object] | None = None
) -> int:
    """With the weights of `settings`, which every service then uses. Returns the events counted."""
    if not (lease := holding_the_stream(store.server)).take():
        raise UpwellError("A rebuild, backup or restore of this namespace is already running.")
    with lease.kept():
        save_first_arrivals(store)
        return recount(store, settings, on_progress)


def recount_if_rescaled(store: Store, settings: Settings) -> None:
    """The first ratings were weighed on a scale that later raters may have outvoted."""
    state, first_votes = store.state(), store.first_votes()
    settings = agreement.as_agreed(settings, state.learning)
    first, latest = map(rating_scale.inferred_scale, (first_votes, state.ratings))
    if settings.rating_scale or first == latest or not first_votes:
        return
    used, limit = store.memory()
    if limit and used > _ROOM_TO_RECOUNT * limit:
        log.warning("The rating scale has changed. Give Redis more room, to count on the new one.")
    elif (lease := holding_the_stream(store.server)).take():
        log.info("Counting again, on a rating scale of %g to %g", *latest)
        with lease.kept():
            save_first_arrivals(store)
            recount(store, settings)


def save_first_arrivals(store: Store) -> None:
    """They date items, and a recount would take a backdated act for the first to arrive."""
    if stamp := store.state().popularity:
        with contextlib.suppress(UnavailableError):  # a rebuild is also how lost counts are mended
            store.save_first_arrivals(followed(store, None, stamp).first_acts.first_arrivals)


def recount(
    store: Store, settings: Settings, on_progress: Callable[[int], object] | None = None
) -> int:
    """A rebuild, for a caller that is `holding_the_stream`."""
    store.catch_up(store.state())
    old, offsets = store.counts, store.counts.all_applied()
    new = Counts(store.server, old.generation + 1)
    new.delete(len(store.items.names))  # what an interrupted rebuild left
    moves = [Move(source, offset, offset) for source, offset in offsets.items()]
    new.start_at(offsets)
    flagged = store.flagged() if settings.guard_bots else np.empty(0, np.int64)
    ratings, acts, total = _survey(store, offsets), [np.empty(0, ACT)], 0
    for page in store.logs.scan(with_notes=False):
        store.catch_up(store.state())
        logs = Runs.of([history.log for history in page], RECORD)
        counted = before(offsets, logs.entries["position"])
        weighting = Weighting.of(settings, store.types.names, ratings)
        delta = shared_delta([history.owner for history in page], logs, counted, weighting, flagged)
        rows.compact(new, new.add_pairs(rows.slices(delta.links, moves), rows.ROW_LIMIT))
        acts.append(delta.acts)
        total += int(counted.sum())
        if on_progress:
            on_progress(total)
    agreed = dict.fromkeys(("ratings", "first_votes"), ratings.decode())
    agreed["learning"] = agreement.packed(settings).decode()
    _switch(store, new, _popularity_of(np.concatenate(acts), store.first_arrivals()), agreed)
    _wait_for_consumers(store, old.all_applied(of_this_generation=True))
    store.catch_up(store.state())
    old.delete(len(store.items.names))
    return total


def _survey(store: Store, offsets: Offsets) -> bytes:
    """Give their ids to the items that have become known. Returns the votes on the rating scale."""
    tally = rating_scale.no_votes()
    for page in store.logs.scan(with_notes=False):
        logs = Runs.of([history.log for history in page], RECORD)
        numbers = logs.numbers()
        votes = rating_scale.votes_in(logs.entries, numbers)
        tally += votes.among(before(offsets, logs.entries["position"][votes.records]))
        for number in np.unique(numbers[logs.entries["item"] == NO_ITEM]).tolist():
            store.logs.change(page[number].owner, partial(_with_known_items, store.items.ids))
    return rating_scale.tallied(b"", tally)


def _with_known_items(ids: dict[str, int], history: History, marks: Marks) -> tuple[History, Marks]:
    records, lines = history.records, history.lines()
    for index in np.flatnonzero(records["item"] == NO_ITEM).tolist():
        records["item"][index] = ids.get(orjson.loads(lines[index])["item_id"], NO_ITEM)
    return history._replace(log=records.tobytes()), marks


def _popularity_of(acts: Array, first_arrivals: Array) -> Popularity:
    popularity, order = Popularity(windows=True), np.argsort(acts["tick"], kind="stable")
    popularity.make_room(len(first_arrivals))
    popularity.first_acts.first_arrivals[: len(first_arrivals)] = first_arrivals
    for start in range(0, len(acts), _ACTS_AT_ONCE):
        popularity.add(acts.take(order[start : start + _ACTS_AT_ONCE]))
    return popularity


def _switch(store: Store, new: Counts, popularity: Popularity, agreed: dict[str, str]) -> None:
    with store.lease(SNAPSHOT, 5).awaited() as lease:
        # Far past whatever the feed reaches meanwhile, so that every follower loads the snapshot.
        stamp = f"{number_of(store.state().popularity) + 1_000_000} rebuilt"
        state = {"generation": new.generation, "popularity": stamp, "unsaved": 0} | agreed
        store.snapshots.save(
            SNAPSHOT, popularity.arrays(), store.items.mark, {"stamp": stamp}, lease, state
        )


def _wait_for_consumers(store: Store, reached: dict[str, int]) -> None:
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while reached and store.heartbeats.alive("consumer") and time.monotonic() < deadline:
        if all(map(int.__ge__, store.counts.applied(list(reached)), reached.values())):
            break
        time.sleep(0.1)
    time.sleep(0.5)  # for requests that read the old generation's number just before the switch
