"""Exactly once, against real Redis."""

import base64
import itertools
import threading

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.harness import START, App, event, random_events, visit
from upwell.engine.connection import connect
from upwell.errors import UnavailableError, UpwellError
from upwell.schema import documents
from upwell.schema.layout import BOUGHT_TOGETHER, NEXT, TOGETHER
from upwell.schema.messages import now_ms
from upwell.store.counts import OffsetsMovedError


def assert_same_state(app, clean):
    def events(of):
        return sorted(orjson.dumps(e, option=orjson.OPT_SORT_KEYS) for e in of.stored())

    assert events(app) == events(clean)
    assert app.popularity() == pytest.approx(clean.popularity(), abs=2e-3)
    assert app.pairs() == pytest.approx(clean.pairs(), abs=2e-3)


def test_views_pair_in_order_and_buys_as_a_basket(app):
    app.send(visit("u", "ab") + [event("v", item, "buy") for item in "xy"])
    assert app.pairs() == pytest.approx(
        {
            ("a", "b", NEXT): 1,
            ("b", "a", TOGETHER): 1,
            ("x", "y", BOUGHT_TOGETHER): 5,
            ("y", "x", BOUGHT_TOGETHER): 5,
        }
    )


def test_a_large_basket_counts_for_less_per_pair_however_it_arrives(app):
    for line in range(20):
        app.send([event("u", f"i{line}", "buy")])
    weights = list(app.pairs().values())
    assert weights == pytest.approx([5 / 4] * 20 * 19)


def test_a_return_takes_back_popularity_and_pairs(app):
    app.send([event("u", item, "buy") for item in "xy"])
    app.send([event("u", "x", "return", 5000)])
    assert app.popularity() == {"y": 5}
    assert app.pairs() == {}
    assert app.ask(items=["y"], strategy="bought-together")["strategy"] == "trending"


def test_which_events_are_the_same(app):
    nameless = {"user_id": 7, "item_id": "a", "type": "view"}
    app.send([event("7", "a"), event(7, "a", "VIEW"), event("007", "a"), event("7", "a", "like")])
    app.send([event("7", "a", minute=minute, event_id="e") for minute in (0, 1)])
    app.send([nameless, nameless])
    assert len(app.stored()) == 6
    assert app.store.counts.tally() == {"events": 6, "duplicates": 2}


def test_an_export_comes_back_whole_and_changes_nothing(app, make_app):
    sent = [
        event("u", "a", "buy", value=19.99, session_id="s", context={"device": "tv", "n": 2}),
        event(None, "a", anonymous_id="anon", session_id="s", recommendation_id="r"),
        event(None, "{b}/é", session_id="s2", event_id="e1"),
        event("u", "future") | {"timestamp": "2286-01-01T00:00:00Z"},
        *[{"user_id": "u", "item_id": "a", "type": "view"}] * 2,
    ]
    app.send(sent)
    exported = app.stored()
    assert sent[0] | {"timestamp": "2023-11-14T22:13:20.000Z"} in exported
    assert [e["timestamp"] for e in exported if e["item_id"] == "future"] == [
        "2286-01-01T00:00:00.000Z"
    ]
    other = make_app()
    other.send(exported)
    app.send(exported)
    assert len(exported) == len(sent)
    assert sorted(map(sorted, map(dict.items, other.stored())), key=str) == sorted(
        map(sorted, map(dict.items, app.stored())), key=str
    )
    assert app.store.counts.tally()["duplicates"] == len(sent)


@pytest.mark.usefixtures("uncompacted")
@pytest.mark.parametrize("reply_lost", [False, True])
def test_a_crash_at_any_command_loses_and_doubles_nothing(make_app, monkeypatch, reply_lost):
    events = random_events(1, 120, users=4)
    clean = make_app()
    clean.send(events)
    for step in itertools.count():
        app = make_app()
        first, second = app.chunk("events", events[:50]), app.chunk("events", events[50:90], 1)
        run, writes = app.store.server.run, itertools.count()

        def failing(commands, run=run, writes=writes, step=step):
            replies = []
            for command in commands:
                fails = command[0] == "EVAL" and next(writes) == step
                if reply_lost or not fails:
                    replies += run([command])
                if fails:
                    raise UnavailableError("cut")
            return replies

        with monkeypatch.context() as patch:
            patch.setattr(app.store.server, "run", failing)
            try:
                app.apply(first, second)
                break
            except UnavailableError:
                pass
        # The new owners read other batches than the one that crashed.
        rest = app.chunk("events", events[90:])
        app.apply(second)
        columns = [[*a, *b] for a, b in zip(first[4:8], rest[4:8], strict=True)]
        app.apply(type(first)("events", first.source, 0, rest.end, *columns))
        assert_same_state(app, clean)
    assert step > 20


@pytest.mark.usefixtures("uncompacted")
def test_consumers_that_share_users_and_partitions_count_each_event_once(app, make_app):
    events = random_events(2, 1500, users=8)
    batches = [
        [app.chunk("events", events[at + p : at + 30 : 3], p) for at in range(0, len(events), 30)]
        for p in range(3)
    ]

    def consume(chunks):
        with connect(app.settings) as connection:
            own = App(connection)
            for chunk in chunks:
                while True:
                    try:
                        own.apply(chunk)
                        break
                    except OffsetsMovedError:
                        continue

    threads = [threading.Thread(target=consume, args=(batches[p % 3],)) for p in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    clean = make_app()
    clean.send(events)
    assert_same_state(app, clean)
    assert app.store.counts.tally() == clean.store.counts.tally()


def test_a_batch_that_would_leave_a_gap_is_refused(app):
    app.chunk("events", [event("u", "a")])
    with pytest.raises(OffsetsMovedError):
        app.send([event("u", "b")])
    assert app.stored() == []


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b"{", "Invalid JSON"),
        (b"[" * 5000, "Invalid JSON"),
        (b"\xff\xfe", "Invalid JSON"),
        (b"[]", "object"),
        (None, "empty"),
        (b" " * 300_000, "262,144 bytes"),
        ({"user_id": "u", "type": "view"}, "item_id"),
        ({"item_id": "a", "type": "view"}, "user_id"),
        (event(1.5, "a"), "user_id"),
        (event("u", "a", "stare"), "unknown type 'stare'"),
        (event("u", "a", "rate"), "needs its rating"),
        (event("u", "a") | {"timestamp": "2026-12-01 10:00"}, "zone"),
        (event("u", "a") | {"timestamp": "20261201"}, "RFC 3339"),
        (event("u", "a", context={"a": {"b": 1}}), "context.a"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_message_is_buried_with_its_reason(app, payload, reason):
    chunk = app.chunk("events", [event("u", "before"), payload, event("u", "after", minute=1)])
    app.apply(chunk)
    app.apply(chunk)
    (letter,) = map(orjson.loads, app.letters)
    assert reason in letter["reason"]
    assert letter["offset"] == 1
    kept = letter.get("message", "").encode() or base64.b64decode(letter.get("message_base64", ""))
    assert kept == (chunk.payloads[1] or b"")[:262_144]
    assert set(app.popularity()) == {"before", "after"}


def test_configured_types_and_aliases_count(make_app):
    app = make_app(event_weights={"Listen": 2.5}, event_aliases={"PLAY": "listen"})
    app.send([event("u", "a", "play"), event("u", "b", "Purchase")])
    assert app.popularity() == {"a": 2.5, "b": 5}
    assert {stored["type"] for stored in app.stored()} == {"listen", "buy"}


def test_a_long_log_keeps_its_latest_events_and_refuses_the_rest_again(make_app):
    app = make_app(events_per_user=10)
    events = [event("u", f"i{n}", minute=n, context={"n": n}) for n in range(25)]
    app.send(events)
    app.send(events)
    assert [(e["item_id"], e["context"]["n"]) for e in app.stored()] == [
        (f"i{n}", n) for n in range(15, 25)
    ]
    assert app.store.counts.tally() == {
        "events": 25,
        "duplicates": 10,
        "too_old": 15,
        "trimmed": 15,
    }
    assert set(app.popularity().values()) == {1}


def test_a_long_log_of_one_instant_keeps_its_latest_events(make_app):
    app = make_app(events_per_user=10)
    events = [event("u", f"i{n}") for n in range(30)]
    app.send(events)
    app.send(events)
    assert [e["item_id"] for e in app.stored()] == [f"i{n}" for n in range(20, 30)]
    assert set(app.popularity().values()) == {1}


def test_an_event_is_not_trimmed_before_it_is_counted(make_app, monkeypatch):
    app = make_app(events_per_user=10)
    crashed = app.chunk("events", [event("u", "first")], 1)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):  # noqa: PT012
        patch.setattr(app.store.counts, "add_pairs", lambda *_: 1 / 0)
        app.apply(crashed)
    app.send(visit("u", "abcdefghijklmno", minute=1))
    app.apply(crashed)
    assert app.popularity()["first"] == 1
    assert len(app.stored()) == 10


def test_a_blank_optional_id_is_absent(app):
    app.send([event("", "a", anonymous_id="anon", session_id="", event_id="")])
    assert set(app.stored()[0]) == {"anonymous_id", "item_id", "type", "timestamp"}


def test_erasure_leaves_no_trace_of_the_id_and_holds_against_a_replay(app):
    events = [event("secret-user", "a", session_id="secret-session"), event("other", "a")]
    app.send(events)
    app.send([{"user_id": "secret-user", "attributes": {"name": "secret"}}], "users")
    app.apply(app.chunk("users", [None], keys=[b"secret-user"]))
    app.send(events)
    assert [e["user_id"] for e in app.stored()] == ["other"]
    assert app.stored("users") == []
    call = app.store.server.call
    for key in call("KEYS", f"{app.settings.namespace}:*"):
        readers = {b"string": ("GET",), b"hash": ("HGETALL",), b"zset": ("ZRANGE", 0, -1)}
        command, *arguments = readers.get(call("TYPE", key), ("DUMP",))
        assert "secret" not in repr((key, call(command, key, *arguments)))


def test_items_merge_by_field_and_the_latest_wins(app):
    first = {"item_id": 1, "title": "Old", "url": "u", "attributes": {"price": 5, "size": "S"}}
    change = {"item_id": "1", "url": None, "attributes": {"price": 4, "size": None}}
    app.send([change | {"updated_at": START + 2}, first | {"updated_at": START}], "items")
    app.send([{"item_id": 1, "title": "Stale", "updated_at": START - 1}], "items")
    assert app.stored("items") == [
        {
            "item_id": "1",
            "title": "Old",
            "attributes": {"price": 4},
            "updated_at": "2023-11-14T22:13:20.002Z",
        }
    ]


@pytest.mark.parametrize("reviving", [{"title": "Back"}, {"deleted": False}])
def test_a_stock_update_leaves_an_item_deleted(app, reviving):
    app.send([{"item_id": "a", "title": "Old"}, {"item_id": "a", "deleted": True}], "items")
    assert app.send([{"item_id": "a", "available": True}], "items").deleted == 1
    assert app.ids() == []
    app.send([{"item_id": "a"} | reviving], "items")
    assert app.ids() == ["a"]


def test_a_change_dated_far_ahead_does_not_block_later_ones(app):
    app.send([{"item_id": "a", "title": "Wrong", "updated_at": now_ms() + 30_000}], "items")
    app.send([{"item_id": "a", "title": "Right"}], "items")
    assert app.stored("items")[0]["title"] == "Right"


values = st.none() | st.integers(0, 2)
attributes = st.none() | st.dictionaries(st.sampled_from("xy"), values)
changes = st.fixed_dictionaries(
    {"item_id": st.just("a")}, optional={"title": values, "attributes": attributes}
) | st.just({"item_id": "a", "deleted": True})


@given(st.lists(changes, min_size=1, max_size=8), st.randoms())
def test_documents_merge_alike_in_any_order_and_with_repeats(history, random):
    expected, deleted_at = {}, None
    for time, change in enumerate(history):
        deleted_at = time if "deleted" in change else None if change.get("title") else deleted_at
        held = expected.get("attributes") or {}
        expected = {} if "deleted" in change else expected | change
        if change.get("attributes") is not None:
            expected["attributes"] = {
                k: v for k, v in (held | change["attributes"]).items() if v is not None
            }
    expected = {name: value for name, value in expected.items() if value not in (None, {})}
    versions = [((time, 0), change) for time, change in enumerate(history)] * 2
    random.shuffle(versions)
    document = b""
    for version in versions:
        document = documents.merged(document, [version])
    if deleted_at is None:
        assert documents.current(document) == expected | {"updated_at": len(history) - 1}
    else:
        assert documents.current(document) == {"deleted": True, "updated_at": deleted_at}


def test_another_format_is_refused(app):
    app.store.server.call("HSET", app.store.server.key("meta", "state"), "format", 99)
    with pytest.raises(UpwellError, match="format 99"), connect(app.settings):
        pass


def test_a_chunk_cut_into_batches_gives_what_it_does_whole(make_app, monkeypatch):
    messages = random_events(11, 120)
    messages[5::9] = [b"not json"] * len(messages[5::9])
    whole = make_app()
    whole.send(messages)
    for limit in ("_FIRST_BATCH", "_LARGEST_BATCH"):
        monkeypatch.setattr(f"upwell.ingest.ingest.{limit}", 7)
    cut = make_app()
    cut.send(messages)
    assert [orjson.loads(letter)["offset"] for letter in cut.letters] == [*range(5, 132, 9)]
    assert cut.store.counts.tally() == whole.store.counts.tally()
    assert sorted(map(str, cut.stored())) == sorted(map(str, whole.stored()))
