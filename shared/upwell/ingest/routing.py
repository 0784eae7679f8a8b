"""Decides whose log each event belongs in, and whether that owner's marks bar it."""

from functools import partial

import numpy as np
import orjson

from upwell.base.arrays import Array, Mask
from upwell.ingest.records import Arrivals, note_of, visitor_field
from upwell.schema import layout
from upwell.schema.owners import Owner
from upwell.store.logs import Logs
from upwell.store.marks import Marks

NOBODY = -1


class Routes:
    """An event starts with its sender. A merge hands it to an account, or to NOBODY.

    `ageless` events cannot show that they are newer than an erasure. `moving` ones were stored
    already, so that their sender's trimming does not bar them.
    """

    def __init__(self, logs: Logs, arrivals: Arrivals, ageless: Mask, *, moving: bool) -> None:
        self._logs, self._arrivals, self._ageless, self._moving = logs, arrivals, ageless, moving
        self._numbers_of: dict[Owner, int] = {}
        self.owners = list(arrivals.owners)
        self.numbers = arrivals.owner_numbers.copy()  # by event, into `owners`

    def follow_merges(self, events: Array, marks: Marks) -> bool:
        """Given one owner's events and marks. Returns whether any event now goes elsewhere."""
        if not marks.accounts:
            return False
        records, sender = self._arrivals.records[events], self.numbers[events[0]]
        trimmed = marks.trimmed(records) & (not self._moving)
        holders = self._holders(records, marks)
        for event, (time, identity), is_trimmed in zip(
            events.tolist(), records[["time", "identity"]].tolist(), trimmed.tolist(), strict=True
        ):
            if (account := holders.get(identity) or marks.account_at(time)) is None:
                continue
            if account and not is_trimmed:
                self._name_sender(event)
                self.numbers[event] = self._number_of(Owner(account))
            else:
                self.numbers[event] = NOBODY
        return bool((self.numbers[events] != sender).any())

    def barred(self, events: Array, marks: Marks) -> Mask:
        """Given one owner's events and marks."""
        if marks.bar_nothing:
            return np.zeros(len(events), np.bool_)
        return marks.trimmed(self._arrivals.records[events]) | self._erased(events, marks)

    def of_erased_visitors(self, events: Array) -> Array:
        """Those of these events that were handed to an account by a visitor who is now erased.

        Ask after opening the accounts' logs. An erasure then either shows here, or rewrites the
        account later, and finds the events there or makes their append fail.
        """
        senders = self._arrivals.owner_numbers
        handed = events[self.numbers[events] != senders[events]]
        visitors = np.unique(senders[handed]).tolist()
        found = [handed[:0]]
        opened = self._logs.open([self.owners[visitor] for visitor in visitors], with_logs=False)
        for index, marks in opened.marked.items():
            if not marks.bar_nothing:
                own = handed[senders[handed] == visitors[index]]
                found.append(own[self._erased(own, marks)])
        return np.concatenate(found)

    def remember(self, refused: Mask) -> None:
        """An event that an erasure overtook must stay out when it is sent again, later."""
        records = self._arrivals.records
        undated = records["flags"] & (layout.STAMPED | layout.NAMELESS) == 0
        events = np.flatnonzero(refused & undated & ~self._ageless)
        for number in np.unique(self._arrivals.owner_numbers[events]).tolist():
            own = records[events[self._arrivals.owner_numbers[events] == number]]
            self._logs.change_marks(self.owners[number], partial(Marks.forgetting, records=own))

    def _holders(self, records: Array, marks: Marks) -> dict[int, str]:
        """Which account of a shared device holds each event already, by its identity.

        A copy with no time of its own comes with a later one, and would go to the next account.
        """
        undated = records["identity"][records["flags"] & (layout.STAMPED | layout.NAMELESS) == 0]
        if len(marks.accounts) < 2 or not len(undated):
            return {}
        accounts = sorted({Owner(account) for _, account in marks.accounts if account})
        return {
            identity: history.owner.id
            for history in self._logs.histories(accounts, with_notes=False)
            for identity in np.intersect1d(history.records["identity"], undated).tolist()
        }

    def _erased(self, events: Array, marks: Marks) -> Mask:
        erased = marks.erased(self._arrivals.records[events])
        return erased | self._ageless[events] if marks.was_erased else erased

    def _number_of(self, owner: Owner) -> int:
        if not self._numbers_of:
            self._numbers_of = {own: number for number, own in enumerate(self.owners)}
        if owner not in self._numbers_of:
            self._numbers_of[owner] = len(self.owners)
            self.owners.append(owner)
        return self._numbers_of[owner]

    def _name_sender(self, event: int) -> None:
        """So that erasing the visitor can find the event in the account's log."""
        flags, notes = self._arrivals.records["flags"], self._arrivals.notes
        sender = {visitor_field(flags[event]): self.owners[self.numbers[event]].id}
        notes[event] = note_of(sender | orjson.loads(notes.get(event, b"{}")))
        flags[event] |= layout.NOTED
