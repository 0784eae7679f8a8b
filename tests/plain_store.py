"""What Upwell should hold on people, worked out the obvious way, in dicts.

An event's `context["n"]` is its identity. A visitor is linked to one account at a time.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

ALLOWANCE = {"impression": "impressions", "view": "light", "cart": "light"}


class Kept(NamedTuple):
    time: int
    allowance: str
    visitor: str | None  # who brought it


@dataclass
class Person:
    events: dict = field(default_factory=dict)  # by identity, in the order of their arrival
    trimmed_to: dict = field(default_factory=dict)  # by allowance
    erased_at: int = 0
    erased_events: set = field(default_factory=set)
    account: str | None = None  # of a visitor
    registered: bool = False  # an account that has a profile, even an empty one
    profile: dict = field(default_factory=dict)  # each attribute's time and value

    def refuses(self, identity, event):
        too_old = event.time <= max(self.erased_at, self.trimmed_to.get(event.allowance, 0))
        return too_old or identity in self.erased_events

    def trim(self, limit):
        for allowance in {event.allowance for event in self.events.values()}:
            own = [n for n, event in self.events.items() if event.allowance == allowance]
            if len(own) > 1.1 * limit:
                for identity in sorted(own, key=lambda n: self.events[n].time)[:-limit]:
                    self.trimmed_to[allowance] = self.events.pop(identity).time

    def erase(self, now):
        self.erased_events |= self.events.keys()
        self.events, self.profile, self.erased_at, self.account = {}, {}, now, None


def milliseconds(time):
    return round(datetime.fromisoformat(time).timestamp() * 1000) if isinstance(time, str) else time


class PlainStore:
    def __init__(self, limit):
        self.limit = limit
        self.accounts, self.visitors = defaultdict(Person), defaultdict(Person)

    def add_events(self, messages, now):
        """Returns how many were new."""
        owners, added = [], 0
        for message in sorted(messages, key=lambda own: milliseconds(own.get("timestamp", now))):
            identity, time = message["context"]["n"], milliseconds(message.get("timestamp", now))
            visitor = None if "user_id" in message else message["anonymous_id"]
            event = Kept(min(time, now), ALLOWANCE.get(message["type"], "lasting"), visitor)
            sender = self.visitors[visitor] if visitor else self.accounts[message["user_id"]]
            owner = self.accounts[sender.account] if sender.account else sender
            if sender is owner or event.time > sender.trimmed_to.get(event.allowance, 0):
                owners.append(owner)
            refused = sender.refuses(identity, event) or owner.refuses(identity, event)
            if not refused and identity not in owner.events:
                owner.events[identity] = event
                added += 1
        for owner in owners:
            owner.trim(self.limit)
        return added

    def set_attributes(self, user, attributes, time):
        if time > (account := self.accounts[user]).erased_at:
            account.registered = True
            for name, value in attributes.items():
                if time >= account.profile.get(name, (0,))[0]:
                    account.profile[name] = (time, value)

    def merge(self, visitor_id, account_id):
        """Returns whether it was allowed."""
        is_other_account = visitor_id != account_id and self.is_account(visitor_id)
        if is_other_account and not self.is_visitor(visitor_id):
            return False
        visitor, account = self.visitors[visitor_id], self.accounts[account_id]
        for identity, event in sorted(visitor.events.items(), key=lambda own: own[1].time):
            if not account.refuses(identity, event):
                account.events.setdefault(identity, event)
        visitor.events, visitor.account, account.registered = {}, account_id, True
        return True

    def erase(self, user, now):
        is_account, is_visitor = self.is_account(user), self.is_visitor(user)
        is_visitor |= self.visitors[user].erased_at > self.accounts[user].erased_at
        if is_account or not is_visitor:
            self.erase_account(user, now)
        if not is_account:
            self.erase_visitor(user, now)

    def erase_account(self, user, now):
        for visitor in [own for own, person in self.visitors.items() if person.account == user]:
            self.erase_visitor(visitor, now)
        self.accounts[user].registered = False
        self.accounts[user].erase(now)

    def erase_visitor(self, user, now):
        if (visitor := self.visitors[user]).account:
            account = self.accounts[visitor.account]
            for identity in [n for n, event in account.events.items() if event.visitor == user]:
                visitor.events[identity] = account.events.pop(identity)
                account.erased_events.add(identity)
        visitor.erase(now)

    def is_account(self, user):
        return bool(self.accounts[user].events or self.accounts[user].registered)

    def is_visitor(self, user):
        return bool(self.visitors[user].events or self.visitors[user].account)

    def events(self):
        people = {"user_id": self.accounts, "anonymous_id": self.visitors}
        return sorted(
            (kind, user, identity)
            for kind, own in people.items()
            for user, person in own.items()
            for identity in person.events
        )

    def profiles(self):
        return {
            user: {name: value for name, (_, value) in person.profile.items()}
            for user, person in self.accounts.items()
            if person.profile
        }
