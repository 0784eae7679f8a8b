"""Appends events to their users' logs, each at most once, whoever else is appending.

An event counts only if the stored record carries its own bus position. So a batch that is run
again after a crash reaches the same verdicts, and a copy sent twice never counts.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, first_equal, long_kernel
from upwell.learning import rating_scale
from upwell.learning.live import clock
from upwell.learning.live.records import Arrivals
from upwell.store import layout
from upwell.store.counts import before
from upwell.store.layout import Runs
from upwell.store.logs import Guard
from upwell.store.store import Store

NEW, STORED_BEFORE, DUPLICATE, TOO_OLD = range(4)
_TRIM_SLACK = 1.1  # a log is trimmed once it is this much over its limit


class Admitted(NamedTuple):
    """The whole logs of some users, after a batch."""

    users: list[str]
    logs: Runs
    events: Array  # for each record, the batch's event that it stores, or -1


def admit(
    store: Store, arrivals: Arrivals, *, ticked: bool = False
) -> tuple[Array, list[Admitted]]:
    """Returns each event's verdict, and the logs that now hold the ones that count."""
    records, owners, users = arrivals.records, arrivals.owners.copy(), list(arrivals.users)
    verdicts = np.full(len(records), TOO_OLD, np.uint8)
    has_tick = np.full(len(records), ticked)
    in_time_order = np.argsort(arrivals.claimed_times, kind="stable")
    waiting, admitted = in_time_order, []
    while len(waiting):
        by_user = waiting[np.argsort(owners[waiting], kind="stable")]
        starts = np.append(np.flatnonzero(np.diff(owners[by_user], prepend=-1)), len(by_user))
        pending = owners[by_user[starts[:-1]]]
        opened = store.logs.open([users[user] for user in pending.tolist()])
        horizons, rerouted = np.full(len(pending), layout.NO_HORIZON), False
        for index, guard in opened.guards.items():
            horizons[index] = guard.horizon
            if guard.accounts:
                rerouted |= _reroute(
                    by_user[starts[index] : starts[index + 1]], guard, records, owners, users
                )
        if rerouted:
            waiting = waiting[owners[waiting] >= 0]
            continue
        stored = Runs.of(opened.logs, layout.RECORD)
        verdicts[by_user], found = _judge(*stored, records, by_user, starts, horizons)

        if (found >= 0).any():
            _remind_clock(store, stored.entries[found >= 0])

        is_new = verdicts[by_user] == NEW
        new = by_user[is_new]
        new_starts = np.append(0, is_new.cumsum())[starts]
        unticked = np.zeros(len(records), np.bool_)
        unticked[new] = ~has_tick[new]
        _give_ticks(store, records, in_time_order[unticked[in_time_order]])
        has_tick[new] = True
        additions = Runs(records[new], new_starts)
        refused = store.logs.append(opened, additions.packed(), _notes(arrivals, new, new_starts))

        logs, events = _joined(*stored, found, *additions, new)
        logs_starts = stored.starts + new_starts
        for user in refused:
            events[logs_starts[user] : logs_starts[user + 1]] = -1
        admitted.append(Admitted(list(opened.users), Runs(logs, logs_starts), events))
        waiting = waiting[np.isin(owners[waiting], pending[refused])] if refused else waiting[:0]
    return verdicts, admitted


def _reroute(events: Array, guard: Guard, records: Array, owners: Array, users: list[str]) -> bool:
    """Hand a merged visitor's events to its account, or to nobody (-1) if that was erased."""
    events = events[records["flags"][events] & layout.BY_VISITOR > 0]
    numbers = {"": -1}
    for event in events.tolist():
        time = int(records["time"][event])
        account = guard.account_at(time) if time > guard.horizon else ""
        if account not in numbers:
            if account not in users:
                users.append(account)
            numbers[account] = users.index(account)
        owners[event] = numbers[account]
    records["flags"][events] &= ~np.uint16(layout.BY_VISITOR)
    return len(events) > 0


def trim(store: Store, admitted: Admitted, limit: int) -> int:
    """Cut overlong logs back to their latest `limit` events. Returns how many were dropped."""
    records, starts = admitted.logs
    dropped = 0
    for user in np.flatnonzero(np.diff(starts) > limit * _TRIM_SLACK).tolist():
        log = records[starts[user] : starts[user + 1]]
        horizon = int(np.sort(log["time"])[-limit - 1])
        # A record that a crashed consumer has yet to count must stay until it is counted.
        if before(store.counts.all_applied(), log["position"][log["time"] <= horizon]).all():
            dropped += cut(store, admitted.users[user], horizon, keep=limit)
    return dropped


def cut(store: Store, user: str, horizon: int, keep: int = 0) -> int:
    """Drop a user's events up to `horizon`, but for the latest `keep`, and refuse any more."""
    while True:
        opened = store.logs.open([user])
        if opened.guard(0).horizon > horizon:
            return 0
        (history,) = store.logs.histories([user])
        if history.log != opened.logs[0]:
            continue
        records = layout.unpack(history.log, layout.RECORD)
        stays = records["time"] > horizon
        stays[np.argsort(records["time"], kind="stable")[::-1][:keep]] = True
        if store.logs.rewrite(
            opened, opened.guard(0)._replace(horizon=horizon), history.only(stays)
        ):
            return int((~stays).sum())


def warm() -> None:
    records, one, starts = np.zeros(1, layout.RECORD), np.zeros(1, np.int64), np.arange(2)
    _judge(records, starts, records, one, starts, one)
    _joined(records, starts, one, records, starts, one)


def _give_ticks(store: Store, records: Array, in_time_order: Array) -> None:
    if not len(in_time_order):
        return
    # The cap at bus time can reorder events.
    order = in_time_order[np.argsort(records["time"][in_time_order], kind="stable")]
    new_ratings = records["value"][order][records["type"][order] == layout.RATE]
    while True:
        marks, tally = store.clock()
        records["tick"][order], advanced = clock.advance(marks, records["time"][order])
        if store.swap_clock(marks, advanced, rating_scale.tallied(tally, new_ratings)):
            return


def _remind_clock(store: Store, stored: Array) -> None:
    """The clock may have gone back in time without the logs, on another node of a cluster."""
    latest = stored[stored["tick"].argmax()]
    while True:
        marks, tally = store.clock()
        reminded = clock.at_least(marks, int(latest["time"]), int(latest["tick"]))
        if reminded == marks or store.swap_clock(marks, reminded, tally):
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
    horizons: Array,
) -> tuple[Array, Array]:
    """A verdict for each of `events`, and for each stored record the event that wrote it, or -1."""
    verdicts = np.empty(len(events), np.uint8)
    found = np.full(len(stored), -1, np.int64)
    for user in range(len(horizons)):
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
                verdict = NEW if record["time"] > horizons[user] else TOO_OLD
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
