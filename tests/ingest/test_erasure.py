"""What was erased stays so, and each copy of it goes."""

import time

import orjson
import pytest

from tests.harness import (
    DAY,
    START,
    App,
    anonymous,
    consuming,
    event,
    eventually,
    everything_in_redis,
    visit,
)
from tests.running import serving, upwell
from upwell.algorithms.registry import is_nothing
from upwell.bus.dead_letters import WITHHELD
from upwell.engine import scrubbing
from upwell.engine.connection import connect
from upwell.engine.embedded import private_redis
from upwell.ingest import routing
from upwell.schema import documents
from upwell.schema.messages import now_ms
from upwell.schema.receipts import Receipt
from upwell.settings import Settings
from upwell_services.cli.session import own_redis

RETRIED = {"item_id": "a", "type": "buy", "event_id": "order-1"}


@pytest.mark.parametrize("owner", [{"user_id": "u"}, {"anonymous_id": "u"}])
@pytest.mark.parametrize("first_time", [None, START])
def test_a_retry_with_the_same_event_id_stays_out(app, owner, first_time):
    app.send([RETRIED | owner | {"timestamp": first_time}])
    app.change_user("u", deleted=True)
    later = RETRIED | owner | {"item_id": "b", "event_id": "order-2"}
    assert app.send([RETRIED | owner, later]) == Receipt(too_old=1)
    assert app.held("u", "u") == ["b"]


def test_so_does_the_retry_of_an_event_that_the_erasure_overtook(app):
    in_flight = app.chunk("events", [RETRIED | {"user_id": "u"}])
    app.change_user("u", deleted=True)
    app.apply(in_flight)
    assert app.send([RETRIED | {"user_id": "u"}]) == Receipt(too_old=1)


@pytest.mark.parametrize("erased", ["ann", "phone"])
def test_so_does_what_a_merged_visitor_brought(app, erased):
    brought = [RETRIED | {"anonymous_id": "phone"}, anonymous("phone", "b", timestamp=START)]
    app.send(brought)
    app.change_user("ann", merge_from="phone")
    exported = app.stored()
    app.change_user(erased, deleted=True)
    assert app.send(brought + exported) == Receipt(too_old=4)
    assert app.stored() == []


def test_an_export_of_a_fast_clocks_events_stays_out(app):
    app.send([event("u", "a") | {"timestamp": now_ms() + DAY}])
    exported = app.stored()
    app.change_user("u", deleted=True)
    assert app.send(exported) == Receipt(too_old=1)


def test_a_fast_clocks_profile_changes_stay_out_and_new_ones_come_in(app):
    ahead = now_ms() + DAY
    changes = [{"attributes": {"email": n}, "updated_at": ahead + n} for n in range(2)]
    for change in changes:
        app.change_user("u", **change)
    assert set(app.stored("users")[0]) == {"user_id", "attributes", "updated_at"}
    app.change_user("u", deleted=True)
    assert [app.change_user("u", **change).too_old for change in changes] == [1, 1]
    assert app.stored("users") == []
    assert app.change_user("u", interests=["tea"], updated_at=now_ms() + 1) == Receipt()


def test_a_profile_keeps_only_the_stated_times_that_are_still_ahead():
    document = b""
    for time_ in range(100):
        change = {"user_id": "u", "interests": [time_], "updated_at": time_ + 3}
        document = documents.merged(document, [((time_, 0), change)])
    assert documents.times_ahead(document) == [100, 101, 102]


def test_a_merge_or_an_items_change_from_before_a_deletion_is_reported(app):
    app.change_user("tv", deleted=True)
    assert app.change_user("ann", merge_from="tv", updated_at=START) == Receipt(too_old=1)
    changes = [
        {"item_id": "a", "title": "Old", "updated_at": START},
        {"item_id": "a", "deleted": True},
    ]
    assert [app.send(own, "items") for own in (changes, changes[:1])] == [
        Receipt(),
        Receipt(deleted=1),
    ]


def test_a_copy_of_a_dated_erasure_spares_the_history_since(app):
    for expected in (Receipt(), Receipt(too_old=1)):
        assert app.change_user("u", deleted=True, updated_at=START) == expected
        app.send([{"user_id": "u", "item_id": "a", "type": "buy"}])
    assert app.held("u") == ["a", "a"]
    app.change_user("u", deleted=True, updated_at=START + 1)
    assert app.held("u") == []


def test_a_files_rows_with_no_time_bring_nothing_back(settings, tmp_path):
    (users := tmp_path / "users.csv").write_text("user_id,country\nann,DE\nbob,FR\n")
    (events := tmp_path / "events.csv").write_text("user_id,item_id,type\nann,a,buy\nbob,a,buy\n")
    with consuming(settings), serving(settings) as api:
        api.delete("/v1/users/ann?wait=true")
        for kind, file in (("users", users), ("events", events)):
            assert "erased history: 1." in upwell(settings, "import", kind, file).stdout
        assert api.get("/v1/users/ann").status_code == 404
        api.post("/v1/users?wait=true", json={"user_id": "ann", "interests": ["tea"]})
        upwell(settings, "import", "users", users)
        assert set(api.get("/v1/users/ann").json()) == {"user_id", "interests", "updated_at"}


def dated_by_a_slow_producer(app, kind, messages, keys):
    chunk = app.chunk(kind, messages, keys=keys)
    return chunk._replace(times=[now_ms() - 120_000] * len(messages), producer_dated=True)


def test_a_tombstone_stamped_early_erases_and_its_replay_spares_what_came_after(app):
    app.send([{"user_id": "u", "item_id": "a", "type": "view"}])
    app.change_user("u", attributes={"old": 1})
    anew = {"user_id": "u", "attributes": {"new": 1}}
    app.apply(chunk := dated_by_a_slow_producer(app, "users", [None, anew], [b"u", b"u"]))
    time.sleep(0.002)
    app.send([{"user_id": "u", "item_id": "b", "type": "view"}])
    app.apply(chunk)
    assert (app.held("u"), app.stored("users")[0]["attributes"]) == (["b"], {"new": 1})


def test_an_items_tombstone_stamped_early_deletes(app):
    app.send([{"item_id": item, "title": "Old"} for item in "ab"], "items")
    messages = [None, None, {"item_id": "b", "title": "New"}]
    app.apply(dated_by_a_slow_producer(app, "items", messages, [b"a", b"b", b"b"]))
    assert app.ids() == ["b"]


def test_segments_delete_erases(settings):
    mappings = {"segment": {"preset": "segment"}}
    with consuming(settings), serving(settings, mappings=mappings) as api:
        api.post("/v1/events?wait=true", json=event("ann", "a"))
        reply = api.post("/v1/webhooks/segment", json={"type": "delete", "userId": "ann"})
        assert reply.json()["accepted"] == 1
        eventually(lambda: not api.get("/v1/users/ann/export").json()["events"])
        api.post("/v1/events?wait=true", json=[event("7", "a"), anonymous("7", "b")])
        api.post("/v1/webhooks/segment", json={"type": "delete", "anonymousId": "7"})
        eventually(lambda: not api.get("/v1/visitors/7/export").json()["events"])
        assert api.get("/v1/users/7/export").json()["events"]


def test_erasing_a_merged_visitor_takes_its_events_from_each_account(app):
    app.send([anonymous("tv", "before"), anonymous("phone", "other device"), event("ann", "own")])
    for visitor in ("tv", "phone"):
        app.change_user("ann", merge_from=visitor)
    app.send([anonymous("tv", "after")])
    app.change_user("bob", merge_from="tv")
    app.send([anonymous("tv", "bob's"), event("bob", "signed in", anonymous_id="tv")])
    app.change_user("tv", deleted=True)
    app.send([anonymous("tv", "anew")])
    assert (app.held("ann"), app.held("bob")) == (["other device", "own"], ["signed in"])
    assert app.held("tv", "tv") == ["anew"]


def test_an_event_on_its_way_to_an_account_does_not_slip_past_its_visitors_erasure(
    app, monkeypatch
):
    app.change_user("ann", merge_from="tv")
    in_flight, follow = app.chunk("events", [anonymous("tv", "a")]), routing.Routes.follow_merges

    def erased_meanwhile(*arguments):
        monkeypatch.undo()
        followed = follow(*arguments)
        with connect(app.settings) as connection:
            (other := App(connection)).apply(other.chunk("users", [None], 1, [b"tv"]))
        return followed

    monkeypatch.setattr(routing.Routes, "follow_merges", erased_meanwhile)
    app.apply(in_flight)
    assert app.stored() == []


def test_a_device_goes_on_as_a_visitor_once_its_last_account_is_erased(app):
    app.change_user("ann", merge_from="tv")
    app.send([anonymous("tv", "ann's")])
    app.change_user("bob", merge_from="tv")
    app.send([bobs := anonymous("tv", "bob's", timestamp=now_ms())])
    app.change_user("bob", deleted=True)
    app.send([bobs, anonymous("tv", "next")])
    assert app.held(visitor="tv") == ["next"]
    app.change_user("cat", merge_from="tv")
    assert [app.held(name) for name in ("ann", "bob", "cat")] == [["ann's"], [], ["next"]]


def test_a_replayed_erasure_spares_a_later_merge_and_a_later_account(app):
    app.send([event("ann", "old"), anonymous("7", "a guest's")])
    time.sleep(0.002)
    app.apply(erasures := app.chunk("users", [None, None], keys=[b"ann", b"7"]))
    app.change_user("ann", merge_from="tv")
    app.send([event("7", "imported")])
    app.apply(erasures)
    app.send([anonymous("tv", "new")])
    assert (app.held("ann"), app.held("7")) == (["new"], ["imported"])


def test_dead_letters_stop_showing_an_erased_user(any_bus_settings):
    settings = any_bus_settings
    bad = [
        orjson.dumps(event("secret", "a", "unknown")),
        b'{"userId": "secret", "item_id": "a", "type": "view"}',
        b'{"user_id": "secret", "item_id": \xff',
        b'{"userId": "secret", "session_id": "s", "item_id": "a", "type": "unknown"}',
        orjson.dumps(orjson.dumps(event("secret", "a")).decode()),
        orjson.dumps(event("secret", "a")).decode().encode("utf-16"),
        orjson.dumps(event("other", "secret", "unknown")),
    ]
    with consuming(settings) as connection, serving(settings) as api:
        offsets = connection.bus.publish("events", [(b"k", payload) for payload in bad])
        eventually(lambda: not connection.backlog(offsets))
        api.delete("/v1/users/secret?wait=true")
        served = api.get("/v1/dead-letters").json()["letters"][::-1]
        printed = list(map(orjson.loads, upwell(settings, "dead-letters").stdout.splitlines()))
        assert served == printed
        assert [letter["reason"] == WITHHELD for letter in served] == [True] * 6 + [False]
        assert "secret" not in str(served[:6])
        scrubbing.scrub_if_due(connection.store, settings)
        left = len(list(connection.bus.dead_letters()))
        assert left == (7 if settings.kafka_bootstrap_servers else 1)


def in_files(folder):
    return b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())


def test_the_private_redis_drops_the_erased_from_its_file(tmp_path, monkeypatch):
    settings = Settings(data_dir=tmp_path)
    with private_redis(tmp_path), connect(settings) as connection:
        (app := App(connection)).send([event("secret", "a"), event("hidden", "a")])
        app.change_user("secret", deleted=True)
        assert b"secret" in in_files(tmp_path)
        scrubbing.scrub_if_due(app.store, settings)
        eventually(lambda: b"secret" not in in_files(tmp_path))
        app.change_user("hidden", deleted=True)
        scrubbing.scrub_if_due(app.store, settings)
        assert b"hidden" in in_files(tmp_path)  # not twice in ten minutes
    with own_redis(settings):
        pass
    assert b"hidden" not in in_files(tmp_path)


@pytest.mark.parametrize("still_enabled", [True, False])
def test_the_next_refresh_leaves_no_history_in_a_model(make_app, still_enabled):
    app = make_app(strategies=["social", "user-knn"])
    app.send(visit("secret", "abc") + visit("other", "ab"))
    app.refresh()
    app.change_user("secret", deleted=True)
    if not still_enabled:
        app.settings = app.settings.model_copy(update={"strategies": []})
    app.refresh()
    manifests, only_theirs = app.store.snapshots.manifests(), app.store.items.ids["c"]
    for name in ("social", "user-knn"):
        arrays = app.store.snapshots.load(manifests[name])
        held = [own for key, own in arrays.items() if key.endswith(("history_items", "items"))]
        assert is_nothing(arrays) != still_enabled
        assert bool(held) == still_enabled
        assert not any(only_theirs in items for items in held)
    assert b"secret" not in everything_in_redis(app)
