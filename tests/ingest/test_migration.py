"""What the release stored, in Redis and in backups, opens whole."""

import contextlib
import itertools
from pathlib import Path

import orjson
import pytest

from tests.formats import contents
from tests.harness import App, event, everything_in_redis, places
from tests.running import upwell
from upwell.doctor.examination import examine
from upwell.engine.connection import connect
from upwell.errors import UnavailableError, UpwellError
from upwell.ingest.migration import migrate
from upwell.schema.layout import FORMAT, NEXT, STAMPED, unpack
from upwell.schema.owners import digest_of, shard_of
from upwell.schema.receipts import Receipt
from upwell.store.backup import load_backup
from upwell.store.format_1 import OLD_RECORD
from upwell.store.server import Server
from upwell.store.store import Store

FIXTURES = Path(__file__).parents[1] / "formats"
LISTEN = {"listen": 2}


@pytest.fixture
def old(settings):
    """A namespace as the release left it."""
    weights = settings.event_weights | LISTEN
    own = settings.model_copy(
        update={"events_per_user": contents.EVENTS_PER_USER, "event_weights": weights}
    )
    with contextlib.closing(Server(own.redis_url.get_secret_value(), own.namespace)) as server:
        load_backup(server, FIXTURES / "1.gz")
        yield own, Store(server)


def exported_by_the_release(kind):
    lines = map(orjson.loads, (FIXTURES / "1.jsonl").read_bytes().splitlines())
    messages = [message for own, message in lines if own == kind]
    for message in messages:
        if (message.get("user_id"), message.get("item_id")) == ("ann", "c"):
            message["session_id"] = "order-7"  # the release kept only its hash
    return messages


def same(messages):
    return sorted(orjson.dumps(message, option=orjson.OPT_SORT_KEYS) for message in messages)


def assert_whole(app, more_events=()):
    for kind, more in (("events", more_events), ("items", ()), ("users", ())):
        assert same(app.stored(kind)) == same([*exported_by_the_release(kind), *more])
    assert (app.held("1002"), app.held(visitor="1002")) == (["a"], ["b"])
    assert app.ids("nobody", filter={"tags": "untitled"}) == ["back"]


def assert_nothing_doubles_or_returns(app):
    count, totals = len(app.stored()), app.popularity()
    erased = sum(own.get("user_id") == "u3" for own in contents.EVENTS) + 2
    assert app.send(contents.EVENTS) == Receipt(len(contents.EVENTS) - erased, erased)
    exported = exported_by_the_release("events")
    assert app.send(exported) == Receipt(len(exported))
    assert app.send(contents.USERS, "users").too_old == 1
    assert app.send([{"user_id": "u3", "interests": ["x"]}], "users", from_file=True).too_old == 1
    assert (len(app.stored()), app.popularity()) == (count, totals)


@pytest.mark.usefixtures("uncompacted")
def test_a_namespace_opens_whole_on_first_use(old, make_app):
    settings, store = old
    with connect(settings) as connection:
        app, fresh = App(connection), make_app(event_weights=LISTEN)
        assert_whole(app)
        assert_nothing_doubles_or_returns(app)
        fresh.send(app.stored())
        assert app.popularity() == pytest.approx(fresh.popularity())
        assert app.pairs().keys() >= {pair for pair in fresh.pairs() if pair[2] == NEXT}
        assert app.mirror.scene.weighting.scale == (0, 10)
        app.mirror.install(app.mirror.load_new_models())
        assert app.ids("ann", strategy="als", filter={"price": 2.5}) == ["b"]
        assert store.profiles.has_attribute("country")
        assert not [name for _, name in places(app) if name.startswith(("log:", "notes:", "row:0"))]


def test_events_of_one_instant_become_equally_old(old):
    with connect(old[0]) as connection:
        pages = connection.store.logs.scan(with_notes=False)
        records = [own for page in pages for history in page for own in history.records]
    ticks = [own["tick"] for own in records if own["time"] == contents.START]
    assert len(ticks) > 5
    assert len(set(ticks)) == 1


def test_links_and_erasures_keep_working(old):
    with connect(old[0]) as connection:
        app = App(connection)
        app.send(
            [{"anonymous_id": who, "item_id": "b", "type": "view"} for who in ("phone", "gone")]
        )
        assert (app.held("ann"), app.held("gone", "gone")) == (["a", "b", "c"], ["b"])
        app.change_user("order-7", deleted=True)
        assert app.held("ann") == ["a", "b"]
        app.change_user("ann", deleted=True)
        assert b"phone" not in everything_in_redis(app)


def test_a_buy_that_impressions_pushed_out_may_be_sent_again(old):
    with connect(old[0]) as connection:
        app = App(connection)
        assert app.send(contents.HEAVY) == Receipt(duplicates=10, too_old=2)
        assert "c" in app.held("heavy")


def test_a_migration_that_is_stopped_at_any_write_finishes_when_restarted(old, monkeypatch):
    settings, store = old
    run, stops = store.server.run, 0
    monkeypatch.setattr("upwell.ingest.rebuild._wait_for_consumers", lambda *_: None)

    def stopping_after(allowed):
        writes = itertools.count()

        def failing(commands):
            replies = []
            for command in commands:
                replies += run([command])
                is_write = command[0] in ("EVAL", "HSET", "UNLINK") and "lease" not in str(command)
                if is_write and next(writes) == allowed:
                    raise UnavailableError("stopped")
            return replies

        return failing

    while store.stored_format() < FORMAT:
        with monkeypatch.context() as patch, contextlib.suppress(UnavailableError):
            patch.setattr(store.server, "run", stopping_after(stops))
            migrate(Store(store.server), settings)
        stops += 1
    assert stops > 50
    with connect(settings) as connection:
        assert_whole(app := App(connection))
        assert_nothing_doubles_or_returns(app)


def test_a_consumer_of_the_release_is_barred_by_a_service_and_spared_by_a_command(old, monkeypatch):
    settings, store = old
    server = store.server
    monkeypatch.setattr(type(store.heartbeats), "outlast_silence", lambda *_: True)
    with pytest.raises(UpwellError, match="Upgrade the services first"), connect(settings):
        pass
    assert "first service that starts migrates it" in str(examine(settings, 0).findings)
    assert store.stored_format() == 1
    with (
        pytest.raises(UnavailableError, match="during a batch"),
        server.fenced(),
        connect(settings, as_service=True),
    ):
        store.swap_learning(b"", b"")
    with pytest.raises(UnavailableError, match="WRONGTYPE"):
        server.call("HMGET", server.key("meta", "offsets"), "0/events:redis:0")


def test_a_log_whose_notes_failed_to_grow_opens(old):
    settings, store = old
    server, shard = store.server, shard_of(digest_of("u0"))
    notes = server.call("GET", server.key(shard, "notes:u0")).splitlines(keepends=True)
    server.call("SET", server.key(shard, "notes:u0"), b"".join(notes[:2]))
    server.call("ZREM", server.key(shard, "activity"), "u0")
    with connect(settings) as connection:
        own = [each for each in App(connection).stored() if each.get("user_id") == "u0"]
    assert [len(each.get("context", ())) for each in own] == [1, 0, 0, 0]


def test_a_time_in_the_year_1_becomes_null(old):
    settings, store = old
    server, year_1 = store.server, -62_135_596_800_000
    key = server.key(shard_of(digest_of("u0")), "log:u0")
    records = unpack(server.call("GET", key), OLD_RECORD)
    records["time"][records["flags"] & STAMPED > 0] = year_1
    server.call("SET", key, records.tobytes())
    (document,) = store.catalogue.read([0])
    expiring = document.replace(b'"title"', b'"expires_at":%d,"title"' % year_1)
    store.catalogue.swap([0], [document], [expiring])
    with connect(settings) as connection:
        events = (app := App(connection)).stored()
        assert "a" in app.ids()
        assert app.send(events) == Receipt(duplicates=len(events))


def test_a_backup_restores_though_it_counts_messages_that_it_lacks(any_bus_settings):
    settings, more = any_bus_settings, {"event_weights": LISTEN}
    done = upwell(settings, "restore", FIXTURES / "1.backup", **more)
    assert done.returncode == 0, done.stderr
    weights = settings.event_weights | LISTEN
    with connect(settings.model_copy(update={"event_weights": weights})) as connection:
        waiting = event("waiting", "a") | {"timestamp": "2023-11-14T22:13:20.000Z"}
        assert_whole(app := App(connection), [waiting])
        assert_nothing_doubles_or_returns(app)
