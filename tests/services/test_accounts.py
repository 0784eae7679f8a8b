"""Merges, erasure, experiments, publishable keys, scenarios and namespaces."""

import contextlib
import subprocess
import sys
from pathlib import Path

import numpy as np
import orjson
import pytest

from tests.harness import anonymous, consuming, event, eventually, everything_in_redis, visit
from tests.running import serving
from upwell.engine.export import everything_on
from upwell.feedback import experiments
from upwell.schema.owners import short_hash
from upwell.settings import Settings
from upwell.store.store import Person

AB = {"home": {"variants": {"control": {}, "popular": {"strategy": "popular", "weight": 3}}}}


def held(app, user):
    return app.held(user, user)


def merge(app, account, visitor):
    app.change_user(account, merge_from=visitor)


def test_a_merge_moves_the_history_once_and_later_events_follow(app):
    early = anonymous("anon", "a", event_id="1", context={"k": 1})
    app.send([early, event("ann", "own")])
    merge(app, "ann", "anon")
    merge(app, "ann", "anon")
    app.send([early, anonymous("anon", "late", timestamp=1), anonymous("anon", "after")])
    assert (held(app, "ann"), held(app, "anon")) == (["a", "after", "late", "own"], [])
    assert set(app.popularity().values()) == {1}
    assert {"user_id": "ann", "context": {"k": 1}}.items() <= app.stored()[1].items()


def test_a_shared_device_never_joins_two_accounts(app):
    app.send([anonymous("tv", "anns")])
    merge(app, "ann", "tv")
    merge(app, "bob", "tv")
    app.send([anonymous("tv", "bobs"), anonymous("tv", "anns-late", timestamp=1)])
    merge(app, "bob", "ann")
    assert (held(app, "ann"), held(app, "bob")) == (["anns", "anns-late"], ["bobs"])
    assert "two accounts are never joined" in orjson.loads(app.letters[0])["reason"]


class CrashError(Exception):
    pass


def crash(*_):
    raise CrashError


@pytest.mark.parametrize("crashes_after_the_commit", [False, True])
def test_erasure_covers_merged_visitors_recent_acts_and_a_replay(
    make_app, monkeypatch, crashes_after_the_commit
):
    app = make_app(experiments=AB)
    events = [anonymous("device", "a", timestamp=1), event("secret", "b")]
    app.send([*events, event("other", "a")])
    merge(app, "secret", "device")
    app.ask("secret")
    with monkeypatch.context() as patch, contextlib.suppress(CrashError):
        if crashes_after_the_commit:
            patch.setattr(app.ingest, "_compact", crash)
        app.send([{"user_id": "secret", "deleted": True}], "users")
    app.send(events)
    assert [own["user_id"] for own in app.stored()] == ["other"]
    assert everything_on(app.store, Person.named("secret")) == {
        "user_id": "secret",
        "profile": None,
        "merged_visitors": [],
        "events": [],
    }
    everything = everything_in_redis(app)
    traces = [b"secret", b"device", experiments.unit_of("secret").encode()]
    traces += [
        own.to_bytes(4, "little") for own in (short_hash("secret"), short_hash("device", True))
    ]
    assert [trace for trace in traces if trace in everything] == []
    assert short_hash("other").to_bytes(4, "little") in everything
    assert sorted(app.ids("secret")) == ["a", "b"]


def test_a_process_that_keeps_up_with_the_feed_forgets_an_erased_history(app, monkeypatch):
    app.mirror.may_degrade = True
    app.send(visit("secret", ["a", "b"]) + visit("other", ["c"]))
    assert app.ids("secret") == ["c"]
    trim = app.store.popularity_feed.trim
    monkeypatch.setattr(app.store.popularity_feed, "trim", lambda at: (app.ask(), trim(at)))
    app.send([{"user_id": "secret", "deleted": True}], "users")
    app.mirror.scene.offline = True
    assert sorted(app.ids("secret")) == ["a", "b", "c"]


def test_an_experiment_assigns_stably_and_credits_through_the_recommendation_id(make_app):
    app = make_app(experiments=AB)
    app.send(visit("seed", "abc"))
    answers = {f"u{n}": app.ask(f"u{n}") for n in range(200)}
    popular = [user for user, answer in answers.items() if answer["variant"] == "popular"]
    assert 130 < len(popular) < 170
    assert {app.ask(user)["strategy"] for user in popular} == {"popular"}
    assert "variant" not in app.ask("u1", strategy="trending")
    acts = zip(popular, ["click", "click", "buy", "impression", "dislike"], strict=False)
    events = [
        event(u, "a", kind, recommendation_id=answers[u]["recommendation_id"]) for u, kind in acts
    ]
    forged = experiments.Ticket(experiments.arm_of("home", "popular"), "0" * 16).recommendation_id()
    app.send([*events, *events, event("x", "a", recommendation_id=forged)])
    assert app.store.experiments.counts(experiments.arm_of("home", "popular")) == (
        len(popular),
        3,
        1,
    )


def test_an_a_a_experiment_raises_the_stated_share_of_false_alarms():
    random, alarms = np.random.default_rng(0), []
    experiment = Settings(experiments={"x": {"variants": {"a": {}, "b": {}}}}).experiments["x"]
    clicks = random.random(600) < random.beta(1, 4, 600)
    for trial in range(500):
        in_b = np.array(
            [experiments.variant_of(f"x{trial}", experiment, f"u{n}") == "b" for n in range(600)]
        )
        counts = {
            name: (own.sum(), clicks[own].sum(), 0) for name, own in (("a", ~in_b), ("b", in_b))
        }
        alarms.append(experiments.results(counts)[1]["clicked"]["against_control"]["significant"])
    assert np.mean(alarms) == pytest.approx(experiments.FALSE_POSITIVE_RATE, abs=0.025)
    (_, better) = experiments.results({"a": (1000, 100, 0), "b": (1000, 150, 0)})
    assert better["clicked"]["against_control"]["interval"] == pytest.approx(
        [0.0211, 0.079], abs=1e-3
    )


def test_a_publishable_key_serves_visitors_and_reaches_no_account(settings):
    page = {"Authorization": "Bearer page", "Origin": "https://shop.test"}
    keys = {"write_keys": "w", "publishable_keys": "page", "cors_origins": "https://shop.test"}
    with consuming(settings), serving(settings, **keys) as api:
        api.post(
            "/v1/events?wait=true", json=visit("ann", "ab"), headers={"Authorization": "Bearer w"}
        )
        api.headers.update(page)
        assert api.post("/v1/events?wait=true", json=anonymous("v", "a")).status_code == 200
        listed = api.get("/v1/users/v/recommendations")
        assert listed.json()["items"][0]["item_id"] == "b"
        for reply in (listed, api.options("/v1/events")):
            assert (reply.status_code, reply.headers["access-control-allow-origin"]) == (
                200,
                page["Origin"],
            )
        # To this key an id is a visitor's, so an account looks like anyone unknown.
        api.post("/v1/events?wait=true", json=anonymous("ann", "b"))
        for reply in (
            api.get("/v1/users/ann/recommendations"),
            api.post("/v1/recommendations", json={"user_id": "ann"}),
        ):
            assert [item["item_id"] for item in reply.json()["items"]] == ["a"]
        refused = [
            api.post("/v1/why-not", json={"user_id": "ann", "item_id": "a"}),
            api.post("/v1/events", json=event("new", "x")),
            api.post("/v1/users/ann/merge", json={"from": "v"}),
            api.get("/v1/users/v/export"),
            api.get("/v1/trending?fields=title,cost"),
            api.get('/v1/trending?filter={"cost":{"lt":5}}'),
            api.delete("/v1/users/v"),
            api.get("/v1/trending", headers={"Origin": "https://other.test"}),
        ]
        assert {reply.status_code for reply in refused} == {403}


def test_scenarios_reload_and_a_broken_file_changes_nothing(settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with consuming(settings), serving(settings) as api:
        api.post("/v1/events?wait=true", json=visit("u", "abc"))
        Path("upwell.toml").write_text("[scenarios.home]\nn = 2")
        eventually(lambda: len(api.get("/v1/trending?scenario=home").json().get("items", ())) == 2)
        Path("upwell.toml").write_text('[scenarios.home]\nstrategy = "magic"')
        assert "magic" in eventually(lambda: api.get("/v1/scenarios").json()["reload_error"])
        assert len(api.get("/v1/trending?scenario=home").json()["items"]) == 2


def test_two_namespaces_see_nothing_of_each_other(any_bus_settings):
    other = any_bus_settings.model_copy(
        update={"namespace": f"{any_bus_settings.namespace}.events"}
    )
    with (
        consuming(any_bus_settings),
        consuming(other),
        serving(any_bus_settings) as one,
        serving(other) as two,
    ):
        for api, item in ((one, "mine"), (two, "theirs")):
            api.post("/v1/events?wait=true", json=event("u", item))
        two.delete("/v1/users/u?wait=true")
        assert [e["item_id"] for e in one.get("/v1/users/u/export").json()["events"]] == ["mine"]
        assert [i["item_id"] for i in two.get("/v1/trending").json()["items"]] == ["theirs"]


def test_schemathesis_finds_no_server_error(settings):
    with consuming(settings), serving(settings, experiments=AB) as api:
        api.post(
            "/v1/items",
            json={"item_id": "0", "title": "x", "group_id": "g", "attributes": {"0": 1}},
        )
        api.post("/v1/events?wait=true", json=visit("0", "01a"))
        options = ["--checks", "not_a_server_error", "--max-examples", "25", "--seed", "1"]
        options += ["--phases", "examples,fuzzing", "--suppress-health-check", "all"]
        command = [
            Path(sys.executable).with_name("st"),
            "run",
            f"{api.base_url}/openapi.json",
            *options,
        ]
        run = subprocess.run(command, capture_output=True, text=True)
        assert run.returncode == 0, run.stdout[-4000:]
        assert api.get("/v1/trending").is_success
