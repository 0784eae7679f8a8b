"""Going back in time, rebuilding, backups, dead letters and expiry."""

import threading

import orjson
import pytest

from tests.harness import DAY, App, consuming, event, eventually, places, random_events, visit
from tests.running import upwell
from upwell.engine.connection import connect
from upwell.engine.delivery import Delivery
from upwell.errors import UpwellError
from upwell.feedback.agreement import agree
from upwell.ingest.expiry import expire
from upwell.ingest.rebuild import rebuild
from upwell.schema.messages import now_ms
from upwell.schema.receipts import Receipt
from upwell.store.backup import copy_of
from upwell.store.counts import OffsetsMovedError


def deliver(connection, messages, kind="events"):
    delivery = Delivery(connection, kind)
    delivery.send([orjson.dumps(message) for message in messages])
    return delivery.wait()


def changed(settings, **changes):
    return type(settings)(**settings.model_dump(include={"redis_url", "namespace"}) | changes)


def saved(app, shard):
    """A function that takes one shard back to now, as when its node restarts from a snapshot."""
    server = app.store.server
    commands = [command for place in places(app, shard) for command in copy_of(server, place)]

    def go_back():
        server.call("DEL", *(server.key(*place) for place in places(app, shard)))
        server.run([(name, server.key(s, key), *rest) for name, s, key, *rest in commands])

    return go_back


@pytest.mark.usefixtures("uncompacted")
@pytest.mark.parametrize("shard", ["meta", "3", "*"])
def test_one_shard_or_all_going_back_is_mended_from_the_bus(make_app, shard):
    app, clean = make_app(), make_app()
    events = random_events(4, 200, items=20) + random_events(5, 400, items=60)
    app.send(events[:220])
    go_back = saved(app, shard)
    lost = app.chunk("events", events[220:500])
    app.apply(lost)
    app.send([{"item_id": "i1", "available": False}], "items")
    app.ids()
    go_back()
    with pytest.raises(OffsetsMovedError):
        app.apply(later := app.chunk("events", events[500:]))
    app.store.items.restore()
    for start in range(0, 280, 40):  # in other batches, so that the feed's old numbers come again
        app.apply(lost.part(start, start + 40))
    app.apply(later)
    clean.send(events)
    assert app.popularity() == pytest.approx(clean.popularity(), abs=2e-3)
    assert len(app.stored()) == len(clean.stored())
    assert ("i1" in app.ids(n=100)) == (shard != "3")


def test_a_stream_that_lacks_what_is_needed_says_what(settings):
    with consuming(settings) as connection:
        deliver(connection, [event("u", "a")])
        go_back = saved(App(connection), "5")
        deliver(connection, visit("v", "bc"))
        eventually(
            lambda: (
                not connection.store.server.call(
                    "XLEN", connection.store.server.key("bus", "events")
                )
            )
        )
        go_back()
        deliver(connection, [event("w", "d")])
        (letter,) = connection.bus.dead_letters()
    assert orjson.loads(letter)["reason"] == "the events stream no longer holds offsets 1 to 2"


def test_a_rebuild_under_traffic_equals_a_fresh_count_with_the_new_weights(
    settings, make_app, uncompacted
):
    events, weights = (
        random_events(6, 1500),
        {"event_weights": {"view": 2.5}, "rating_scale": (1, 5)},
    )
    with consuming(settings) as connection, connect(settings) as other, connect(settings) as reader:
        deliver(connection, events[:500])
        agree(connection.store, settings)
        live = App(reader)
        with pytest.raises(UpwellError, match=r"event_weights\.view is 2\.5 here and 1 in Redis"):
            agree(other.store, changed(settings, **weights))
        rebuilding = threading.Thread(
            target=rebuild, args=(other.store, changed(settings, **weights))
        )
        for start in range(500, len(events), 25):
            if start == 600:
                rebuilding.start()
            deliver(connection, events[start : start + 25])
            assert len(live.ids()) == 10
        rebuilding.join()
        agree(other.store, changed(settings, **weights))
        clean = make_app(**weights)
        clean.send(events)
        assert live.popularity() == pytest.approx(clean.popularity(), abs=5e-3)
        assert live.pairs() == pytest.approx(clean.pairs(), abs=5e-3)
        assert not [key for _, key in places(live) if key.startswith("row:0:")]


def test_flagged_accounts_leave_later_counts_and_rebuilds(app, monkeypatch):
    app.send([event("bot", "spam"), event("ann", "a", minute=1)])
    monkeypatch.setattr("upwell.training.refresh.flagged", lambda log, _: log.owners[:1])
    app.refresh()
    app.send([event("bot", "more")])
    assert app.popularity() == {"spam": 1, "a": 1}
    rebuild(app.store, app.settings)
    assert app.popularity() == {"a": 1}
    assert app.ids("bot") == ["a"]


def test_one_account_adds_only_so_much_in_a_day(app):
    app.send([event("bot", f"i{n}", minute=n / 1000) for n in range(5000)])
    assert 512 < sum(app.popularity().values()) < 1024


def test_a_backup_moves_to_kafka_with_nothing_lost(settings, kafka_settings, tmp_path):
    target = kafka_settings.model_copy(update={"namespace": f"{settings.namespace}-moved"})
    events = [
        *random_events(7, 300),
        {"anonymous_id": "v", "item_id": "x", "type": "view", "context": {"a": 1}},
    ]
    with consuming(settings) as connection:
        deliver(connection, events)
        deliver(
            connection,
            [{"item_id": "i1", "title": "One"}, {"item_id": "i2", "deleted": True}],
            "items",
        )
        deliver(
            connection,
            [{"user_id": "u1", "merge_from": "v"}, {"user_id": "u2", "deleted": True}],
            "users",
        )
    with connect(settings) as source, connect(target) as moved:
        source.bus.publish("events", [(b"", orjson.dumps(event("waiting", "i1")))])
        assert upwell(settings, "backup", tmp_path / "copy").returncode == 0
        (tmp_path / "short").write_bytes((tmp_path / "copy").read_bytes()[:-20])
        assert "not a whole Upwell backup" in upwell(target, "restore", tmp_path / "short").stderr
        assert (done := upwell(target, "restore", tmp_path / "copy")).returncode == 0, done.stderr
        assert "holds data" in upwell(target, "restore", tmp_path / "copy").stderr
        with consuming(settings):
            eventually(lambda: any(own["user_id"] == "waiting" for own in App(source).stored()))
        for kind in ("events", "items", "users"):
            assert sorted(map(str, App(moved).stored(kind))) == sorted(
                map(str, App(source).stored(kind))
            )
        assert "i2" not in App(moved).ids(n=100)
        with consuming(target) as connection:
            erased = sum(own.get("user_id") == "u2" for own in events)
            assert deliver(connection, events[:-1]) == Receipt(len(events) - 1 - erased, erased)


def test_dead_letters_are_listed_and_replayed_once(any_bus_settings):
    settings, types = any_bus_settings, {"event_weights": {"listen": 2}}
    with consuming(settings) as connection:
        deliver(connection, [{"user_id": "u", "item_id": "a", "type": "listen"}, {"item_id": "b"}])
    letters = [orjson.loads(line) for line in upwell(settings, "dead-letters").stdout.splitlines()]
    assert ["unknown type" in letter["reason"] for letter in letters] == [True, False]
    with consuming(
        settings.model_copy(update={"event_weights": settings.event_weights | {"listen": 2}})
    ) as connection:
        for _ in range(2):
            assert (
                upwell(settings, "dead-letters", "--replay", **types).stdout
                == "Replayed 1. Still refused: 1.\n"
            )
        assert [own["type"] for own in App(connection).stored()] == ["listen"]


def test_idle_visitors_and_the_rows_of_gone_items_expire_and_nothing_else(app, monkeypatch):
    visitor = [
        own | {"user_id": None, "anonymous_id": "idle"} for own in visit("", ["listed", "gone"])
    ]
    app.send([*visitor, event("account", "listed")])
    app.send([{"item_id": "listed"}], "items")
    for days, users in ((0, 3), (89, 3), (91, 1)):
        monkeypatch.setattr("upwell.ingest.expiry.now_ms", lambda days=days: now_ms() + days * DAY)
        expire(app.store, app.settings)
        assert len(app.stored()) == users
    assert app.stored()[0]["user_id"] == "account"
    assert {item for item, _, _ in app.pairs()} == {"listed"}
