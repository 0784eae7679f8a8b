"""Lists, from logs with a planted answer."""

import numpy as np
import pytest

from tests.harness import DAY, MINUTE, event, visit
from upwell.algorithms.base import Taste
from upwell.algorithms.popularity import trending
from upwell.engine.mirror import Mirror
from upwell.errors import InvalidInputError, NotReadyError, UnavailableError
from upwell.schema.layout import ACT
from upwell.schema.messages import now_ms
from upwell.state.activity import HALF_LIVES, SINCE
from upwell.state.popularity import Popularity

TEAS, TOOLS = [f"tea{n}" for n in range(12)], [f"tool{n}" for n in range(12)]


@pytest.fixture
def shop(app):
    random = np.random.default_rng(0)
    events = []
    for user in range(80):
        liked = random.permutation(TEAS if user % 2 else TOOLS)[:7].tolist()
        events += visit(f"u{user}", liked, minute=user)
    app.send(events)
    app.send(
        [{"item_id": i, "categories": [i.rstrip("0123456789")]} for i in TEAS + TOOLS], "items"
    )
    return app


def test_an_empty_store_gives_an_empty_list(app):
    assert app.ids("nobody") == []


def test_the_switch_follows_what_is_known(shop):
    assert shop.ask("new")["strategy"] == "trending"
    assert len(shop.ids("new")) == 10
    shop.send([event("new", "tea0")])
    assert shop.ask("new")["strategy"] == "cooccurrence"
    assert set(shop.ids("new")) < set(TEAS[1:])
    shop.send(visit("new", TEAS[1:6], minute=5))
    shop.refresh()
    assert shop.ask("new")["strategy"] == "als"
    assert set(shop.ids("new", n=6)) == set(TEAS[6:])


def test_a_new_item_is_served_from_its_text_with_no_refresh(shop):
    titles = {"a": "green sencha leaf", "b": "green sencha powder", "c": "green hose"}
    shop.send([{"item_id": name, "title": title} for name, title in titles.items()], "items")
    assert shop.ask(items=["a"])["strategy"] == "content"
    assert shop.ids(items=["a"], n=2) == ["b", "c"]


@pytest.mark.parametrize("strategy", ["als", "cooccurrence", "next", "content"])
def test_each_personal_strategy_finds_the_group_from_the_very_next_request(shop, strategy):
    shop.refresh()
    shop.send(visit("new", TOOLS[:2]))
    assert shop.ask("new", strategy=strategy)["strategy"] == strategy
    assert set(shop.ids("new", strategy=strategy, n=5)) < set(TOOLS[2:])


@pytest.mark.parametrize("objection", [{"kind": "dislike"}, {"kind": "rate", "value": 1}])
def test_an_objection_pushes_away(shop, objection):
    before = shop.popularity()
    shop.send([event("new", "tea0", **objection)])
    assert set(shop.ids("new")) < set(TOOLS)
    assert shop.popularity() == before


def test_an_impression_is_not_an_act(shop):
    before = shop.ids("new")
    shop.send([event("new", before[0], "impression", 500)])
    assert shop.ids("new") == before


def test_a_list_is_short_only_when_nothing_eligible_is_left(shop):
    soon, past = now_ms() + DAY, now_ms() - 1
    changes = [
        {"available": False},
        {"deleted": True},
        {"expires_at": past},
        {"published_at": soon},
    ]
    shop.send([{"item_id": i} | change for i, change in zip(TOOLS, changes, strict=False)], "items")
    shop.send([{"item_id": "untouched", "expires_at": soon}], "items")
    shop.send([event("late", TOOLS[1]), event("me", "tea0")])
    assert sorted(shop.ids("me", n=100, exclude=["tea1"])) == sorted(
        [*TEAS[2:], *TOOLS[4:], "untouched"]
    )
    assert sorted(shop.ids("me", category=["tool"])) == sorted(TOOLS[4:])
    assert "tea0" in shop.ids("other", n=100)


def test_an_item_leaves_when_it_expires(shop, monkeypatch):
    shop.send([{"item_id": "tea0", "expires_at": now_ms() + DAY}], "items")
    assert "tea0" in shop.ids(n=100)
    monkeypatch.setattr("upwell.engine.recommender.now_ms", lambda: now_ms() + 2 * DAY)
    assert "tea0" not in shop.ids(n=100)


def test_require_catalogue_hides_undeclared_items(make_app):
    app = make_app(require_catalogue=True)
    app.send(visit("u", "ab"))
    app.send([{"item_id": "b", "title": "B", "attributes": {"price": 3, "score": "x"}}], "items")
    (item,) = app.ask(fields="title, price,score,url")["items"]
    assert item == {"item_id": "b", "score": 1, "title": "B", "price": 3}


def test_todays_event_after_an_old_log_ages_nothing(shop):
    before = shop.ids("u1"), shop.ids()
    shop.send([{"user_id": "x", "item_id": "today", "type": "view"}])
    shop.send([event("y", "far") | {"timestamp": "2286-01-01T00:00:00Z"}])
    assert (shop.ids("u1", n=5), shop.ids()) == (before[0][:5], before[1])


def test_a_backfill_is_popular_but_does_not_trend(app):
    app.send([{"user_id": f"u{n}", "item_id": "today", "type": "view"} for n in range(5)])
    app.send([event(f"old{n}", "bygone", minute=n) for n in range(300)])
    assert app.ids() == ["today", "bygone"]
    assert app.ids(strategy="popular") == ["bygone", "today"]


def test_a_strategy_that_cannot_serve_says_why(app):
    with pytest.raises(NotReadyError, match="no model yet"):
        app.ask(strategy="als")
    with pytest.raises(InvalidInputError, match="one of again, als, "):
        app.ask(strategy="magic")


def test_a_new_process_sees_what_a_running_one_does_after_the_feed_is_trimmed(app, monkeypatch):
    monkeypatch.setattr("upwell.ingest.folding._LEAST_BYTES", 0)
    app.send([event("first", "i0")])
    app.ids()
    for batch in range(12):
        app.send([event(f"u{batch}-{n}", f"i{n % (batch + 1)}", minute=batch) for n in range(50)])
    assert app.store.popularity_feed.after(b"", b"1 ") is None
    behind = app.popularity()
    app.mirror = Mirror(app.mirror.store, app.settings)
    assert app.popularity() == behind
    assert sum(behind.values()) == 601


def test_a_wiped_redis_is_noticed(shop):
    shop.refresh()
    server = shop.store.server
    server.call("DEL", *server.call("KEYS", f"{shop.settings.namespace}:*"))
    chunk = shop.chunk("events", visit("u", ["fresh", "fresher"]), partition=1)
    with pytest.raises(UnavailableError, match="went back in time"):
        shop.apply(chunk)
    shop.apply(chunk)
    assert sorted(shop.ids()) == ["fresh", "fresher"]
    assert "als" not in shop.mirror.scene.signals


def test_a_failed_refresh_leaves_the_last_model(shop, monkeypatch):
    shop.refresh()
    before = shop.mirror.versions
    monkeypatch.setattr("upwell.algorithms.factor.als.fit", lambda *_: 1 / 0)
    assert shop.refresh() == ["als"]
    assert shop.mirror.versions["als"] == before["als"]
    assert shop.mirror.versions["content"] != before["content"]
    assert shop.ask("u1")["strategy"] == "als"


def test_a_worker_that_lost_its_lease_publishes_nothing(app):
    slow, other = app.store.lease("worker", 60), app.store.lease("worker", 60)
    assert slow.take()
    assert not other.take()
    slow.release()
    assert other.take()
    with pytest.raises(UnavailableError, match="lease"):
        app.store.snapshots.save("als", {"a": np.ones(3)}, b"", {}, slow)
    assert app.store.snapshots.manifests() == {}


def test_popularity_and_its_ranking_match_a_plain_sum():
    random = np.random.default_rng(0)
    acts = np.zeros(120_000, ACT)
    acts["tick"] = np.arange(len(acts)) - random.integers(MINUTE // 100, size=len(acts))
    acts["item"], acts["weight"] = random.zipf(1.2, len(acts)) % 3000, random.random(len(acts))
    popularity = Popularity()
    ranking = trending.signals(popularity)["trending"]
    for batch in np.array_split(acts, 101):
        popularity.add(batch)
        query = ranking.encode(Taste(None, None))
    ages = acts["tick"].max() - acts["tick"]
    for rung, half_life in enumerate(HALF_LIVES):
        expected = np.bincount(acts["item"], acts["weight"] * 0.5 ** (ages / half_life), 3000)
        assert (popularity.values * popularity.activity.decay()[SINCE])[
            :3000, rung
        ] == pytest.approx(expected, abs=1e-9)
    everything = np.arange(3000, dtype=np.int32)
    for allowed in (everything >= 0, everything % 100 == 99):
        plain = np.argsort(-ranking.score(query, everything) * allowed, kind="stable")[:10]
        assert ranking.propose(query, allowed, 10).tolist() == plain.tolist()
