"""Keeps each log within its allowances: one each for impressions, light acts and lasting acts."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Mask
from upwell.ingest.admission import Admitted
from upwell.schema.layout import ALLOWANCES, NEVER, allowances_of
from upwell.schema.owners import Owner
from upwell.store.counts import before
from upwell.store.logs import History
from upwell.store.marks import Marks
from upwell.store.store import Store

# Once an owner's notes pass the first size, each allowance is cut back to the second.
MAX_NOTE_BYTES, KEPT_NOTE_BYTES = 64 << 20, 16 << 20
_SLACK = 1.1  # an allowance is trimmed once it is this much over its limit


class Overflow(NamedTuple):
    owner: Owner
    excess: int  # how many events to drop
    last_event: int  # the owner's in the batch


def overflows(store: Store, admitted: Admitted, limit: int) -> Iterator[Overflow]:
    records, starts = admitted.logs
    is_wordy = admitted.note_bytes > MAX_NOTE_BYTES
    for index in np.flatnonzero(is_wordy | (np.diff(starts) > limit * _SLACK)).tolist():
        owner, own = admitted.owners[index], slice(starts[index], starts[index + 1])
        if is_wordy[index]:
            excess = _excess_of(store.logs.histories([owner])[0], limit)
        else:
            excess = _excess(records[own], limit)
        if excess.any():
            yield Overflow(owner, int(excess.sum()), int(admitted.events[own].max()))


def trim(store: Store, owner: Owner, limit: int) -> int:
    """Drop the oldest events past each allowance, and refuse any as old. Returns how many."""

    def trimmed(history: History, marks: Marks) -> tuple[History, Marks]:
        dropped = history.records[excess := _excess_of(history, limit)]
        # A record that a crashed consumer has yet to count must stay until it is counted.
        if not before(store.counts.all_applied(), dropped["position"]).all():
            return history, marks
        horizons = np.full(ALLOWANCES, NEVER)
        np.maximum.at(horizons, allowances_of(dropped), dropped["time"])
        horizons = np.maximum(horizons, marks.horizons)
        return history.only(~excess), marks._replace(horizons=tuple(horizons.tolist()))

    old, new = store.logs.change(owner, trimmed)
    return len(old.records) - len(new.records)


def _excess_of(history: History, limit: int) -> Mask:
    records = history.records
    if len(history.notes) <= MAX_NOTE_BYTES:
        return _excess(records, limit)
    sizes, lines = np.zeros(len(records), np.int64), history.lines()
    sizes[list(lines)] = list(map(len, lines.values()))
    return _excess(records, limit, sizes)


def _excess(records: Array, limit: int, note_sizes: Array | None = None) -> Mask:
    excess = np.zeros(len(records), np.bool_)
    latest_first = np.argsort(records["time"], kind="stable")[::-1]
    allowances = allowances_of(records)[latest_first]
    for allowance in range(ALLOWANCES):
        own = latest_first[allowances == allowance]
        if len(own) > limit * _SLACK:
            excess[own[limit:]] = True
        if note_sizes is not None:
            excess[own[note_sizes[own].cumsum() > KEPT_NOTE_BYTES]] = True
    return excess
