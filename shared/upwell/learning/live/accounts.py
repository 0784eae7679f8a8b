"""Merges visitors into accounts, and erases users. Every step is safe to repeat."""

import numpy as np

from upwell.experiments import unit_of
from upwell.learning.live.admission import admit, cut
from upwell.learning.live.records import Arrivals
from upwell.store import layout
from upwell.store.logs import Guard, History, is_account
from upwell.store.store import Store

MAX_ACCOUNTS_A_VISITOR, MAX_VISITORS_AN_ACCOUNT = 16, 1000


def merge_obstacle(store: Store, visitor: str) -> str | None:
    _, (log,), _ = store.read([visitor])
    if is_account(log, b"") or store.logs.guard(visitor).visitors:
        return "that id is an account, and two accounts are never joined"
    return None


def merge(store: Store, visitor: str, account: str, time: int) -> None:
    """The visitor's history goes to the first account that it was merged into, and stays there."""
    if store.logs.guard(account).horizon >= time:
        return  # the account has been erased since

    def with_visitor(guard: Guard) -> Guard:
        visitors = [*(own for own in guard.visitors if own != visitor), visitor]
        return guard._replace(visitors=tuple(visitors[-MAX_VISITORS_AN_ACCOUNT:]))

    def with_account(guard: Guard) -> Guard:
        if guard.accounts and guard.account_at(time + 1) == account:
            return guard
        accounts = sorted({*guard.accounts, (time, account)})
        return guard._replace(accounts=tuple(accounts[-MAX_ACCOUNTS_A_VISITOR:]))

    store.logs.change_guard(account, with_visitor)
    store.logs.change_guard(visitor, with_account)
    while True:
        opened = store.logs.open([visitor])
        (history,) = store.logs.histories([visitor])
        if not history.log or is_account(history.log, b""):
            return
        admit(store, _as_arrivals(history), ticked=True)
        if history.log == opened.logs[0] and store.logs.rewrite(
            opened, opened.guard(0), History(visitor, b"", b"")
        ):
            return


def erase(store: Store, user: str, time: int) -> list[str]:
    """Returns the ids erased: the user's, and those of the visitors merged into it."""
    visitors = store.logs.guard(user).visitors

    def without_account(guard: Guard) -> Guard:
        # The span stays, under no name, so that its events reach no other account of the device.
        accounts = tuple((since, "" if own == user else own) for since, own in guard.accounts)
        if any(own for _, own in accounts):
            return guard._replace(accounts=accounts)
        return Guard(max(guard.horizon, time))

    def without_visitor(guard: Guard) -> Guard:
        return guard._replace(visitors=tuple(own for own in guard.visitors if own != user))

    for visitor in visitors:
        store.logs.change_guard(visitor, without_account)
    for _, account in store.logs.guard(user).accounts:
        store.logs.change_guard(account, without_visitor)
    for name in (*visitors, user):
        store.experiments.forget(unit_of(name))
    cut(store, user, time)
    store.logs.change_guard(user, lambda guard: Guard(guard.horizon))
    return [user, *visitors]


def _as_arrivals(history: History) -> Arrivals:
    records = layout.unpack(history.log, layout.RECORD)
    noted = np.flatnonzero(records["flags"] & layout.NOTED).tolist()
    notes = dict(zip(noted, history.notes.splitlines(keepends=True), strict=True))
    return Arrivals(
        [history.user], np.zeros(len(records), np.int32), records, records["time"], notes
    )
