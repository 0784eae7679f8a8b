"""The learned switch, the hybrids and the replay, on logs with a planted answer."""

import lightgbm
import numpy as np
import orjson
import pytest

from tests.harness import MINUTE, START, event, visit
from upwell.algorithms.base import Taste
from upwell.algorithms.neighbours import ease
from upwell.errors import NotReadyError, UpwellError
from upwell.evaluation.loading import load
from upwell.evaluation.outcomes import Plan
from upwell.evaluation.questioning import question_log
from upwell.evaluation.rehearsal import Rehearsal
from upwell.feedback.training_data import Interactions, TrainingData
from upwell.ranking import strategies, switch
from upwell.ranking.features import SITUATIONS
from upwell.ranking.scene import Scene
from upwell.settings import Settings
from upwell.training import examples, trees, tuning
from upwell.training.replay import Replay

QUICK = {"switch_examples": 1200}


def news(count, seed=0):
    """Everyone reads one of the latest few stories, whatever they read before."""
    random = np.random.default_rng(seed)
    stories = np.maximum(np.arange(count) // 25 - random.geometric(0.4, count), 0)
    users = random.integers(count // 3, size=count)
    return [
        event(f"u{u}", f"s{s}", minute=n)
        for n, (u, s) in enumerate(zip(users, stories, strict=True))
    ]


def chains(count, seed=0):
    """Each visit starts anywhere, and then mostly goes on to the item that follows."""
    random, events = np.random.default_rng(seed), []
    for number in range(count // 4):
        path = (random.integers(200) + random.choice([1, 1, 1, 7], 4).cumsum()) % 200
        events += visit(f"u{number}", [f"i{item}" for item in path], minute=3 * number)
        for own in events[-4:]:
            own["context"] = {"device": f"d{number % 3}"}
    return sorted(events, key=lambda own: own["timestamp"])


def tasteless(count, seed):
    """Everyone picks by popularity alone."""
    random, shares = np.random.default_rng(seed), 1 / np.arange(1, 301)
    items = random.choice(300, count, p=shares / shares.sum())
    users = random.integers(400, size=count // 8 + 1).repeat(8)
    return [event(f"u{users[n]}", f"i{item}", minute=n / 10) for n, item in enumerate(items)]


def batches(messages):
    return [[orjson.dumps(message) for message in messages]]


def replayed(events, **plan):
    plan = Plan(**{"questions": 300, "refresh_every": 1} | plan)
    return question_log(batches(events), [], [], Settings(**QUICK), plan)


def ndcg(outcomes, strategy):
    hits = outcomes.lists[strategy] == outcomes.items[outcomes.questions, None]
    return (hits / np.log2(np.arange(2, 12))).sum(axis=1).mean()


@pytest.mark.parametrize(
    ("log", "best", "worst"), [(news, "hot", "rule-based"), (chains, "next", "trending")]
)
def test_the_same_settings_suit_opposite_traffic(log, best, worst):
    outcomes = replayed(log(6000), strategies=("auto", best, worst))
    assert ndcg(outcomes, "auto") > 0.97 * ndcg(outcomes, best)
    assert ndcg(outcomes, "auto") > 1.3 * ndcg(outcomes, worst)
    assert all(branch.startswith("blend:") for branch in outcomes.branches)


def test_scrambling_the_future_changes_no_prediction():
    events, cut = chains(6000), 5500
    random = np.random.default_rng(1)
    future = [
        own | {"item_id": f"i{random.integers(400)}", "type": "rate", "value": 90}
        for own in events[cut:]
    ]
    real, scrambled = (
        replayed(log, questions=10**6, refresh_every=0.05)
        for log in (events, events[:cut] + future)
    )
    # The question at the cut is asked too: its own answer must not reach its list.
    count = np.searchsorted(real.questions, cut, "right")
    assert real.questions[:count].tolist() == scrambled.questions[:count].tolist()
    assert real.branches[count - 1].startswith("blend:")
    for name, lists in real.lists.items():
        assert lists[:count].tolist() == scrambled.lists[name][:count].tolist(), name
    assert real.lists["auto"][-50:].tolist() != scrambled.lists["auto"][-50:].tolist()


def test_the_live_services_and_the_replay_give_the_same_lists(make_app):
    app, events = make_app(**QUICK), chains(5000)
    for number, own in enumerate(events):
        own["timestamp"] += number  # a tie would be ordered by arrival
    items = [{"item_id": f"i{n}", "title": f"w{n % 9} v{n % 31}"} for n in range(0, 220, 2)]
    users = [{"user_id": f"u{n}", "attributes": {"land": f"l{n % 2}"}} for n in range(1250)]
    loaded = load(batches(events), batches(items), batches(users), app.settings)
    rehearsal, position = Rehearsal(loaded, app.settings), 0
    app.send(items, "items")
    app.send(users, "users")
    for end in [2000, 4000, 4800, *range(4801, 5000, 9)]:
        app.send(events[position:end])
        rehearsal.learn_until(position := end)
        if end == 4800:
            app.refresh()
            rehearsal.refresh()
        for name, ranked in rehearsal.ask(10)[1].items() if end >= 4800 else ():
            live = app.ask(events[end]["user_id"], strategy=name)
            assert live["strategy"] == ranked.branch
            assert [i["item_id"] for i in live["items"]] == [
                loaded.item_names[i] for i in ranked.items
            ], name
    assert app.ask("u1")["strategy"].startswith("blend:")


def test_a_switch_goes_live_only_with_enough_data_and_if_it_is_no_worse(make_app, monkeypatch):
    app, events = make_app(**QUICK), news(6000)
    app.send(events[:500])
    app.refresh()
    with pytest.raises(NotReadyError, match="learning needs 1000"):
        app.ask(strategy="blend")
    app.send(events[500:])
    app.refresh()
    learned = app.mirror.scene.switch
    assert "went live" in learned.report["verdict"]
    assert learned.report["ndcg"]["auto"] > learned.report["ndcg"]["als"]
    assert len(learned.report["dropped"]) > len(learned.sources)
    assert app.ask("new")["strategy"] == "blend:no-history"

    monkeypatch.setattr("upwell.training.blends.Blends.trained", lambda self, *_: self)
    app.refresh()
    assert "held back" in app.mirror.scene.switch.report["verdict"]
    assert app.mirror.scene.switch.arrays["weights"].tolist() == learned.arrays["weights"].tolist()


def test_a_situation_hardly_seen_borrows_the_nearest_blend():
    seen = {"long-return": 900, "long-visit": 100, "short-return": 60, "short-visit": 1}
    situations = np.repeat([SITUATIONS.index(name) for name in seen], list(seen.values()))
    served = [SITUATIONS[index] for index in tuning.stand_ins(situations)]
    assert served == ["no-history", "short-return", "long-visit", "long-return", "long-visit"]


def test_a_view_that_led_to_a_buy_weighs_more():
    events = [event(f"u{n}", "x", minute=n) for n in range(10)]
    events += [event("u8", "x", "buy", 10), event("u9", "x", "view", 11)]
    log = load(batches(events), [], [], Settings()).log
    questions, weights = examples.sampled(log, Scene(Settings()), 100)
    assert (questions.tolist(), weights.tolist()) == ([8, 9], [6, 1])


def test_trees_as_arrays_predict_what_lightgbm_does():
    inputs = np.random.default_rng(0).normal(size=(500, 5)).astype(np.float32)
    options = {"max_depth": switch.DEPTH, "num_leaves": 9, "verbosity": -1}
    booster = lightgbm.train(options, lightgbm.Dataset(inputs, inputs[:, 0] * inputs[:, 3]), 20)
    arrays = trees._as_arrays(
        [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    )
    walked = switch.walk_trees(
        inputs.T.copy(), arrays["splits"], arrays["thresholds"], arrays["leaves"]
    )
    assert walked == pytest.approx(booster.predict(inputs), abs=1e-5)


def test_terms_match_their_formula():
    columns = np.random.default_rng(0).normal(size=(3, 40)).astype(np.float32) * 50
    scales = np.array([1, 0.1, 30], np.float32)
    terms = switch.terms_of(columns, scales)
    logs = np.sign(columns) * np.log2(1 + abs(columns) / scales[:, None])
    assert terms[::2] == pytest.approx(logs, abs=0.09)
    assert terms[1::2] == pytest.approx(columns / abs(columns).max(axis=1, keepdims=True), abs=1e-6)


def test_ease_matches_its_closed_form():
    liked = np.random.default_rng(0).random((60, 12)) < 0.3
    starts, columns = np.append(0, liked.sum(axis=1).cumsum()), liked.nonzero()[1].astype(np.int32)
    data = TrainingData(12, Interactions(starts, columns, np.ones(len(columns), np.float32)), tuple)
    inverse = np.linalg.inv(
        1.0 * liked.T @ liked + (1 + 150 * (len(columns) / 1e5) ** 0.5) * np.eye(12)
    )
    expected = np.maximum(-inverse / np.diag(inverse), 0)
    model = ease.Model(ease.fit(data, Settings(), None))
    query = model.encode(Taste(np.array([2, 5], np.int32), np.array([1, 2], np.float32)))
    assert model.score(query, np.arange(12, dtype=np.int32)) == pytest.approx(
        expected[2] + 2 * expected[5], abs=1e-5
    )


@pytest.mark.parametrize("strategy", ["session-knn", "recent-users", "just-after"])
def test_recent_acts_find_what_others_went_on_to_until_it_is_taken_back(app, strategy):
    app.send([event(f"crowd{n}", "hit") for n in range(9)] + visit("other", "ab", minute=1))
    app.send([event("me", "a", minute=9)])
    assert app.ids("me", strategy=strategy) == ["b", "hit"]
    app.send([event("other", "b", "dislike", 10)])
    assert app.ids("me", strategy=strategy) == ["hit", "b"]


def test_segments_come_from_context_and_from_the_profile(app):
    app.send([{"user_id": name, "attributes": {"land": "DE"}} for name in ("de", "new")], "users")
    app.send([event(f"u{n}", "hit") for n in range(9)] + [event("de", "wurst")])
    app.send([event("tv", "film", context={"device": "tv"})])
    assert app.ids("new", strategy="segment")[0] == "wurst"
    assert app.ids(strategy="segment", context={"device": "tv"})[0] == "film"
    assert app.ask("nobody", strategy="segment")["strategy"] == "trending"


@pytest.fixture
def hybrid(make_app):
    def ask(definition, user="me", **options):
        app = make_app(hybrids={"mine": definition}, strategy="mine")
        app.send([event(f"c{n}", f"hit{n % 3 % 2}", minute=n) for n in range(30)])
        app.send(visit("one", ["a", "pair"], minute=40) + visit("two", ["twin", "far"], minute=50))
        app.send([{"item_id": name, "title": "same words"} for name in ("a", "twin")], "items")
        app.send([event("me", "a") | {"timestamp": START + 60 * MINUTE}])
        answer = app.ask(user, **options)
        return answer["strategy"], [item["item_id"] for item in answer["items"]]

    return ask


def test_a_weighted_hybrid_follows_its_weights(hybrid):
    weights = {"content": 40, "cooccurrence": 30, "trending": 25}
    assert hybrid({"kind": "weighted", "weights": weights}, n=3) == (
        "mine",
        ["twin", "pair", "hit0"],
    )
    assert hybrid({"kind": "weighted", "weights": weights | {"trending": 90}}, n=1)[1] == ["hit0"]


def test_a_switching_hybrid_takes_the_first_rule_that_fits_and_knows(hybrid):
    rules = [{"use": "als"}, {"use": "cooccurrence", "min_history": 2}, {"use": "content"}]
    assert hybrid({"kind": "switching", "rules": rules}, n=1) == ("content", ["twin"])
    assert hybrid({"kind": "switching", "rules": rules}, "new", n=1) == ("trending", ["hit0"])


def test_a_mixed_hybrid_fills_its_shelves_without_repeats(hybrid):
    shelves = [{"use": "trending", "slots": 2}, {"use": "content"}, {"use": "cooccurrence"}]
    assert hybrid({"kind": "mixed", "shelves": shelves})[1] == [
        "hit0",
        "hit1",
        "twin",
        "pair",
        "far",
    ]


def test_a_meta_level_hybrid_feeds_one_strategy_to_the_next(hybrid):
    stages = {"kind": "meta-level", "stages": ["content", "cooccurrence"], "depth": 1}
    assert set(hybrid(stages, n=2)[1]) == {"pair", "far"}


@pytest.mark.parametrize(
    ("definition", "cause"),
    [
        ({"kind": "meta-level", "stages": ["als", "mine"]}, "uses itself"),
        ({"kind": "mixed", "shelves": [{"use": "alz"}]}, "alz is not a strategy"),
        ({"kind": "weighted", "weights": {"mixed": 1}}, "weigh any of"),
    ],
)
def test_a_bad_hybrid_is_refused_at_the_start(definition, cause):
    with pytest.raises(UpwellError, match=cause):
        strategies.check_settings(Scene(Settings()), Settings(hybrids={"mine": definition}))


@pytest.mark.parametrize("seed", [0, 1])
def test_others_events_reach_a_list_though_the_switch_found_no_tastes(make_app, seed):
    app = make_app(**QUICK)
    app.send(tasteless(8000, seed))
    app.refresh()
    app.send(visit("watcher", ["anchor"], minute=800))
    for other in "abc":
        app.send(visit(other, ["anchor", "new"], minute=800))
    assert app.ask("watcher")["strategy"].startswith("blend")
    assert "new" in app.ids("watcher")


def test_a_replay_keeps_no_more_of_a_history_than_the_store_does():
    settings = Settings(events_per_user=100)
    events = visit("heavy", [f"i{n % 150}" for n in range(301)])
    replay = Replay(load(batches(events), [], [], settings).log, Scene(settings))
    for end in range(1, 301):
        replay.learn_until(end)
    assert len(replay.subject().acted_on) == 100
    # Each item's first view had been trimmed, so its second is no repeat.
    assert replay.scene.popularity.own[:150].tolist() == [2] * 150
