"""Erases accounts and visitors. Every step is safe to repeat.

The mark comes first, so that no consumer admits what is being erased. The links between an account
and its visitors go last, since a second attempt needs them to find the rest.
"""

from collections import defaultdict
from functools import partial

import numpy as np
import orjson

from upwell.base.arrays import Array
from upwell.feedback import rating_scale
from upwell.feedback.experiments import unit_of
from upwell.ingest.folding import say_farewell
from upwell.ingest.merging import is_account, is_visitor, unlink
from upwell.ingest.records import visitor_field
from upwell.schema import layout
from upwell.schema.documents import times_ahead
from upwell.schema.messages import Message
from upwell.schema.owners import Owner
from upwell.store.logs import History
from upwell.store.marks import Erasure, Marks, message_print
from upwell.store.store import Store


def owners_to_erase(store: Store, message: Message, position: int) -> list[Owner]:
    """The account of this id if there is one, and else the visitor.

    With neither, it is both: their events may still be on the bus, or in a file. A message that
    is read again reaches whom it did before, and a copy of one that was applied reaches nobody.
    """
    user, own_print = message["user_id"], message_print(message.get("updated_at"), erases=True)
    account, visitor = Owner(user), Owner(user, True)
    named = [visitor] if message.get("visitor_only") else [account, visitor]
    marks = dict(zip(named, store.logs.marks(named), strict=True))
    if reached := [owner for owner in named if marks[owner].erasure.follows(position)]:
        return named if marks[reached[0]].erasure.of_both else reached
    if any(own_print in own.forgotten for own in marks.values()):
        return []
    if account in named and is_account(store, user):
        return [account]
    if account in named and not is_visitor(store, user):
        was_a_visitor = marks[visitor].erasure.time > marks[account].erasure.time
        return [visitor] if was_a_visitor else named
    return [visitor]


def mark_erased(store: Store, owner: Owner, erasure: Erasure, updated_at: int | None) -> Marks:
    """Returns the marks in force. A message that is read again keeps the time that it had."""
    (profile,) = store.profiles.of([owner])
    prints = [message_print(time, erases=False) for time in times_ahead(profile)]
    prints += [] if updated_at is None else [message_print(updated_at, erases=True)]

    def marked(marks: Marks) -> Marks:
        if marks.erasure.follows(erasure.position):
            return marks
        latest = erasure._replace(time=max(erasure.time, marks.erasure.time))
        return marks._replace(erasure=latest, forgotten=marks.forgotten.union(prints))

    return marked(store.logs.change_marks(owner, marked))


def erase_marked(store: Store, owner: Owner) -> None:
    """Drop everything of an owner's up to the erasure in its marks, but for the profile."""
    (marks,) = store.logs.marks([owner])
    if owner.is_visitor:
        _erase_visitor(store, owner, marks)
    else:
        _erase_account(store, owner, marks)


def _erase_account(store: Store, account: Owner, marks: Marks) -> None:
    time, (history,) = marks.erasure.time, store.logs.histories([account])
    records, brought = history.records, _by_visitor(history)
    visitors = [Owner(visitor, True) for visitor in marks.visitors]
    for visitor in visitors:
        _forget(store, visitor, records[brought[visitor.id]], time)
        unlink(store, visitor.id, account.id, time)
    _drop_own(store, account)
    _forget_traces(store, [account, *visitors])
    ended = {
        visitor.id
        for visitor, own in zip(visitors, store.logs.marks(visitors), strict=True)
        if account.id not in dict(own.accounts).values()
    }
    store.logs.change_marks(account, partial(_without_visitors, visitors=ended))


def _erase_visitor(store: Store, visitor: Owner, marks: Marks) -> None:
    time = marks.erasure.time
    later = tuple((since, account) for since, account in marks.accounts if since > time)
    accounts = sorted({Owner(own) for since, own in marks.accounts if own and since <= time})

    def without_its_events(history: History, own: Marks) -> tuple[History, Marks]:
        records, dropped = history.records, np.zeros(len(history.records), np.bool_)
        dropped[_by_visitor(history)[visitor.id]] = True
        dropped &= records["time"] <= time
        _forget(store, visitor, records[dropped], time)
        if history.owner.id not in dict(later).values():
            own = _without_visitors(own, {visitor.id})
        # An export gave these as the account's events, and the account has no time to bar them by.
        return history.only(~dropped), own.forgetting(records[dropped])

    for account in accounts:
        _withdraw_votes(store, *store.logs.change(account, without_its_events))
    _drop_own(store, visitor)
    _forget_traces(store, [visitor])
    say_farewell(store, accounts)  # the recent acts do not tell which of theirs the visitor made
    store.logs.change_marks(visitor, partial(_without_links, time=time))


def _drop_own(store: Store, owner: Owner) -> None:
    def emptied(history: History, marks: Marks) -> tuple[History, Marks]:
        dropped = (records := history.records)["time"] <= marks.erasure.time
        return history.only(~dropped), marks.forgetting(_unbarred_by_time(records[dropped]))

    _withdraw_votes(store, *store.logs.change(owner, emptied))


def _forget(store: Store, visitor: Owner, brought: Array, time: int) -> None:
    """A copy of an event that a visitor brought to an account comes under the visitor's id."""
    if len(records := _unbarred_by_time(brought[brought["time"] <= time])):
        store.logs.change_marks(visitor, partial(Marks.forgetting, records=records))


def _unbarred_by_time(records: Array) -> Array:
    """Those whose copies may come with a later time: all but the ones known by their own."""
    return records.compress(records["flags"] & (layout.STAMPED | layout.NAMED) != layout.STAMPED)


def _forget_traces(store: Store, owners: list[Owner]) -> None:
    for owner in owners:
        store.experiments.forget(unit_of(owner.id))
    say_farewell(store, owners)


def _withdraw_votes(store: Store, old: History, new: History) -> None:
    had, has = (rating_scale.votes_in(history.records).among() for history in (old, new))
    if change := rating_scale.tallied(b"", has - had):
        store.counts.add_votes(change)


def _by_visitor(history: History) -> defaultdict[str, list[int]]:
    """The indices of an account's records, by the visitor who brought them."""
    flags, found = history.records["flags"].tolist(), defaultdict(list)
    for index, line in history.lines().items():
        if flags[index] & layout.BY_VISITOR:
            found[orjson.loads(line)[visitor_field(flags[index])]].append(index)
    return found


def _without_visitors(marks: Marks, visitors: set[str]) -> Marks:
    return marks._replace(visitors=tuple(own for own in marks.visitors if own not in visitors))


def _without_links(marks: Marks, time: int) -> Marks:
    later = tuple((since, account) for since, account in marks.accounts if since > time)
    return marks._replace(accounts=later, unlinked_at=marks.unlinked_at if later else None)
