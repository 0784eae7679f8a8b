"""Real time ages activity, and a silence does so only as new acts arrive."""

import numpy as np
import pytest

from tests.harness import DAY, MINUTE, START
from upwell.algorithms.base import Taste
from upwell.algorithms.popularity import trending
from upwell.ingest.rebuild import rebuild
from upwell.schema.layout import ACT
from upwell.state.popularity import Popularity

HOUR, YEAR = 60 * MINUTE, 365 * DAY
TV = {"device": "tv"}
NOBODY = Taste(np.empty(0, np.int32), np.empty(0, np.float32))


def view(user, item, time):
    return {"user_id": user, "item_id": item, "type": "view", "timestamp": time, "context": TV}


def views(item, count, ago, span=HOUR):
    """Each by another user, over the span that ended so long before START."""
    first = START - ago - span
    return [view(f"{item}-{n}", item, first + span * n // count) for n in range(count)]


def trickle(every):
    return [view(f"t{ago}", f"t{ago % 7}", START - ago) for ago in range(YEAR - DAY, HOUR, -every)]


def leaders(app):
    names = ("auto", "trending", "hot", "segment")
    return {app.ids("newcomer", strategy=name, context=TV)[0] for name in names}


def shop(count, ago, seed=0):
    """Two months of visits in two taste groups. Best sellers change half-way."""
    random, events = np.random.default_rng(seed), []
    odds = 1 / np.arange(1, 41)
    for visit in range(count // 4):
        items = (random.choice(40, 4, p=odds / odds.sum()) + 20 * (visit > count // 8)) % 40
        time = START - ago - 60 * DAY + 240 * DAY * visit // count
        events += [
            view(f"u{visit}", f"{'ab'[visit % 2]}{item}", time + step * MINUTE)
            for step, item in enumerate(items)
        ]
    return events


@pytest.mark.parametrize("old_count", [300, 5000])
@pytest.mark.parametrize("old_span", [0, DAY])
@pytest.mark.parametrize("between", [[], trickle(DAY + 1), trickle(10 * DAY + 1)], ids=len)
@pytest.mark.parametrize("backfilled", [False, True])
def test_the_last_hour_outranks_last_year(app, old_count, old_span, between, backfilled):
    sets = [views("old", old_count, YEAR, old_span) + between, views("fresh", 100, 0)]
    for events in reversed(sets) if backfilled else sets:
        app.send(events)
    assert leaders(app) == {"fresh"}
    assert app.ids(strategy="popular")[0] == "old"


@pytest.mark.parametrize("backfilled", [False, True])
def test_the_last_hour_outranks_last_year_after_a_rebuild(app, backfilled):
    sets = [views("old", 5000, YEAR), views("fresh", 100, 0)]
    for events in reversed(sets) if backfilled else sets:
        app.send(events)
    rebuild(app.store, app.settings)
    assert leaders(app) == {"fresh"}


STRAYS = {
    "one view": [view("stray", "new", START)],
    "one large order": [view("stray", f"new{n}", START) for n in range(60)],
    "two, months apart": [view("early", "new", START - 90 * DAY), view("stray", "new", START)],
    "and a late one": [view("stray", "new", START), view("late", "new", START - 30 * DAY)],
}


@pytest.mark.parametrize("strays", STRAYS)
def test_stray_events_after_an_old_import_leave_its_lists_alone(app, strays):
    app.send(shop(4000, 12 * YEAR))
    asked = [(None, "trending"), (None, "segment"), ("u998", "cooccurrence"), ("u999", "auto")]
    lists = [app.ids(user, strategy=name, context=TV, n=5) for user, name in asked]
    assert set(lists[0][:2]) == {"a20", "b20"}
    for stray in STRAYS[strays]:
        app.send([stray])
    for (user, name), before in zip(asked, lists, strict=True):
        assert len(set(app.ids(user, strategy=name, context=TV, n=5)) & set(before)) >= 4, name


def test_a_stray_event_before_an_old_import_does_not_lead_its_lists(app):
    app.send(STRAYS["one view"])
    app.send(shop(4000, 12 * YEAR))
    for name in ("trending", "segment"):
        assert set(app.ids(strategy=name, context=TV)[:2]) == {"a20", "b20"}


def test_a_backfill_does_not_trend_after_a_rebuild(app):
    app.send(views("fresh", 5, 0))
    app.send(views("old", 300, YEAR))
    rebuild(app.store, app.settings)
    assert app.ids(strategy="trending") == ["fresh", "old"]


def test_old_items_keep_their_order_once_the_silence_is_paid_for(app):
    app.send(views("older", 300, 12 * YEAR) + views("old", 100, 11 * YEAR))
    app.send(views("fresh", 200, 0))
    assert app.ids(strategy="trending") == ["fresh", "old", "older"]


def test_a_stray_event_leaves_the_features_of_the_switch_as_they_were(app):
    def features():
        app.ask()
        signals, items = app.mirror.scene.signals, np.arange(80, dtype=np.int32)
        return [signals[n].details(signals[n].encode(NOBODY), items) for n in ("trending", "hot")]

    app.send(shop(4000, 12 * YEAR))
    trends, heat = features()
    app.send(STRAYS["one view"])
    later_trends, later_heat = features()
    assert later_trends == pytest.approx(trends, rel=0.05, abs=15)
    assert later_trends[:8] == pytest.approx(trends[:8], rel=0.05)
    assert later_heat[0] == pytest.approx(heat[0], rel=0.05, abs=1e-3)
    assert later_heat[4] == pytest.approx(heat[4], rel=0.2, abs=1e-3)


def eventful_acts(seed, count=6000):
    """With silences, ties, late acts and acts that are taken back."""
    random, acts = np.random.default_rng(seed), np.zeros(count, ACT)
    gaps = random.choice([0, MINUTE, HOUR, 40 * DAY], count, p=[0.6, 0.3, 0.098, 0.002])
    acts["time"] = START + gaps.cumsum()
    acts["tick"] = acts["time"].searchsorted(acts["time"]) + 1
    acts["user"], acts["item"] = random.integers(400, size=count), random.integers(50, size=count)
    acts["weight"], acts["first"] = random.integers(1, 5, count), 1
    acts["segments"] = random.integers(3, size=count)
    arrivals = np.arange(count) + (random.random(count) < 0.05) * random.integers(900, size=count)
    undone = acts[::20].copy()
    undone["weight"] *= -1
    order = np.argsort(np.append(arrivals, arrivals[::20] + 300), kind="stable")
    return np.append(acts, undone)[order]


def activity(popularity):
    known = popularity.activity
    before = np.zeros((50, known.since.shape[1]))
    before[: len(known.before)] = known.before[:50]
    return known.since[:50] * known.decay()[0] + before * known.decay()[1]


@pytest.mark.parametrize("seed", range(3))
def test_followers_of_one_feed_agree_whatever_their_batches_and_snapshots(seed):
    acts, whole, piecemeal = eventful_acts(seed), Popularity(), Popularity()
    whole.add(acts.copy())
    for number, batch in enumerate(np.array_split(acts, 700)):
        piecemeal.add(batch)
        if number % 200 == 0:
            piecemeal = Popularity({name: own.copy() for name, own in piecemeal.arrays().items()})
    assert activity(piecemeal) == pytest.approx(activity(whole), rel=1e-9)
    assert piecemeal.activity.shares() == pytest.approx(whole.activity.shares(), rel=1e-6)
    assert piecemeal.activity.present == whole.activity.present
    assert (piecemeal.dates[:50] == whole.dates[:50]).all()
    assert (piecemeal.first_acts.times[:50] == whole.first_acts.times[:50]).all()
    for ours, theirs in zip(piecemeal.recent.ring, whole.recent.ring, strict=True):
        shared = min(len(ours), len(theirs))
        assert (ours[:shared] == theirs[:shared]).all()


def test_activity_with_no_silence_matches_a_plain_sum():
    acts = eventful_acts(0)
    acts["time"] = START + acts["tick"] * HOUR
    popularity = Popularity()
    popularity.add(acts)
    ticks, times = (acts[field].max() - acts[field] for field in ("tick", "time"))
    for rung, (in_ticks, in_days) in {0: (32, 7), 4: (8192, 63), 10: (np.inf, np.inf)}.items():
        worth = acts["weight"] * 0.5 ** (ticks / in_ticks + times / (in_days * DAY))
        expected = np.bincount(acts["item"], worth)
        assert activity(popularity)[:, rung] == pytest.approx(expected, abs=1e-6)


def test_a_return_takes_back_a_buy_from_before_a_silence(app):
    bought = view("ann", "returned", START - YEAR) | {"type": "buy"}
    app.send([bought, *views("kept", 1, YEAR)])
    app.send([bought | {"type": "return", "timestamp": START}, *views("fresh", 3, 0)])
    scores = {own["item_id"]: own["score"] for own in app.ask(strategy="trending")["items"]}
    assert scores.get("returned", 0) == 0 < scores["kept"]


def test_one_backdated_view_does_not_age_an_item_for_the_switch(app):
    app.send(views("old", 500, HOUR, 5 * DAY) + views("new", 20, 0))
    app.send([view("backdated", "new", START - 4 * DAY)])
    app.ask()
    signal = app.mirror.scene.signals["trending"]
    found = signal.details(signal.encode(NOBODY), np.array([1], np.int32))
    details = dict(zip(trending.DETAILS, found[:, 0], strict=True))
    assert details["age"] <= 20
    assert details["minutes"] <= 60
