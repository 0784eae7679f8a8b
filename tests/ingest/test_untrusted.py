"""One sender cannot change everyone's lists."""

import numpy as np
import orjson
import pytest

from tests.harness import anonymous, consuming, event, everything_in_redis, visit
from tests.running import serving
from upwell.doctor.data import check_data
from upwell.feedback import rating_scale
from upwell.ingest.rebuild import rebuild
from upwell.schema.layout import RATE, RECORD
from upwell.schema.messages import MAX_MESSAGE_BYTES
from upwell.schema.receipts import Receipt
from upwell.store.watched import WatchedStore
from upwell.training.refresh import stored_log
from upwell_services.worker.service import work_once


def scale_of(app):
    app.mirror.catch_up(app.store.state())
    return app.mirror.scene.weighting.scale


def from_page(visitor, item, kind="view", trust="low", **more):
    return anonymous(visitor, item, kind, page_trust=trust, **more)


@pytest.mark.parametrize(
    ("raters", "scale"),
    [
        ([], (1, 5)),
        ([[1]], (1, 5)),
        ([[0.5, 3, 4.5]], (1, 5)),
        ([[3, 9]], (0, 10)),
        ([[4]] * 100 + [[99]] * 10, (1, 5)),
        ([[4], [100] * 1000], (1, 5)),
        ([[4], [5], [-5] * 1000], (1, 5)),
        ([[4]] * 7 + [[8]] * 3, (0, 10)),
        ([[20, 85]], (0, 100)),
        ([[0, 1], [1], [1]], (0, 1)),
        ([[-1, 1]], (-1, 1)),
    ],
)
def test_each_rater_has_one_vote_on_the_scale(raters, scale):
    records = np.zeros(sum(map(len, raters)), RECORD)
    records["type"], records["value"] = RATE, [value for own in raters for value in own]
    owners = np.repeat(np.arange(len(raters)), list(map(len, raters)))
    tally = rating_scale.votes_in(records, owners).among()
    assert rating_scale.inferred_scale(rating_scale.tallied(b"", tally)) == scale


def test_one_visitors_ratings_and_a_crowd_from_a_page_leave_the_scale(app):
    app.send([event(f"u{n}", "film", "rate", value=5) for n in range(4)])
    for n in range(25):
        app.send([anonymous("odd", f"i{n}", "rate", value=100)])
    app.send([from_page(f"v{n}", "i0", "rate", value=100) for n in range(50)])
    app.send([event("late", "film", "rate", value=5)])
    assert (scale_of(app), app.popularity()["film"]) == ((1, 5), 15)


def test_ratings_from_pages_set_the_scale_where_there_are_no_others(app):
    app.send([event("u", "film")] + [from_page(v, "film", "rate", value=8) for v in "abc"])
    assert scale_of(app) == (0, 10)


def test_erasure_withdraws_a_vote_and_a_rebuild_mends_the_counts(app):
    app.send([anonymous(f"odd{n}", "spam", "rate", value=100) for n in range(3)])
    app.send([event(f"u{n}", "film", "rate", value=5) for n in range(4)])
    assert (scale_of(app), "film" in app.popularity()) == ((0, 100), False)
    app.change_user("odd0", deleted=True)
    assert scale_of(app) == (1, 5)
    rebuild(app.store, app.settings)
    assert (scale_of(app), app.popularity()["film"]) == ((1, 5), 12)


def test_the_worker_counts_early_ratings_again_once_their_scale_is_outvoted(app):
    app.send([event("first", "poor", "rate", value=5)])
    app.send([event(f"u{n}", "fine", "rate", value=10) for n in range(3)])
    assert app.popularity() == {"poor": 3, "fine": 9}
    for _ in range(2):
        work_once(app.connection)
    assert (app.popularity(), app.store.state().generation) == ({"fine": 9}, b"1")


def test_an_id_that_a_page_makes_up_is_never_listed(settings):
    spam, keys = "Call 555-0100 for a refund", {"write_keys": "w", "publishable_keys": "page"}
    with consuming(settings) as connection, serving(settings, read_keys="w", **keys) as api:
        api.headers["Authorization"] = "Bearer w"
        api.post("/v1/events?wait=true", json=visit("ann", "ab"))
        forged = [anonymous(f"v{n}", i, page_trust=None) for n in range(30) for i in ("a", spam)]
        reply = api.post(
            "/v1/events?wait=true", json=forged, headers={"Authorization": "Bearer page"}
        )
        assert reply.json()["applied"]
        listed = api.get("/v1/users/new/recommendations").json()["items"]
        assert [own["item_id"] for own in listed] == ["a", "b"]
        assert connection.store.items.stored_count() == 2


def test_a_page_moves_a_real_item_no_more_than_a_few_people_could(settings):
    keys = {"write_keys": "w", "read_keys": "w", "publishable_keys": "page"}
    with consuming(settings), serving(settings, **keys) as api:

        def send(events, address):
            headers = {"Authorization": "Bearer page", "X-Forwarded-For": address}
            assert api.post("/v1/events?wait=true", json=events, headers=headers).json()["applied"]

        api.headers["Authorization"] = "Bearer w"
        api.post("/v1/items?wait=true", json=[{"item_id": "liked"}, {"item_id": "pushed"}])
        for shopper in range(8):
            send([anonymous(f"shopper{shopper}", "liked")], f"203.0.113.{shopper}")
        send([anonymous(f"v{n}", "pushed", page_trust="low") for n in range(900)], "198.51.100.2")
        full = anonymous("v", "liked", unknown="")
        full["unknown"] = "x" * (MAX_MESSAGE_BYTES - len(orjson.dumps(full)))
        refusal = api.post("/v1/events", json=full, headers={"Authorization": "Bearer page"})
        assert refusal.status_code == 422
        listed = api.get("/v1/trending").json()["items"]
        assert [own["item_id"] for own in listed] == ["liked", "pushed"]


@pytest.mark.parametrize(
    "sent",
    [from_page("v", "made-up", timestamp=1), anonymous("v", "made-up", "impression", timestamp=1)],
)
def test_an_unknown_item_lives_only_in_its_senders_log(app, make_app, sent):
    app.send([event("u", "real"), sent, anonymous("v", "real", timestamp=2)])
    assert (app.refresh(), app.ids("v", leave_out="nothing")) == ([], ["real"])
    assert app.send([sent]) == Receipt(duplicates=1)
    (other := make_app()).send(app.stored())
    assert (other.held(visitor="v"), other.ids()) == (["made-up", "real"], ["real"])
    app.change_user("v", deleted=True)
    assert b"made-up" not in everything_in_redis(app)


def test_a_pages_events_count_once_their_item_is_known_and_a_rebuild_has_run(app):
    early = [from_page(f"v{n}", "new", timestamp=1) for n in range(20)]
    app.send(early)
    findings = check_data(WatchedStore(app.store.server), app.settings)
    assert [own.code for own in findings] == ["page-items-unknown"]
    app.send([{"item_id": "new"}], "items")
    assert app.send([*early, from_page("late", "new")]) == Receipt(duplicates=20)
    assert app.popularity() == {"new": 1}
    rebuild(app.store, app.settings)
    assert (app.popularity(), app.ids("v0")) == ({"new": 21}, [])


@pytest.mark.parametrize(
    "flood", [("a", "view", "none"), ("a", "impression", "low"), ("made-up", "view", "low")]
)
def test_a_pages_flood_does_not_age_what_others_did(app, flood):
    app.send([{"user_id": f"u{n}", "item_id": "ab"[n < 30], "type": "view"} for n in range(31)])
    app.send([from_page(f"v{n}", *flood) for n in range(3000)])
    app.send([from_page(f"w{n}", "a") for n in range(5)])
    assert app.ids(strategy="trending") == ["b", "a"]
    assert app.mirror.scene.popularity.now == 36


def test_an_event_with_no_trust_shapes_only_its_own_visitors_list(app):
    app.send(visit("ann", "ab") + [event(f"u{n}", "c") for n in range(3)])
    totals, pairs = app.popularity(), app.pairs()
    app.send([from_page("v", "a", "buy", trust="none")])
    assert app.ids("v") == ["b", "c"]
    app.send([from_page("v", "c", "buy", trust="none")])
    assert (app.popularity(), app.pairs()) == (totals, pairs)
    rebuild(app.store, app.settings)
    assert (app.popularity(), app.pairs()) == (totals, pairs)
    assert len(stored_log(app.store, 1000)) == 5
