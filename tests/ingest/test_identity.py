"""Accounts and visitors are separate, and what makes two events the same."""

import orjson
import pytest

from tests.harness import START, anonymous, consuming, event, everything_in_redis
from tests.running import serving, upwell
from upwell.engine.bulk import audience
from upwell.ingest import merging
from upwell.schema.receipts import Receipt


def test_a_guest_order_stays_out_of_the_account_with_its_number(settings, tmp_path):
    (orders := tmp_path / "orders.csv").write_text(
        "order_id,customer_id,sku,quantity,date\n"
        "41,,plasters,1,2026-12-01\n"
        "42,41,kettle,1,2026-12-01\n"
        "43,41,kettle,1,2026-12-01\n"
    )
    with consuming(settings), serving(settings) as api:

        def held(path):
            return [own["item_id"] for own in api.get(f"/v1/{path}/export").json()["events"]]

        def listed(**who):
            items = api.post("/v1/recommendations", json=who).json()["items"]
            return [own["item_id"] for own in items]

        assert "Imported 3 events" in upwell(settings, "import", "events", orders).stdout
        assert "Duplicates: 3" in upwell(settings, "import", "events", orders).stdout
        assert (held("users/41"), held("visitors/41")) == (["kettle", "kettle"], ["plasters"])
        assert (listed(user_id=41), listed(anonymous_id=41)) == (["plasters"], ["kettle"])
        assert listed(user_id="new", anonymous_id=41) == ["kettle"]
        api.delete("/v1/visitors/41?wait=true")
        assert (held("users/41"), held("visitors/41")) == (["kettle", "kettle"], [])


def test_a_visitor_cannot_fill_an_account_to_come(app):
    app.send([anonymous("1001", "planted"), event("other", "real")])
    assert app.ids("1001") == ["real"]
    app.send([event("1001", "real")])
    assert (app.held("1001", "1001"), app.ids("1001")) == (["real"], ["planted"])
    assert audience(app.store, visitors=True) == ["1001", "other"]


def test_an_erased_visitor_is_still_a_visitor(app):
    app.send([anonymous("v", "a")])
    for _ in range(2):
        app.change_user("v", deleted=True)
    app.send([anonymous("v", "b")])
    assert app.held("v", "v") == ["b"]
    app.change_user("ann", merge_from="v")
    assert app.held("ann") == ["b"]
    assert app.send([event("v", "an account's old order")]) == Receipt()


def test_once_an_account_is_erased_its_id_names_the_visitor(app):
    app.send([event("7", "own"), anonymous("7", "a guest's")])
    outcomes = [app.change_user("7", deleted=True, updated_at=START) for _ in range(2)]
    assert (outcomes, app.held("7", "7")) == ([Receipt(), Receipt(too_old=1)], ["a guest's"])
    app.change_user("7", deleted=True)
    assert app.stored() == []


@pytest.mark.parametrize("timestamp", [None, 9_000_000_000_000])
def test_a_retry_from_a_shared_device_stays_with_the_first_account(app, timestamp):
    order = anonymous("tv", "a", "buy", event_id="o1", timestamp=timestamp)
    app.change_user("ann", merge_from="tv")
    app.send([order])
    app.change_user("bob", merge_from="tv")
    assert app.send([order, order | {"event_id": "o2", "item_id": "b"}]) == Receipt(duplicates=1)
    assert (app.held("ann"), app.held("bob")) == (["a"], ["b"])


@pytest.mark.parametrize("in_one_batch", [False, True])
def test_an_account_with_only_a_profile_is_never_merged(app, in_one_batch):
    messages = [{"user_id": "bob", "interests": ["tea"]}, {"user_id": "ann", "merge_from": "bob"}]
    for batch in [messages] if in_one_batch else [messages[:1], messages[1:]]:
        app.send(batch, "users")
    assert "two accounts are never joined" in orjson.loads(app.letters[0])["reason"]
    app.send([anonymous("bob", "a")])
    assert app.held("ann") == []


def test_a_visitor_merges_into_the_account_of_the_same_id(app):
    app.send([anonymous("u", "a"), event("u", "b")])
    app.change_user("u", merge_from="u")
    assert (app.held("u"), app.held(visitor="u")) == (["a", "b"], [])


def test_a_link_that_an_account_forgets_ends_on_both_sides(app, monkeypatch):
    monkeypatch.setattr(merging, "MAX_VISITORS_AN_ACCOUNT", 2)
    for visitor in "xyz":
        app.change_user("secret", merge_from=visitor)
    app.change_user("secret", deleted=True)
    app.send([anonymous("x", "a")])
    assert app.held(visitor="x") == ["a"]
    assert b"secret" not in everything_in_redis(app)


@pytest.mark.parametrize(
    ("first", "second", "count"),
    [
        ({"session_id": "A1"}, {"session_id": "A2"}, 2),
        ({"session_id": "A1"}, {}, 2),
        ({"value": 1}, {"value": 3}, 2),
        ({"value": 1}, {}, 2),
        ({"value": 19.99}, {"value": 19.9900001}, 2),
        ({"value": 0}, {"value": -0.0}, 1),
        ({"value": 2, "session_id": 5}, {"value": 2.0, "session_id": "5"}, 1),
        ({"context": {"a": 1}}, {"context": {"a": 2}}, 1),
        ({"event_id": "e", "value": 1}, {"event_id": "e", "value": 2, "session_id": "s"}, 1),
    ],
)
def test_session_and_value_tell_unnamed_events_apart(app, first, second, count):
    app.send([event("u", "milk", "buy", **fields) for fields in (first, second)] * 2)
    assert len(app.stored()) == count


def test_a_rating_changed_on_one_date_is_the_later_one(app):
    app.send([event("u", "film", "rate", value=5), event("v", "other", "rate", value=5)])
    app.send([event("u", "film", "rate", value=1)])
    assert app.popularity() == {"other": 3}


def test_a_merged_sessions_events_come_back_from_an_export_as_duplicates(app):
    app.send([event(None, "a", session_id="s"), event(None, "b", anonymous_id="v", session_id="t")])
    for visitor in "sv":
        app.change_user("ann", merge_from=visitor)
    assert app.send(app.stored()) == Receipt(duplicates=2)
