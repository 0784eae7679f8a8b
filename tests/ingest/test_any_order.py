"""Events, retries, merges, erasures, trimming, imports, backups and restores, in any order."""

import copy
import itertools
from types import SimpleNamespace

import hypothesis
import pytest
from hypothesis import strategies as st
from hypothesis.stateful import (
    Bundle,
    RuleBasedStateMachine,
    invariant,
    rule,
    run_state_machine_as_test,
)

from tests.harness import DAY, START
from tests.plain_store import PlainStore, milliseconds
from upwell.ingest.rebuild import rebuild
from upwell.ingest.restoring import restore_record
from upwell.store.backup import write_backup

LIMIT, SECOND = 10, 1000
ids = st.sampled_from("12")  # each is both an account's and a visitor's
clocks = st.sampled_from(["right", "slow", "fast", "absent"])
types = st.sampled_from(["view", "cart", "impression", "buy", "like"])


class AnyOrder(RuleBasedStateMachine):
    batches, files, backups = Bundle("batches"), Bundle("files"), Bundle("backups")

    def __init__(self, make_app, clock, folder):
        super().__init__()
        self.make_app, self.clock, self.folder = make_app, clock, folder
        self.app, self.plain = make_app(events_per_user=LIMIT), PlainStore(LIMIT)
        self.serials = itertools.count(1)

    def later(self):
        self.clock.now += SECOND
        return self.clock.now

    def deliver(self, events, *, from_file=False):
        expected = self.plain.add_events(events, self.later())
        receipt = self.app.send(events, from_file=from_file)
        assert len(events) - receipt.duplicates - receipt.too_old == expected

    @rule(
        target=batches,
        owner=st.sampled_from(["user_id", "anonymous_id"]),
        user=ids,
        kind=types,
        clock=clocks,
        named=st.booleans(),
        count=st.sampled_from([1, 2, 7, 12]),
    )
    def send(self, owner, user, kind, clock, named, count):
        events = []
        for n in itertools.islice(self.serials, count):
            event = {owner: user, "item_id": f"i{n % 5}", "type": kind, "context": {"n": n}}
            if named or clock == "absent":
                event["event_id"] = f"e{n}"
            if clock != "absent":
                skew = {"right": 0, "slow": -DAY, "fast": DAY}[clock]
                event["timestamp"] = self.clock.now + skew + n % SECOND + 1
            events.append(event)
        self.deliver(events)
        return events

    @rule(events=batches)
    def retry(self, events):
        self.deliver(events)

    @rule(user=ids, name=st.sampled_from("xy"))
    def change_profile(self, user, name):
        attributes = {name: next(self.serials)}
        self.plain.set_attributes(user, attributes, self.later())
        self.app.change_user(user, attributes=attributes)

    @rule(visitor=ids, account=ids)
    def merge(self, visitor, account):
        account = self.plain.visitors[visitor].account or account
        self.later()
        refused = self.app.change_user(account, merge_from=visitor).rejected
        assert self.plain.merge(visitor, account) == (not refused)

    @rule(user=ids, visitor_only=st.booleans())
    def erase(self, user, visitor_only):
        (self.plain.erase_visitor if visitor_only else self.plain.erase)(user, self.later())
        self.app.change_user(user, deleted=True, visitor_only=visitor_only)

    @rule(target=files)
    def export(self):
        return self.app.stored(), self.app.stored("users")

    @rule(file=files)
    def import_again(self, file):
        events, users = file
        if events:
            self.deliver(events, from_file=True)
        for user in users:
            time = milliseconds(user["updated_at"])
            self.plain.set_attributes(user["user_id"], user.get("attributes", {}), time)
            self.app.send([user], "users", from_file=True)

    @rule(target=backups)
    def back_up(self):
        write_backup(self.app.store, path := self.folder / str(next(self.serials)))
        return path, copy.deepcopy(self.plain), self.app.offsets.copy()

    @rule(backup=backups)
    def restore(self, backup):
        path, plain, offsets = backup
        self.plain, self.app = copy.deepcopy(plain), self.make_app(events_per_user=LIMIT)
        self.app.offsets = offsets.copy()
        restore_record(self.app.store, self.app.connection.bus, path, self.app.settings)
        assert rebuild(self.app.store, self.app.settings) == len(plain.events())

    @invariant()
    def holds_what_the_plain_store_does(self):
        held = []
        for event in self.app.stored():
            owner = "user_id" if "user_id" in event else "anonymous_id"
            held.append((owner, event[owner], event["context"]["n"]))
        assert sorted(held) == self.plain.events()
        users = self.app.stored("users")
        profiles = {user["user_id"]: user["attributes"] for user in users if "attributes" in user}
        assert profiles == self.plain.profiles()


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=START, time_ns=lambda: clock.now * 1_000_000)
    monkeypatch.setattr("upwell.schema.messages.time", clock)
    return clock


def test_upwell_holds_what_a_plain_store_would(make_app, clock, tmp_path, monkeypatch):
    monkeypatch.setattr("upwell.ingest.rebuild._wait_for_consumers", lambda *_: None)
    run_state_machine_as_test(
        lambda: AnyOrder(make_app, clock, tmp_path),
        settings=hypothesis.settings(max_examples=25, stateful_step_count=40),
    )
