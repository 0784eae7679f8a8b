"""The order of rows that share a timestamp teaches nothing."""

from collections import Counter

import numpy as np
import orjson
import pytest

from tests.harness import DAY, MINUTE, START, event
from upwell.evaluation.loading import load
from upwell.evaluation.metrics import answer_ranks, ndcg
from upwell.evaluation.outcomes import Plan
from upwell.evaluation.questioning import question_log
from upwell.feedback.taste import Weighting
from upwell.ingest import clock
from upwell.schema.layout import ACT
from upwell.settings import Settings
from upwell.state.recent import LIKED, RING, USER_LENGTH, Recent

ITEMS = [{"item_id": f"i{n:03}"} for n in range(200)]
CHANCE = sum(1 / np.log2(np.arange(2, 12))) / len(ITEMS)
ORDERS = ("item_id", "user_id", "nothing")


def random_days(order, count=3000, days=3):
    """Anyone views anything. Each day's rows are sorted by one field."""
    random = np.random.default_rng(0)
    drawn = sorted(set(map(tuple, random.integers([300, len(ITEMS), days], size=(count, 3)))))
    events = [
        event(f"u{user:03}", f"i{item:03}", minute=1440 * int(day), context={"device": "tv"})
        for user, item, day in random.permutation(drawn)
    ]
    return sorted(events, key=lambda own: (own["timestamp"], own.get(order, "")))


def batches(messages):
    return [[orjson.dumps(message) for message in messages]]


@pytest.mark.usefixtures("uncompacted")
@pytest.mark.parametrize("backfilled", [False, True])
def test_live_lists_are_the_same_however_a_day_is_sorted_and_batched(make_app, backfilled):
    names = ("auto", "trending", "hot", "segment", "just-after", "session-knn", "recent-users")
    found = []
    for order, size in zip(ORDERS, (170, 400, 900), strict=True):
        app, events = make_app(), random_days(order)
        app.send(ITEMS, "items")
        if backfilled:
            app.send([event("early", "i000", minute=10_000)])
        for start in range(0, len(events), size):
            app.send(events[start : start + size])
        lists = [app.ask(f"u{user:03}", strategy=name) for user in range(5) for name in names]
        found.append(([own["score"] for each in lists for own in each["items"]], app.pairs()))
    for scores, pairs in found[1:]:
        assert scores == pytest.approx(found[0][0], rel=1e-3)
        assert pairs == pytest.approx(found[0][1], abs=1e-3)


def test_a_replay_takes_events_in_one_order_however_a_day_is_sorted():
    def replayed(order):
        log = load(batches(random_days(order)), batches(ITEMS[:50]), [], Settings()).log
        return np.array([log.hashes[log.owners], log.column("item"), log.column("tick")]).tolist()

    assert replayed("item_id") == replayed("user_id") == replayed("nothing")


def test_a_replay_keeps_each_event_with_its_item():
    events = random_days("item_id", 300)
    loaded = load(batches(events), batches(ITEMS[:50]), [], Settings())
    replayed = Counter(loaded.item_names[item] for item in loaded.log.column("item"))
    assert replayed == Counter(own["item_id"] for own in events)
    assert loaded.item_names[:50] == [item["item_id"] for item in ITEMS[:50]]


def test_random_events_score_at_chance_in_a_replay():
    plan = Plan(start=0.9, questions=300, refresh_every=1)
    outcomes = question_log(batches(random_days("item_id")), [], [], Settings(), plan)
    answers = outcomes.items[outcomes.questions]
    for name, lists in outcomes.lists.items():
        assert ndcg(answer_ranks(lists, answers)).mean() < 2.5 * CHANCE, name


def test_the_switch_finds_nothing_in_the_order_of_rows(app):
    app.send(random_days("item_id"))
    app.refresh()
    assert max(app.mirror.scene.switch.report["ndcg"].values()) < 3 * CHANCE
    listed = Counter(item for user in range(50) for item in app.ids(f"u{user:03}"))
    assert sum(listed[item["item_id"]] for item in ITEMS[-10:]) < listed.total() / 4


def test_models_see_the_events_of_one_instant_as_equally_old():
    log = load(batches(random_days("item_id")), [], [], Settings()).log
    data = log.training_data(len(log), Weighting.of(Settings(), [], b""), len(ITEMS), tuple)
    assert len(set(data.ages)) == 3


@pytest.mark.parametrize(("ratings", "liked"), [((5, 1), False), ((1, 5), True)])
@pytest.mark.parametrize("at_once", [False, True])
def test_a_rating_changed_within_an_instant_ends_as_the_later(app, ratings, liked, at_once):
    passes = [
        [event("ann", f"i{n}", "rate", value=value, event_id=f"{value}") for n in range(70)]
        for value in ratings
    ]
    for events in [passes[0] + passes[1]] if at_once else passes:
        app.send(events)
    assert len(app.popularity()) == 70 * liked
    log = load(batches(passes[0] + passes[1]), [], [], Settings()).log
    data = log.training_data(len(log), Weighting.of(Settings(), [], b""), 70, tuple)
    assert (data.interactions.weights > 0).tolist() == [liked] * 70


def test_events_with_no_timestamp_keep_their_order_in_a_history(app):
    names = [f"i{n}" for n in range(12)]
    events = [{"user_id": "ann", "item_id": name, "type": "view"} for name in names]
    app.send(events)
    assert app.ids("ann", strategy="again", leave_out="nothing", n=12) == names[::-1]
    log = load(batches(events), [], [], Settings()).log
    assert log.column("item").tolist() == list(range(12))
    assert log.column("tick").tolist() == list(range(1, 13))


def test_only_stamped_events_share_a_tick():
    stamped = np.array([False, True, False, True, False])
    ticks, packed = clock.advance(b"", np.full(5, START), stamped)
    assert ticks.tolist() == [1, 2, 3, 2, 5]
    assert clock.advance(packed, np.full(5, START), stamped)[0].tolist() == [6, 2, 8, 2, 10]


@pytest.mark.parametrize("ago", [MINUTE, 400 * DAY])
def test_a_tie_keeps_its_tick_while_live_events_come_between_its_batches(ago):
    packed, ticks = clock.advance(b"", np.array([START]))[1], set()
    for batch in range(1, 100):
        given, packed = clock.advance(packed, np.array([START - ago] * 200 + [START + batch]))
        ticks.update(given[:-1].tolist())
    assert len(ticks) == 1


def test_a_backfill_stays_in_order_though_its_batches_differ_in_pace():
    packed, ticks = clock.advance(b"", np.array([START]))[1], []
    times = START - 400 * DAY + np.repeat([50_000, 0, 1000, 20_000], 500).cumsum()
    for batch in np.split(times, 8):
        given, packed = clock.advance(packed, batch)
        ticks += given.tolist()
    assert ticks == sorted(ticks)


def test_a_tie_larger_than_the_ring_leaves_the_same_acts_in_any_order():
    random, acts = np.random.default_rng(0), np.zeros(RING + 30_000, ACT)
    acts["item"], acts["user"] = np.divmod(np.arange(len(acts)), 3000)
    acts["time"], acts["tick"], acts["weight"] = START, 1, 1
    rings = [Recent(), Recent()]
    for recent, arrivals in zip(rings, (acts, random.permutation(acts)), strict=True):
        recent.make_room(100)
        for batch in np.array_split(arrivals, 12):
            recent.add(batch)
    assert rings[0].held().tobytes() == rings[1].held().tobytes()
    counts = np.bincount(rings[0].held().view(ACT)["item"])[:-1]
    assert counts.min() > 0.9 * counts.max()
    assert rings[0].ring.links[:, USER_LENGTH].max() <= len(counts) + 1


@pytest.mark.parametrize("then", ["taken back", "forgotten", "joined by many"])
def test_an_act_that_belongs_far_back_waits_and_is_not_lost(then):
    recent, acts = Recent(), np.zeros(20_000, ACT)
    acts["tick"] = acts["time"] = acts["user"] = np.arange(len(acts)) + 1
    acts["weight"] = 1
    recent.make_room(1)
    recent.add(acts[2000:])
    recent.add(late := acts[:1].copy())
    assert recent.written == 18_000
    if then == "taken back":
        late["weight"] = -1
        recent.add(late)
        assert recent.ring.links[1, LIKED] == -1
    elif then == "forgotten":
        recent.forget(late["user"])
        assert recent.held().tobytes() == acts[2000:].tobytes()
    else:
        recent.add(acts[1:2000])
        assert recent.written == 20_000
        assert recent.held().tobytes() == acts.tobytes()
