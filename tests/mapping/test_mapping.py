"""Mappings as pure functions, and the dry run."""

import re
import tomllib
from pathlib import Path

import orjson
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from upwell.bus.dead_letters import revived
from upwell.errors import UpwellError
from upwell.mapping import forwarding
from upwell.mapping.mapper import Mapper, Received
from upwell.settings import Settings, load_settings
from upwell_services.cli.main import main

NOON = "2026-03-01T12:00:00.000Z"
NOON_MS = 1_772_366_400_000
PLAIN = {"name": "action", "events": {"user_id": "who", "item_id": "what"}}


def mapper(**mapping):
    settings = Settings(mappings={"own": mapping})
    return Mapper(settings.mappings["own"], settings)


def run(message, mapping, key=None, **place):
    payload = message if isinstance(message, bytes | None) else orjson.dumps(message)
    mapping = {"preset": mapping} if isinstance(mapping, str) else mapping
    return mapper(**mapping).map([Received(payload, key and orjson.dumps(key), **place)])


def made(message, mapping, *more, **place):
    outcome = run(message, mapping, *more, **place)
    assert not outcome.rejects
    return [orjson.loads(each.payload) for each in outcome.messages]


def track(event, message_id="m1", **properties):
    who = {"userId": "ann", "anonymousId": "a1", "messageId": message_id, "timestamp": NOON}
    return {"type": "track", "event": event, "properties": properties, **who}


def test_segments_order_becomes_one_buy_a_line():
    lines = [{"product_id": "tent", "quantity": 2}, {"sku": "peg"}, {"product_id": "tent"}]
    common = {"user_id": "ann", "anonymous_id": "a1", "type": "buy", "timestamp": NOON}
    assert made(track("Order Completed", order_id="o7", products=lines), "segment") == [
        common | {"item_id": "tent", "value": 2, "event_id": "o7"},
        common | {"item_id": "peg", "event_id": "o7"},
        common | {"item_id": "tent", "event_id": "o7#2"},
    ]


def test_an_order_counts_once_but_both_of_its_sizes_count(app):
    order = {"order_id": "o7", "products": [{"product_id": "tent"}, {"product_id": "tent"}]}
    for message_id in ("first", "first", "page-reloaded"):
        app.send(made(track("Order Completed", message_id, **order), "segment"))
    assert len(app.stored()) == 2


def test_segments_batch_ratings_and_other_calls():
    batch = [
        track("Product Reviewed", product_id="tent", rating="4"),
        track("Product Viewed", "m2", product_id=7),
        track("Coupon Entered"),
        {"type": "page", "anonymousId": "a1"},
        {"type": "identify", "anonymousId": "a1"},
    ]
    rated, viewed = made({"batch": batch}, "segment")
    assert (rated["type"], rated["value"]) == ("rate", "4")
    assert (viewed["type"], viewed["item_id"], viewed["event_id"]) == ("view", 7, "m2")
    assert run({"batch": batch}, "segment").unmapped == ["Coupon Entered", "page", "identify"]


def test_segments_identify_and_alias_merge_and_keep_contact_details_out():
    traits = {"email": "ann@example.com", "age": 31, "address": {"country": "DE"}}
    identify = {"type": "identify", "userId": "ann", "anonymousId": "a1", "timestamp": NOON}
    merge = {"user_id": "ann", "merge_from": "a1", "updated_at": NOON}
    assert made(identify | {"traits": traits}, "segment") == [
        merge | {"attributes": {"age": 31, "country": "DE"}}
    ]
    assert made(identify | {"type": "alias", "previousId": "old"}, "segment") == [
        merge | {"merge_from": "old"}
    ]
    assert made(identify | {"anonymousId": "ann"}, "segment")[0]["merge_from"] == "ann"


def test_ga4s_measurement_protocol():
    purchase = {"transaction_id": "t9", "items": [{"item_id": "tent", "quantity": 3}]}
    events = [
        {"name": "purchase", "params": purchase | {"session_id": "55"}},
        {"name": "share", "params": {"item_id": "peg"}, "timestamp_micros": (NOON_MS + 5) * 1000},
        {"name": "login"},
        {"name": "page_view"},
    ]
    body = {"client_id": "1.2", "user_id": "ann", "timestamp_micros": f"{NOON_MS}999"}
    who = {"user_id": "ann", "anonymous_id": "1.2"}
    bought = {"item_id": "tent", "value": 3, "event_id": "t9", "session_id": "55"}
    assert made(body | {"events": events}, "ga4") == [
        who | bought | {"type": "buy", "timestamp": NOON},
        who | {"type": "share", "item_id": "peg", "timestamp": "2026-03-01T12:00:00.005Z"},
        {"user_id": "ann", "merge_from": "1.2", "updated_at": NOON},
    ]


def test_ga4s_bigquery_rows():
    parameters = [
        {"key": "ga_session_id", "value": {"string_value": None, "int_value": "55"}},
        {"key": "item_id", "value": {"string_value": "peg"}},
    ]
    row = {
        "event_name": "purchase",
        "event_timestamp": f"{NOON_MS}000",
        "event_params": parameters,
        "user_id": None,
        "user_pseudo_id": "1.2",
        "ecommerce": {"transaction_id": "(not set)"},
        "items": [{"item_id": "tent", "quantity": "2"}],
    }
    common = {"anonymous_id": "1.2", "session_id": "55", "timestamp": NOON}
    assert made(row, "ga4-bigquery") == [common | {"type": "buy", "item_id": "tent", "value": "2"}]
    assert made(row | {"event_name": "share", "items": []}, "ga4-bigquery") == [
        common | {"type": "share", "item_id": "peg"}
    ]
    ((_, reason),) = run(row | {"items": [{"item_id": "(not set)"}]}, "ga4-bigquery").rejects
    assert reason.startswith("item_id")


def change(op, before=None, after=None):
    return {"op": op, "before": before, "after": after, "source": {"ts_ms": 0}, "ts_ms": NOON_MS}


def enveloped(payload):
    price = {"field": "price", "type": "bytes", "name": "org.apache.kafka.connect.data.Decimal"}
    row = {"field": "after", "type": "struct", "fields": [price | {"parameters": {"scale": "2"}}]}
    return {"schema": {"type": "struct", "fields": [row]}, "payload": payload}


@pytest.mark.parametrize(
    ("wrap", "price"),
    [(enveloped, "B88="), (dict, "19.99"), (dict, 19.99), (dict, {"scale": 2, "value": "B88="})],
)
def test_debeziums_rows(wrap, price):
    row = {"id": 7, "name": "Tent", "category": "camping", "in_stock": False, "price": price}
    assert made(wrap(change("c", after=row)), "debezium") == [
        {
            "item_id": 7,
            "title": "Tent",
            "categories": ["camping"],
            "available": False,
            "attributes": {"price": 19.99},
            "updated_at": NOON_MS,
        }
    ]


@pytest.mark.parametrize("wrap", [enveloped, dict])
def test_debeziums_deletes_and_tombstones(wrap):
    deleted = [{"item_id": 7, "deleted": True, "updated_at": NOON}]
    assert made(wrap(change("d", before={"id": 7})), "debezium", time=NOON_MS) == deleted
    assert made(None, "debezium", wrap({"id": 7}), time=NOON_MS) == deleted
    assert run(wrap(change("t")), "debezium").unmapped == ["t"]


def test_a_null_column_clears_and_a_missing_or_unchanged_one_does_not():
    row = {"id": 7, "url": None, "price": None, "description": "__debezium_unavailable_value"}
    assert made(change("u", after=row), "debezium") == [
        {"item_id": 7, "url": None, "attributes": {"price": None}, "updated_at": NOON_MS}
    ]


def test_a_row_inserted_again_outlives_its_tombstone_and_a_replay(app):
    insert = change("c", after={"id": 7, "name": "Again"})
    messages = made(None, "debezium", {"id": 7}, time=NOON_MS + 500)
    messages += made(insert, "debezium", time=NOON_MS + 501)
    app.send([*messages, messages[0]], "items")
    assert [item["title"] for item in app.stored("items")] == ["Again"]


def test_own_keys_lie_over_a_presets():
    own = {
        "preset": "segment",
        "where": "context.env != 'test'",
        "types": {"Product Viewed": "", "Video Played": "watch"},
        "events": {"item_id": "_line.sku", "anonymous_id": "", "context": {"os": "context.os"}},
    }
    played = track("Video Played", product_id="p", sku="s") | {"context": {"os": "iOS"}}
    (event,) = made(played, own)
    assert (event["type"], event["item_id"], event["context"]) == ("watch", "s", {"os": "iOS"})
    assert "anonymous_id" not in event
    assert run(track("Product Viewed", sku="s"), own).unmapped == ["Product Viewed"]
    filtered = run(played | {"context": {"env": "test"}}, own)
    assert (filtered.filtered, filtered.messages) == (1, [])


def test_with_no_id_or_time_a_messages_place_gives_both():
    message, place = {"action": "view", "who": "ann", "what": "tent"}, {"topic": "t"}
    first, again, other = (made(message, PLAIN, **place, offset=n, time=NOON_MS) for n in (1, 1, 2))
    assert first == again != other
    assert first[0]["timestamp"] == NOON
    assert made(message, PLAIN)[0]["event_id"] == made(message, PLAIN)[0]["event_id"]


@pytest.mark.parametrize(
    ("message", "mapping", "reason"),
    [
        (b"\xff{", "segment", "Invalid JSON"),
        (b"7", "segment", "must be a JSON object"),
        (None, "debezium", "must be a JSON object"),
        ({}, "segment", "finds no event name"),
        ({}, "ga4", "split: the path finds no list"),
        (track("Product Viewed"), "segment", "item_id"),
        (track("Product Viewed", sku="s") | {"timestamp": "today"}, "segment", "timestamp"),
        (change("c", after={"id": 7, "price": "B88="}), "debezium", "decimal.handling.mode"),
        ({"action": "wave", "who": "ann", "what": "tent"}, PLAIN, "unknown type 'wave'"),
        ({"n": "1"}, PLAIN | {"where": "n > `0`"}, "where: "),
    ],
)
def test_a_bad_message_is_rejected_with_its_reason(message, mapping, reason):
    outcome = run(message, mapping)
    ((_, given_reason),) = outcome.rejects
    assert reason in given_reason
    assert not outcome.messages


def test_a_bad_line_or_element_costs_only_itself():
    order = track("Order Completed", products=[{}, {"sku": "peg"}])
    outcome = run([order, 5, track("Product Viewed", sku="tent")], "segment")
    assert [orjson.loads(each.payload)["item_id"] for each in outcome.messages] == ["peg", "tent"]
    assert [orjson.loads(received.payload) for received, _ in outcome.rejects] == [order, 5]


NAMES = (
    "type track event properties products batch events name purchase params items op c after id"
    " price schema payload fields scale value event_name timestamp_micros alias userId"
)
WORDS = st.sampled_from(NAMES.split())
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 2**62) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
)


@pytest.mark.parametrize("preset", ["segment", "ga4", "ga4-bigquery", "debezium"])
def test_no_message_raises_or_vanishes(preset):
    own = mapper(preset=preset)

    @given(st.dictionaries(WORDS, JSON, max_size=5).filter(lambda d: d.get("events") != []))
    def check(message):
        assert any(forwarding.totals(own.map([Received(orjson.dumps(message))])).values())

    check()


def test_counted_names_are_bounded():
    outcome = run([track(f"Event {number}") for number in range(150)], "segment")
    counts = forwarding.metrics("bounded", outcome)
    assert counts["mapped:bounded:unmapped"] == 150
    assert counts["unmapped:bounded:Event 0"] == 1
    assert counts["unmapped:bounded:(other)"] == 150 - forwarding.MAX_COUNTED_NAMES


def test_a_replay_does_not_take_a_mappings_letter_for_an_event(app):
    outcome = run({"user_id": "ann", "item_id": "tent", "type": "view"}, PLAIN)
    forwarding.forward("own", outcome, app.connection.bus)
    letters = list(map(orjson.loads, app.connection.bus.dead_letters()))
    assert revived(letters, app.settings) == ({"events": [], "items": [], "users": []}, 1)


@pytest.mark.parametrize(
    ("mapping", "problem"),
    [
        ({}, "give a preset"),
        ({"preset": "segmant"}, "no preset 'segmant'"),
        (PLAIN | {"were": "x"}, "mappings.own.were"),
        (PLAIN | {"name": ""}, "events need `name`"),
        (PLAIN | {"where": "a =="}, "not JMESPath"),
        (PLAIN | {"where": "a && lenght(b)"}, "no function lenght"),
        (PLAIN | {"where": "nullif(b)"}, "takes 2"),
        (PLAIN | {"types": {"Waved": "wave"}}, "unknown type 'wave'"),
        (PLAIN | {"topics": ["upwell.events"]}, "Upwell's own"),
        (PLAIN | {"events": {"item_id": "a"}}, "path for user_id or"),
        ({"items": {"item_id": "a", "titel": "b"}}, "items.titel is not a field"),
        ({"items": {"item_id": {"a": "b"}}}, "not a table"),
        ({"items": {"item_id": "a", "attributes": {"price": "b["}}}, "items.attributes"),
    ],
)
def test_a_mistake_is_named_when_the_settings_load(mapping, problem):
    with pytest.raises(UpwellError, match=re.escape(problem)):
        load_settings(mappings={"own": mapping})


def test_the_manuals_dry_run_prints_what_it_shows(tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "bridge.md").read_text()
    blocks = re.findall(r"^```(toml|json)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)
    for text in (text for language, text in blocks if language == "toml"):
        assert Settings(**tomllib.loads(text)).mappings
    (_, configuration), (_, sample), (_, shown) = blocks[1:4]
    monkeypatch.chdir(tmp_path)
    Path("upwell.toml").write_text(configuration)
    Path("order.json").write_text(sample)
    result = CliRunner().invoke(main, ["bridge", "--dry-run", "order.json"])
    assert (result.exit_code, result.stdout) == (0, shown)


def test_a_dry_run_of_json_lines_shows_what_is_left_out(tmp_path):
    sample = tmp_path / "calls.jsonl"
    sample.write_bytes(orjson.dumps(track("Coupon Entered")) + b"\n\nnonsense\n")
    arguments = ["bridge", "--dry-run", str(sample)]
    assert "one of: segment" in CliRunner().invoke(main, arguments).stderr
    result = CliRunner().invoke(main, [*arguments, "--mapping", "segment"])
    unmapped, rejected = map(orjson.loads, result.stdout.splitlines())
    assert (unmapped, rejected["message"]) == ({"unmapped": "Coupon Entered"}, "nonsense")
    assert result.exit_code == 1
