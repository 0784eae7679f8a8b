"""One suite over the whole registry, on a shop with four tastes; then each method's own tests."""

import contextlib
import subprocess
import sys
import uuid

import numpy as np
import orjson
import pytest

from tests.harness import DAY, START, App, event, visit
from tests.running import serving
from upwell.algorithms import registry
from upwell.algorithms.base import Taste
from upwell.algorithms.content import profile
from upwell.algorithms.registry import METHODS, MODELS, model_module
from upwell.client import Client, RefusedError
from upwell.engine.connection import connect
from upwell.errors import NotReadyError, UpwellError
from upwell.evaluation import Plan, evaluate
from upwell.files.options import ReadOptions
from upwell.files.reader import read_files
from upwell.files.writer import write_file
from upwell.ranking import strategies
from upwell.ranking.asking import Ask
from upwell.ranking.features import SITUATIONS, SOURCES
from upwell.ranking.scene import Scene, model_from
from upwell.ranking.subject import LONG
from upwell.ranking.switch import DEPTH, as_bytes
from upwell.schema.queries import Query
from upwell.settings import Settings
from upwell.store.store import Person
from upwell.training.refresh import stored_log
from upwell.training.training import fitted

NAMES = [*MODELS, *METHODS]
FITTED = [*MODELS, *(name for name, method in METHODS.items() if not method.live)]
IMPERSONAL = ("random", "newest", "bias")
WORDS = {
    "camp": "tent stove lantern trail rope canvas",
    "cook": "pan knife spice oven whisk flour",
    "read": "novel poem author chapter essay library",
    "swim": "pool goggles towel dive lane wave",
}
TASTES, SIZE = list(WORDS), 12
RULES = [
    {"when": {"club": {"exists": True}}, "prefer": {"brand": {"$user": "club"}}},
    {"when": {"budget": {"lt": 20}}, "prefer": {"price": {"lte": {"$context": "budget"}}}},
]
OPTIONS = {"strategies": ["all"], "learn_switch": False, "methods": {"rules": RULES}}


def shop():
    """Each user loves their own taste's items and dislikes others. Most are swimmers."""
    random, items, users, events = np.random.default_rng(0), [], [], []
    for number, (taste, words) in enumerate(WORDS.items()):
        for n in range(SIZE):
            items.append(
                {
                    "item_id": f"{taste}{n}",
                    "title": " ".join(random.choice(words.split(), 4, replace=False)),
                    "attributes": {"brand": taste, "price": 10 + n},
                    "embedding": (np.eye(4)[number] + random.normal(0, 0.1, 4)).tolist(),
                    "published_at": START - DAY + 1000 * len(items),
                }
            )
        others = [f"{other}{n}" for other in TASTES if other != taste for n in range(SIZE)]
        for n in range(60 if taste == "swim" else 40):
            user = f"{taste}-fan{n}"
            follows = [f"{taste}-fan{n + step}" for step in (1, 2, 3)]
            users.append({"user_id": user, "attributes": {"club": taste}, "follows": follows})
            rated = {f"{taste}{i}": 5 for i in random.permutation(SIZE)[: 8 if n else 6]}
            rated |= dict.fromkeys(random.choice(others, 4, replace=False).tolist(), 1)
            for item, value in rated.items():
                context = {"device": ("phone", "desk")[random.integers(2)]}
                minute = random.uniform(0, 50_000)
                events.append(event(user, item, "rate", minute, value=value, context=context))
    return {"items": items, "users": users, "events": sorted(events, key=lambda e: e["timestamp"])}


def stocked(app):
    for kind, messages in shop().items():
        app.send(messages, kind)
    assert app.refresh() == []
    return app


@pytest.fixture(scope="module")
def new_app(redis_url):
    with contextlib.ExitStack() as stack:

        def make():
            own = {"redis_url": redis_url, "namespace": f"test-{uuid.uuid4().hex[:12]}"}
            return App(stack.enter_context(connect(Settings(**own | OPTIONS))))

        yield make


@pytest.fixture(scope="module")
def full(new_app):
    return stocked(new_app())


@pytest.fixture(scope="module")
def empty(new_app):
    app = new_app()
    assert app.refresh() == []
    return app


@pytest.fixture(scope="module")
def fitted_twice(full):
    """From the stored log, never having been through Redis."""
    log, ids = stored_log(full.store, 10**6, with_profiles=True), full.mirror.store.items.ids
    catalogue = [(ids[item["item_id"]], item) for item in shop()["items"]]
    given = (log, full.mirror.scene.weighting, len(ids), lambda: catalogue, full.settings)
    return [dict(fitted(*given, lambda name: None)) for _ in range(2)]


@pytest.mark.parametrize("name", [name for name in NAMES if name not in IMPERSONAL])
def test_it_is_served_by_name_and_finds_the_users_taste(full, name):
    for taste in ("camp", "cook"):
        reply = full.ask(f"{taste}-fan0", strategy=name, n=2)
        assert reply["strategy"] == name
        assert [item["item_id"][:4] for item in reply["items"]] == [taste] * 2


def test_the_impersonal_ones_find_their_answers(full):
    assert full.ids("x", strategy="newest", n=3) == ["swim11", "swim10", "swim9"]
    assert [item[:4] for item in full.ids("x", strategy="bias", n=3)] == ["swim"] * 3
    firsts = {full.ids(f"x{n}", strategy="random", n=1)[0] for n in range(500)}
    assert len(firsts) == len(TASTES) * SIZE


@pytest.mark.parametrize("name", NAMES)
def test_an_unknown_user_gets_a_full_list(full, name):
    items = full.ask("stranger", strategy=name, n=20)["items"]
    assert len({item["item_id"] for item in items}) == 20
    assert np.isfinite([item["score"] for item in items]).all()


@pytest.mark.parametrize("name", NAMES)
def test_an_empty_store_gives_no_items_or_a_reason(empty, name):
    if name in ("content", "random", "newest", "rules"):
        assert empty.ids("ann", strategy=name) == []
    else:
        reason = METHODS[name].needs if name in METHODS else "events"
        with pytest.raises(NotReadyError, match=reason):
            empty.ids("ann", strategy=name)


@pytest.mark.parametrize("name", FITTED)
def test_the_same_log_gives_the_same_model(fitted_twice, name):
    first, second = (models[name] for models in fitted_twice)
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key], err_msg=key)


@pytest.mark.parametrize("name", FITTED)
def test_it_scores_the_same_from_redis_and_has_no_opinion_of_a_newer_item(full, fitted_twice, name):
    mirror, user = full.mirror, "camp-fan0"
    (held,) = mirror.read([Person.named(user)])
    taste = Ask.of(mirror.scene, {}, Query(user_id=user), 0, held).subject.tastes[LONG]
    items = np.array([*range(len(TASTES) * SIZE), 1000], np.int32)
    models = (mirror.scene.signals[name], model_from(name, fitted_twice[0][name]))
    loaded, direct = (model.score(model.encode(taste), items) for model in models)
    np.testing.assert_allclose(loaded, direct, atol=1e-4)
    assert loaded[-1] == 0


def test_naming_a_method_anywhere_enables_it():
    settings = Settings(
        strategies="lsi",
        strategy="social",
        scenarios={"home": {"strategy": "topics"}},
        hybrids={"mine": {"kind": "weighted", "weights": {"bayes": 1}}},
        experiments={"e": {"variants": {"a": {}, "b": {"strategy": "cluster"}}}},
    )
    assert set(registry.enabled(settings)) == {"lsi", "social", "topics", "bayes", "cluster"}
    with pytest.raises(UpwellError, match="'lsj' is not one of all, random"):
        strategies.check_settings(Scene(Settings()), Settings(strategies="lsj"))


def test_the_default_imports_no_method():
    modules = {model_module(name).__name__ for name in METHODS}
    code = (
        "import sys, upwell.engine.predicting\n"
        "from upwell.ranking.scene import Scene, Settings\n"
        "Scene(Settings()); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {*modules, "sklearn", "onnxruntime"}.intersection(loaded)


def test_one_that_is_not_ready_says_why(make_app):
    app = make_app(strategies=["embedding", "rules"])
    app.send(visit("ann", ["a", "b"]))
    for name, reason in (("lsi", "not enabled"), ("embedding", "no worker"), ("rules", "rules in")):
        with pytest.raises(NotReadyError, match=reason):
            app.ask("ann", strategy=name)
    app.refresh()
    with pytest.raises(NotReadyError, match="needs items with vectors"):
        app.ask("ann", strategy="embedding")


def test_a_stored_switch_outlives_a_source_that_it_uses(make_app):
    app = make_app()
    app.send([*visit("ann", ["a", "b"]), event("bob", "b")])
    app.ask("cy")
    width = SOURCES["trending"].width + 1
    arrays = {
        "sources": as_bytes(["trending", "social"]),
        "scales": np.ones(width, np.float32),
        "weights": np.ones((len(SITUATIONS), 2, 2 * width), np.float32),
        "new_age": np.zeros(1, np.float32),
        "splits": np.zeros((0, 2**DEPTH - 1), np.int32),
        "thresholds": np.zeros((0, 2**DEPTH - 1), np.float32),
        "leaves": np.zeros((0, 2**DEPTH), np.float32),
    }
    app.mirror.scene.install("switch", model_from("switch", arrays))
    reply = app.ask("cy")
    assert (reply["strategy"], len(reply["items"])) == ("blend:no-history", 2)


def test_the_switch_keeps_a_method_that_helps_and_drops_one_that_does_not(make_app, monkeypatch):
    """Each user takes up what the one they follow liked, which nothing else can foresee."""
    monkeypatch.setattr("upwell.training.tuning.MIN_EXAMPLES", 100)
    app, random = make_app(strategies=["social", "random"]), np.random.default_rng(0)
    app.send([{"user_id": f"fan{n}", "follows": [f"star{n}"]} for n in range(400)], "users")
    for role, start in (("star", 0), ("fan", 10_000)):
        app.send(
            [
                event(f"{role}{n}", f"i{n}", minute=start + random.uniform(0, 9000))
                for n in range(400)
            ]
        )
    assert app.refresh() == []
    switch = app.mirror.scene.switch
    assert "social" in switch.sources
    assert "random" in switch.report["dropped"]


def test_a_random_list_is_even_whether_or_not_its_draws_fill_it():
    scene = Scene(Settings(strategies="random"))
    scene.make_room(count := 20_000)
    signal, everything = scene.signals["random"], np.arange(count, dtype=np.int32)
    for step in (2, 500):
        allowed, firsts = everything % step == 0, []
        for user in range(400):
            query = signal.encode(Taste(everything[:0], np.zeros(0, np.float32), user))
            listed, scores = (
                signal.propose(query, allowed, 5),
                signal.score(query, everything[allowed]),
            )
            assert listed.tolist() == everything[allowed][np.argsort(-scores)[:5]].tolist()
            firsts.append(listed[0])
        assert np.bincount(np.array(firsts) * 4 // count, minlength=4).min() > 70


def test_rules_read_the_requests_context(full):
    cheapest = {f"{taste}{n}" for taste in TASTES for n in (0, 1)}
    assert set(full.ids("x", strategy="rules", context={"budget": 11}, n=8)) == cheapest
    assert full.ask("x", strategy="rules", context={"budget": 30})["strategy"] == "trending"


@pytest.mark.parametrize("kind", ["naive-bayes", "regression", "svm"])
def test_a_profile_learns_from_dislikes(make_app, kind):
    app = make_app(strategies=["profile"], methods={"profile": {"kind": kind}}, learn_switch=False)
    kinds = [
        (colour, thing) for colour in ("red", "blue") for thing in ("hat", "cup", "pen", "map")
    ]
    app.send([{"item_id": f"{c}-{t}", "title": f"{c} {t}"} for c, t in kinds], "items")
    app.send([*visit("ann", ["blue-hat", "blue-cup"], "like"), event("ann", "red-pen", "dislike")])
    app.refresh()
    ranked = app.ask("ann", strategy="profile", candidates=["red-map", "blue-pen", "blue-map"])
    scores = {item["item_id"]: item["score"] for item in ranked["items"]}
    assert scores["blue-map"] - 0.1 > max(scores["blue-pen"], scores["red-map"])


@pytest.mark.parametrize("hinge", [False, True])
def test_the_dual_solver_agrees_with_scikit_learn(hinge):
    from sklearn.linear_model import Ridge
    from sklearn.svm import LinearSVC

    random = np.random.default_rng(0)
    terms = np.array([random.permutation(30)[:4] for _ in range(20)], np.uint32)
    levels = random.integers(1, 256, terms.shape, np.uint8)
    signed, features = random.uniform(-1, 1, 20).astype(np.float32), np.zeros((20, 30))
    np.put_along_axis(features, terms, levels / np.linalg.norm(levels, axis=1)[:, None], 1)
    twin = LinearSVC(loss="hinge", fit_intercept=False) if hinge else Ridge(fit_intercept=False)
    twin.fit(features, np.sign(signed), np.abs(signed))
    ours = profile.dual(terms, levels, signed, hinge) @ features
    np.testing.assert_allclose(ours, twin.coef_.ravel(), atol=0.01)


def test_content_discounts_stop_words_and_reads_users_tags(app):
    titles = {"a": "the tent of the year", "b": "the pick of the lot", "c": "tent peg set kit"}
    app.send([{"item_id": item, "title": title} for item, title in titles.items()], "items")
    tagged = [event(f"u{item}", item, context={"tag": "noir"}) for item in ("x", "y")]
    app.send([*tagged, *(event(f"fan{n}", "b") for n in range(3))])
    app.refresh()
    assert app.ids(items=["a"], strategy="content", n=1) == ["c"]
    assert app.ids(items=["x"], strategy="content", n=1) == ["y"]


def test_vectors_come_as_an_attribute_too_and_text_is_embedded_once(make_app, monkeypatch):
    vectors, read = {"a": [1, 0], "b": [0, 1], "c": [0.9, 0.1], "odd": [1, 0, 0]}, []
    items = [{"item_id": i, "title": i, "attributes": {"clip": v}} for i, v in vectors.items()]

    def embedded(model, texts):
        read.extend(texts)
        return np.array([vectors[text][:2] for text in texts], np.float32)

    monkeypatch.setattr("upwell.algorithms.content.sentence_model.embedded", embedded)
    for options, nearest in (({"attribute": "clip"}, "c"), ({"model": "any"}, "odd")):
        app = make_app(strategies=["embedding"], methods={"embedding": options})
        app.send(items, "items")
        assert app.refresh() == app.refresh() == []
        assert app.ids(items=["a"], strategy="embedding", n=1) == [nearest]
    assert sorted(read) == sorted(vectors)


def test_content_boosting_links_users_who_share_no_item(make_app):
    """Whoever likes a tent likes a stove, but no two people have the same tent."""
    app = make_app(strategies=["content-boosted"], learn_switch=False)
    pairs = {"tent": "stove", "pan": "knife", "novel": "lamp"}
    items = [{"item_id": f"{kind}{n}", "title": kind} for kind in pairs for n in range(6)]
    app.send(items, "items")
    for kind, partner in pairs.items():
        app.send([e for n in range(5) for e in visit(f"{kind}-fan{n}", [f"{kind}{n}", partner])])
    app.refresh()

    def found(strategy):
        options = {"strategy": strategy, "candidates": list(pairs.values()), "n": 1}
        return [app.ids(items=[f"{kind}5"], **options)[0] for kind in pairs]

    assert found("content-boosted") == list(pairs.values())
    assert found("als") != list(pairs.values()) != found("content")


def test_sheep_are_switched_to_content(make_app):
    app = stocked(make_app(learn_switch=False))
    app.send([{"item_id": f"odd{n}", "title": "theremin"} for n in range(8)], "items")
    app.send(visit("black", [f"odd{n}" for n in range(7)]))
    mixed = [
        f"{taste}{n}"
        for pair in (("camp", "cook"), ("read", "swim"))
        for n in range(2)
        for taste in pair
    ]
    app.send(visit("grey", mixed))
    assert app.ids("black", n=1) == ["odd7"]
    served = [
        app.ask(user, strategy="sheep")["strategy"] for user in ("black", "grey", "camp-fan1")
    ]
    assert served == ["content", "content", "als"]


def test_evaluate_enables_what_it_is_asked_for_and_scores_ratings(tmp_path):
    for kind, messages in shop().items():
        (tmp_path / f"{kind}.jsonl").write_bytes(b"\n".join(map(orjson.dumps, messages)))
    files = [tmp_path / f"{kind}.jsonl" for kind in ("events", "items", "users")]
    plan = Plan(refresh_every=1, strategies=("popular", "social", "embedding", "bias", "item-knn"))
    report = evaluate(*files, settings=Settings(), plan=plan)
    ndcg = {name: each.ndcg.value for name, each in report.overall.strategies.items()}
    assert min(ndcg["social"], ndcg["embedding"]) > 1.5 * ndcg["popular"]
    assert list(report.ratings) == ["item-knn", "bias"]
    assert 1.2 < report.ratings["bias"].mae < report.ratings["bias"].rmse < 2.3
    assert f"{report.ratings['bias'].rmse:.3f}" in report.to_html()
    assert report.groups["sheep"].questions < report.overall.questions / 10


def test_ratings_and_interests_over_http(full):
    with (
        serving(full.settings, strategies="rating-blend,lsi") as api,
        Client(url=str(api.base_url)) as client,
    ):
        mine, theirs = full.ids("camp-fan0", strategy="als", n=1)[0], "read3"
        reply = client.ratings("camp-fan0", [theirs, mine, "unheard-of", mine])
        low, high, unknown, again = (each["rating"] for each in reply["ratings"])
        assert 1 <= low < 3 < high == again <= 5
        assert 1 <= unknown <= 5
        for strategy, status in (("lsi", 422), ("bias", 409)):
            with pytest.raises(RefusedError) as refusal:
                client.ratings("camp-fan0", [mine], strategy=strategy)
            assert refusal.value.status == status
        (interest,) = client.interests("cook-fan0", "brand", n=1)["values"]
        assert (interest["value"], interest["new"]) == ("cook", False)
        assert client.interests("stranger", "brand")["values"][0]["new"]
        assert "did you mean 'brand'" in api.get("/v1/users/x/interests?field=brnd").text


@pytest.mark.parametrize("extension", ["csv", "jsonl", "parquet"])
def test_an_items_vector_survives_export_and_import(tmp_path, extension):
    items = [{"item_id": "a", "embedding": [0.1, -2.0, 3e-9]}, {"item_id": "b"}]
    write_file("items", items, path := tmp_path / f"items.{extension}")
    with read_files("items", [path], ReadOptions(), Settings()) as reading:
        assert [orjson.loads(row) for rows, _ in reading for row in rows] == items
