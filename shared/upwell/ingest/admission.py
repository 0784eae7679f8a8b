"""Appends events to their users' logs, each at most once, whoever else is appending.

An event counts only if the stored record carries its own bus position. So a batch that is run
again after a crash reaches the same verdicts, and a copy sent twice never counts.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Mask, first_equal, long_kernel
from upwell.ingest import clock
from upwell.ingest.records import Arrivals
from upwell.ingest.routing import NOBODY, Routes
from upwell.schema import layout
from upwell.schema.layout import Runs
from upwell.schema.owners import Owner
from upwell.store.store import Store

NEW, STORED_BEFORE, DUPLICATE, TOO_OLD = range(4)


class Admitted(NamedTuple):
    """The whole logs of some owners, after a batch."""

    owners: list[Owner]
    logs: Runs
    events: Array  # for each record, the batch's event that it stores, or -1
    note_bytes: Array  # by owner, where the batch added to them


def admit(
    store: Store, arrivals: Arrivals, ageless: Mask | None = None, *, moving: bool = False
) -> tuple[Array, list[Admitted]]:
    """Returns each event's verdict, and the logs that now hold the ones that count.

    `Routes` explains `ageless`. Events that are `moving` from a visitor's log keep their ticks.
    """
    records = arrivals.records
    ageless = np.zeros(len(records), np.bool_) if ageless is None else ageless
    routes = Routes(store.logs, arrivals, ageless, moving=moving)
    verdicts = np.full(len(records), TOO_OLD, np.uint8)
    has_tick = np.full(len(records), moving)
    in_time_order = np.argsort(arrivals.claimed_times, kind="stable")
    waiting, admitted, numbers = in_time_order, [], routes.numbers
    while len(waiting):
        by_owner = waiting[np.argsort(numbers[waiting], kind="stable")]
        starts = np.append(np.flatnonzero(np.diff(numbers[by_owner], prepend=-1)), len(by_owner))
        pending = numbers[by_owner[starts[:-1]]]
        opened = store.logs.open([routes.owners[number] for number in pending.tolist()])
        marked = [(by_owner[starts[i] : starts[i + 1]], own) for i, own in opened.marked.items()]
        if sum(routes.follow_merges(events, marks) for events, marks in marked):
            waiting = waiting[numbers[waiting] != NOBODY]
            continue
        barred = np.zeros(len(records), np.bool_)
        for events, marks in marked:
            barred[events] = routes.barred(events, marks)
        barred[routes.of_erased_visitors(waiting)] = True
        stored = Runs.of(opened.logs, layout.RECORD)
        verdicts[by_owner], found = _judge(*stored, records, by_owner, starts, barred)

        if (found >= 0).any():
            _remind_clock(store, stored.entries[found >= 0])

        is_new = verdicts[by_owner] == NEW
        new = by_owner[is_new]
        new_starts = np.append(0, is_new.cumsum())[starts]
        unticked = np.zeros(len(records), np.bool_)
        unticked[new] = ~has_tick[new]
        _give_ticks(store, records, in_time_order[unticked[in_time_order]])
        has_tick[new] = True
        additions, notes = Runs(records[new], new_starts), _notes(arrivals, new, new_starts)
        refused, note_bytes = store.logs.append(opened, additions.packed(), notes)

        logs, events = _joined(*stored, found, *additions, new)
        logs_starts = stored.starts + new_starts
        for index in refused:
            events[logs_starts[index] : logs_starts[index + 1]] = -1
        admitted.append(Admitted(list(opened.owners), Runs(logs, logs_starts), events, note_bytes))
        waiting = waiting[np.isin(numbers[waiting], pending[refused])] if refused else waiting[:0]
    routes.remember(verdicts == TOO_OLD)
    return verdicts, admitted


def warm() -> None:
    records, one, starts = np.zeros(1, layout.RECORD), np.zeros(1, np.int64), np.arange(2)
    _judge(records, starts, records, one, starts, one > 0)
    _joined(records, starts, one, records, starts, one)


def _give_ticks(store: Store, records: Array, in_time_order: Array) -> None:
    if not len(in_time_order):
        return
    # The cap at bus time can reorder events.
    order = in_time_order[np.argsort(records["time"][in_time_order], kind="stable")]
    is_passive = _are_passive(records)[order]
    ticking, passive = order[~is_passive], order[is_passive]
    stamped = records["flags"][ticking] & layout.STAMPED > 0
    while True:
        marks = advanced = store.clock()
        if len(ticking):
            times = records["time"][ticking]
            records["tick"][ticking], advanced = clock.advance(marks, times, stamped)
        if len(passive):
            records["tick"][passive] = clock.ticks_at(advanced, records["time"][passive])
        if store.swap_clock(marks, advanced):
            return


def _are_passive(records: Array) -> Mask:
    """A page may send these by the thousand, so they must not move the clock and age all else."""
    from_page = records["flags"] & layout.FROM_PAGE > 0
    is_idle = ~layout.are_shared(records) | (records["type"] == layout.IMPRESSION)
    return np.asarray(from_page & is_idle)


def _remind_clock(store: Store, stored: Array) -> None:
    """The clock may have gone back in time without the logs, on another node of a cluster."""
    latest = stored[stored["tick"].argmax()]
    while True:
        marks = store.clock()
        reminded = clock.at_least(marks, int(latest["time"]), int(latest["tick"]))
        if reminded == marks or store.swap_clock(marks, reminded):
            return


def _notes(arrivals: Arrivals, events: Array, starts: Array) -> list[bytes]:
    if not arrivals.notes:
        return [b""] * (len(starts) - 1)
    lines = [arrivals.notes.get(event, b"") for event in events.tolist()]
    return [b"".join(lines[start:end]) for start, end in pairwise(starts.tolist())]


@long_kernel
def _judge(
    stored: Array,
    stored_starts: Array,
    records: Array,
    events: Array,
    starts: Array,
    barred: Mask,
) -> tuple[Array, Array]:
    """A verdict for each of `events`, and for each stored record the event that wrote it, or -1."""
    verdicts = np.empty(len(events), np.uint8)
    found = np.full(len(stored), -1, np.int64)
    for user in range(len(starts) - 1):
        log = stored[stored_starts[user] : stored_starts[user + 1]]
        own = events[starts[user] : starts[user + 1]]
        identities = np.empty(len(log) + len(own), np.int64)
        for at in range(len(identities)):
            record = log[at] if at < len(log) else records[own[at - len(log)]]
            identities[at] = record["identity"]
        first = first_equal(identities)
        for at in range(len(own)):
            record, twin = records[own[at]], first[len(log) + at]
            if twin < len(log) and log[twin]["position"] == record["position"]:
                verdict, found[stored_starts[user] + twin] = STORED_BEFORE, own[at]
            elif twin < len(log) + at:
                verdict = DUPLICATE
            else:
                verdict = TOO_OLD if barred[own[at]] else NEW
            verdicts[starts[user] + at] = verdict
    return verdicts, found


@long_kernel
def _joined(
    stored: Array, stored_starts: Array, found: Array, added: Array, starts: Array, events: Array
) -> tuple[Array, Array]:
    logs = np.empty(len(stored) + len(added), layout.RECORD)
    sources = np.empty(len(logs), np.int64)
    for user in range(len(starts) - 1):
        for at in range(stored_starts[user], stored_starts[user + 1]):
            logs[at + starts[user]], sources[at + starts[user]] = stored[at], found[at]
        for at in range(starts[user], starts[user + 1]):
            slot = at + stored_starts[user + 1]
            logs[slot], sources[slot] = added[at], events[at]
    return logs, sources
