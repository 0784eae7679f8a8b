"""Merges visitors into accounts. Every step is safe to repeat."""

from functools import partial

import numpy as np

from upwell.ingest.admission import admit
from upwell.ingest.records import Arrivals
from upwell.schema.owners import Owner
from upwell.store.logs import History
from upwell.store.marks import Erasure, Marks
from upwell.store.store import Person, Store

MAX_ACCOUNTS_A_VISITOR, MAX_VISITORS_AN_ACCOUNT = 16, 1000


def is_account(store: Store, user: str) -> bool:
    return not store.held_on(Person.named(user)).owner.is_visitor


def is_visitor(store: Store, user: str) -> bool:
    opened = store.logs.open([Owner(user, True)])
    return bool(opened.logs[0] or opened.marks(0).accounts)


def merge_obstacle(store: Store, visitor: str, account: str) -> str | None:
    if visitor != account and is_account(store, visitor) and not is_visitor(store, visitor):
        return "that id is an account, and two accounts are never joined"
    return None


def merge(store: Store, visitor: str, account: str, time: int) -> bool:
    """The visitor's history goes to the first account that it was merged into, and stays there.

    Returns False if the visitor has been erased since `time`.
    """
    sender, receiver = Owner(visitor, True), Owner(account)
    senders_marks, receivers_marks = store.logs.marks([sender, receiver])
    if senders_marks.erasure.time >= time:
        return False

    def with_visitor(marks: Marks) -> Marks:
        visitors = [*(own for own in marks.visitors if own != visitor), visitor]
        return marks._replace(visitors=tuple(visitors[-MAX_VISITORS_AN_ACCOUNT:]))

    def with_account(marks: Marks) -> Marks:
        if marks.account_at(time + 1) == account:
            return marks
        since = time
        if marks.unlinked_at is not None and marks.unlinked_at < time:
            since, marks = marks.unlinked_at, marks._replace(unlinked_at=None)
        accounts = sorted({*marks.accounts, (since, account)})
        return marks._replace(accounts=tuple(accounts[-MAX_ACCOUNTS_A_VISITOR:]))

    # A link that the account forgets would outlive the account's erasure.
    for oldest in set(receivers_marks.visitors).difference(with_visitor(receivers_marks).visitors):
        unlink(store, oldest, account, time)
    store.logs.change_marks(receiver, with_visitor)
    store.logs.change_marks(sender, with_account)
    move_history(store, sender)
    return True


def move_history(store: Store, visitor: Owner) -> None:
    """Copy a merged visitor's events to its accounts, and only then drop them."""

    def moved(history: History, marks: Marks) -> tuple[History, Marks]:
        times = history.records["time"].tolist()
        leaving = np.array([marks.account_at(time) is not None for time in times], np.bool_)
        records = (part := history.only(leaving)).records
        numbers = np.zeros(len(records), np.int32)
        admit(
            store, Arrivals([visitor], numbers, records, records["time"], part.lines()), moving=True
        )
        return history.only(~leaving), marks

    store.logs.change(visitor, moved)


def unlink(store: Store, visitor: str, account: str, time: int) -> None:
    """End the links made up to `time`. Only later events are taken, as the visitor's own."""
    store.logs.change_marks(Owner(visitor, True), partial(_unlinked, account=account, time=time))


def _unlinked(marks: Marks, account: str, time: int) -> Marks:
    # A span stays, under no name, so that its events reach no other account of the device.
    spans = tuple((at, "" if own == account and at <= time else own) for at, own in marks.accounts)
    if spans == marks.accounts:
        return marks
    if spans[-1][1]:
        return marks._replace(accounts=spans)
    ended = time if marks.unlinked_at is None else marks.unlinked_at
    if any(own for _, own in spans):
        return marks._replace(accounts=spans, unlinked_at=ended)
    return marks._replace(accounts=(), unlinked_at=None, erasure=max(marks.erasure, Erasure(ended)))
