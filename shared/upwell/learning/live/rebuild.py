"""Counts the stored events again, beside the live counts, and switches over.

The new generation starts at the offsets that were applied when the rebuild began. The bus keeps
everything after them meanwhile, so consumers go back and count that into it as they would after
a crash.
"""

import logging
import time
from collections.abc import Callable

import numpy as np

from upwell.arrays import Array
from upwell.bus.streams import holding_the_stream
from upwell.errors import UpwellError
from upwell.learning import agreement, counting, rows
from upwell.learning.taste import Weighting
from upwell.mirror.popularity import SNAPSHOT, Popularity
from upwell.settings import Settings
from upwell.store.counts import Counts, Move, before
from upwell.store.feeds import number_of
from upwell.store.layout import ACT, RECORD, Runs
from upwell.store.store import Store
from upwell.store.users import short_hashes

log = logging.getLogger(__name__)

_ACTS_AT_ONCE = 100_000
_CATCH_UP_SECONDS = 600


def rebuild(
    store: Store, settings: Settings, on_progress: Callable[[int], object] | None = None
) -> int:
    """With the weights of `settings`, which every service then uses. Returns the events counted."""
    if not (lease := holding_the_stream(store.server)).take():
        raise UpwellError("A rebuild, backup or restore of this namespace is already running.")
    with lease.kept():
        store.catch_up(state := store.state())
        old, offsets = store.counts, store.counts.all_applied()
        new = Counts(store.server, old.generation + 1)
        new.delete(len(store.items.names))  # what an interrupted rebuild left
        moves = [Move(source, offset, offset) for source, offset in offsets.items()]
        new.start_at(offsets)
        flagged = store.flagged() if settings.guard_bots else np.empty(0, np.int64)
        acts, total = [np.empty(0, ACT)], 0
        for page in store.logs.scan(with_notes=False):
            store.catch_up(store.state())
            logs = Runs.of([history.log for history in page], RECORD)
            users = short_hashes([history.user for history in page])
            counted = before(offsets, logs.entries["position"])
            counted &= counting.of_others(logs, users, flagged)
            weighting = Weighting.of(settings, store.types.names, state.ratings)
            delta = counting.delta(logs, users, counted, weighting)
            rows.compact(new, new.add_pairs(rows.slices(delta.links, moves), rows.ROW_LIMIT))
            acts.append(delta.acts)
            total += int(counted.sum())
            if on_progress:
                on_progress(total)
        _switch(store, new, _popularity_of(np.concatenate(acts)), settings)
        _wait_for_consumers(store, old.all_applied(of_this_generation=True))
        store.catch_up(store.state())
        old.delete(len(store.items.names))
    return total


def _popularity_of(acts: Array) -> Popularity:
    popularity, order = Popularity(windows=True), np.argsort(acts["tick"], kind="stable")
    for start in range(0, len(acts), _ACTS_AT_ONCE):
        popularity.add(acts.take(order[start : start + _ACTS_AT_ONCE]))
    return popularity


def _switch(store: Store, new: Counts, popularity: Popularity, settings: Settings) -> None:
    with store.lease(SNAPSHOT, 5).awaited() as lease:
        # Far past whatever the feed reaches meanwhile, so that every follower loads the snapshot.
        stamp = f"{number_of(store.state().popularity) + 1_000_000} rebuilt"
        state = {"generation": new.generation, "popularity": stamp, "unsaved": 0}
        state |= {"learning": agreement.packed(settings).decode()}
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
