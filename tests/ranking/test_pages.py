"""Filters, rules, variants, paging, variety, cold start and explanations."""

import numpy as np
import orjson
import pytest

from tests.harness import DAY, START, event, visit
from upwell.engine.recommender import recommend
from upwell.errors import InvalidInputError
from upwell.ranking import exploration
from upwell.schema.messages import now_ms
from upwell.schema.queries import Query, WhyNot, validated


def product(n):
    attributes = {"price": n, "brand": f"b{n % 4}", "seller": f"u{n % 10}", "rare": n % 100 == 7}
    kind = "tea" if n % 2 else "tool"
    return {
        "item_id": f"i{n}",
        "title": f"{kind} w{n % 5}",
        "categories": [kind],
        "attributes": attributes,
    }


@pytest.fixture(params=["small", "large"])
def shop(request, app, monkeypatch):
    """Odd users like odd items, even users even ones, and low numbers are the most popular."""
    if request.param == "large":
        monkeypatch.setattr("upwell.ranking.pool._LARGE_CATALOGUE", 0)
    random, events = np.random.default_rng(0), []
    for user in range(120):
        liked = dict.fromkeys(2 * (random.geometric(0.1, 6) % 200) + user % 2)
        events += visit(f"u{user}", [f"i{n}" for n in liked], minute=user)
    app.send([product(n) for n in range(400)], "items")
    app.send([*events, event("me", "i3", minute=200)])
    return app


def numbers(app, user="me", **options):
    return [int(name[1:]) for name in app.ids(user, **options)]


def why_not(app, item, **options):
    (answer,) = recommend(app.mirror, [WhyNot(user_id="me", item_id=item, **options)])
    return answer["reason"], answer["rank"]


@pytest.mark.parametrize("strategy", [None, "trending", "als", "content", "mixed", "meta-level"])
def test_a_narrow_filter_gives_a_full_list_with_any_strategy(shop, strategy):
    shop.refresh()
    assert sorted(numbers(shop, filter={"rare": True}, strategy=strategy)) == [7, 107, 207, 307]
    dear = numbers(shop, filter={"price": {"gte": 4}}, strategy=strategy)
    assert len(dear) == 10
    assert min(dear) >= 4


def test_a_filtered_list_is_still_personal(shop):
    assert all(n % 2 for n in numbers(shop, filter={"price": {"gt": 380}}, n=8))


def test_filters_relative_to_the_user_the_anchor_and_the_context(shop):
    assert all(
        n % 10 != 1 for n in numbers(shop, "u1", filter={"seller": {"ne": {"$user": "user_id"}}})
    )
    same_and_dearer = {"brand": {"$item": "brand"}, "price": {"gt": {"$item": "price"}}}
    found = numbers(shop, None, items=["i9"], filter=same_and_dearer)
    assert [n % 4 == 1 and n > 9 for n in found] == [True] * 10
    budget = {"price": {"lte": {"$context": "budget"}}}
    assert sorted(numbers(shop, filter=budget, context={"budget": 2})) == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"filter": {"prise": 1}}, "did you mean 'price'"),
        ({"filter": {"price": {"below": 1}}}, "'below' is not one of"),
        ({"filter": {"brand": {"in": "b1"}}}, "takes a list"),
        ({"filter": {"brand": {"$item": "brand"}}}, "needs an anchor"),
        ({"filter": {"published_at": {"gt": "soon"}}}, "RFC 3339"),
        ({"filter": '{"not":' * 9 + "{}" + "}" * 9}, "nested 8 deep"),
        ({"max_per": {"brnad": 1}}, "did you mean 'brand'"),
        ({"filter": {"price": {"lt": "5"}}}, "holds numbers"),
        ({"cursor": "abc"}, "next_cursor"),
        ({"scenario": "hmoe"}, "must be one of"),
        ({"window": "90d"}, "31 days"),
        ({"type": "dislike"}, "must be one of"),
        ({"max_age": "soon"}, "duration"),
    ],
)
def test_a_mistake_in_a_query_is_named(app, options, cause):
    app.send([product(1)], "items")
    with pytest.raises(InvalidInputError, match=cause):
        app.ask(**dict(validated(Query, options)))


def test_boost_bury_pin_and_promote(shop):
    plain = numbers(shop)
    assert numbers(shop, bury={"item_id": f"i{plain[0]}"})[0] == plain[1]
    assert set(numbers(shop, boost=[{"filter": {"rare": True}, "factor": 1e6}], n=4)) == {
        7,
        107,
        207,
        307,
    }
    assert all(n % 2 == 0 for n in numbers(shop, bury={"category": "tea"}))
    assert numbers(shop, bury={"price": {"lt": 2}}, filter={"price": {"lt": 3}})[0] == 2
    pins = [{"item_id": "i300", "position": 2}, {"item_id": "i3"}, {"item_id": "never"}]
    assert numbers(shop, pin=pins) == [plain[0], 300, *plain[1:9]]
    promoted = shop.ask("me", promote=[{"filter": {"price": {"gt": 390}}, "share": 0.2}])["items"]
    assert [at for at, item in enumerate(promoted) if int(item["item_id"][1:]) > 390] == [0, 5]
    assert sorted(promoted, key=lambda item: -item["score"]) == promoted


def test_caps_and_diversity(shop):
    assert np.bincount(np.array(numbers(shop, max_per={"brand": 3}, n=20)) % 4).tolist() == [3] * 4
    plain, varied = (numbers(shop, strategy="content", diversity=d, n=40) for d in (0, 0.9))
    assert varied[0] == plain[0]
    assert len({n % 5 for n in varied[:5]}) > len({n % 5 for n in plain[:5]})


def test_a_cursor_never_repeats_while_events_arrive(shop):
    seen, cursor = [], None
    for page in range(100):
        answer = shop.ask("me", n=70, cursor=cursor)
        seen += [item["item_id"] for item in answer["items"]]
        shop.send([event(f"fan{page}-{n}", seen[-1], "buy", 300) for n in range(20)])
        if not (cursor := answer["next_cursor"]):
            break
    assert sorted(seen) == sorted(f"i{n}" for n in range(400) if n != 3)


def test_an_ignored_item_fades_for_that_user_alone(shop):
    first, others = shop.ids("me")[0], shop.ids("u5")
    shop.send([event("me", first, "impression", 201 + n) for n in range(12)])
    assert first not in shop.ids("me")
    assert shop.ids("u5") == others


def test_candidates_are_ranked_and_strangers_come_last(shop):
    first = shop.ask("me", candidates=["new", "i398", "i5", "i3", "other"], n=3)
    assert [item["item_id"] for item in first["items"]] == ["i5", "i398", "new"]
    assert shop.ids(
        "me", candidates=["new", "i398", "i5", "other"], cursor=first["next_cursor"]
    ) == ["other"]
    assert shop.ids("me", candidates=[]) == []


def test_repeats_by_scenario(make_app):
    app = make_app(
        scenarios={
            "teas": {"category": "tea"},
            "shop": {"leave_out": "bought", "filter": {"price": {"lt": 9}}, "n": 2},
        }
    )
    app.send([product(n) for n in (1, 2, 3, 50)], "items")
    app.send([event("me", "i1", "buy"), event("me", "i2", minute=5)])
    assert sorted(numbers(app)) == [3, 50]
    assert sorted(numbers(app, scenario="shop")) == [2, 3]
    assert numbers(app, scenario="shop", filter={"price": {"gt": 2}}, n=5) == [3]
    assert numbers(app, scenario="teas", category="tool") == []
    assert numbers(app, scenario="again", n=2) == [1, 2]


def test_bought_together_and_alternatives_differ(app):
    for n in range(9):
        app.send(
            visit(f"u{n}", ["camera", "rival"])
            + [event(f"u{n}", i, "buy", 9) for i in ("camera", "bag")]
        )
    assert app.ids(items=["camera"], scenario="bought-together") == ["bag", "rival"]
    assert app.ids(items=["camera"], scenario="alternatives") == ["rival", "bag"]


@pytest.mark.parametrize("catalogue_first", [True, False])
def test_variants_learn_together_and_fill_one_slot(app, catalogue_first):
    shirts = [
        {"item_id": f"shirt-{size}", "group_id": "shirt", "attributes": {"size": size}}
        for size in "SML"
    ]
    events = [event(f"u{n}", f"shirt-{size}") for n, size in enumerate("SSMMML")]
    events += [event(f"h{n}", "hat") for n in range(4)] + [event("u2", "belt", minute=1)]
    for messages, kind in [(shirts, "items"), (events, "events")][:: 1 if catalogue_first else -1]:
        app.send(messages, kind)
        app.ids()
    assert app.ids(strategy="trending") == app.ids(type="view") == ["shirt-M", "hat", "belt"]
    assert app.ids(filter={"size": "L"}) == ["shirt-L"]
    assert app.ids(items=["shirt-L"]) == app.ids("u0") == ["belt", "hat"]
    assert app.ids(items=["belt"], n=1) == ["shirt-M"]
    app.send([{"item_id": "shirt-M", "available": False}], "items")
    assert app.ids(n=1) == ["shirt-S"]
    app.send([{"item_id": "shirt-S", "group_id": None}], "items")
    assert app.popularity() == {"shirt-S": 2, "shirt-M": 4, "hat": 4, "belt": 1}


def test_trending_by_window_and_type_and_max_age(app):
    now = now_ms()
    acts = [("old", "buy", 9, 3 * DAY), ("read", "read", 5, 0), ("sold", "buy", 1, DAY // 2)]
    app.send(
        [
            event(f"u{n}", i, k) | {"timestamp": now - age}
            for i, k, count, age in acts
            for n in range(count)
        ]
    )
    assert app.ids(type="purchase", n=2) == ["old", "sold"]
    assert app.ids(type="buy", window="today", n=1) == ["sold"]
    assert app.ids(window="24h", n=2) == ["read", "sold"]
    app.send([event(f"v{n}", "sold", "buy") | {"timestamp": now} for n in range(2)])
    assert app.ids(window="24h", n=1) == ["sold"]
    app.send([{"item_id": "read", "published_at": START}], "items")
    assert app.ids(max_age="2d") == ["sold"]


def test_a_new_user_is_served_from_interests(shop):
    shop.send([{"user_id": "new", "interests": ["Tool", "w3"]}], "users")
    assert shop.ask("new")["strategy"] == "interests"
    assert [n % 10 for n in numbers(shop, "new")] == [8] * 10


def test_new_items_get_a_bounded_share_of_slots(shop):
    shop.send([{"item_id": f"new{n}", "published_at": now_ms()} for n in range(30)], "items")
    lists = [shop.ids(f"u{n}") for n in range(120)]
    tried = [sum(name.startswith("new") for name in names) for names in lists]
    assert max(tried) == 1
    assert 40 < sum(tried) < 80
    assert not any(name.startswith("new") for name in shop.ids("u1", explore=0))
    shop.mirror.share_tries()
    assert sum(shop.mirror.scene.newcomers.tries.values()) == sum(tried)


def test_exploration_finds_a_good_new_item_sooner(make_app):
    def rounds_until_it_leads(explore):
        app, random = make_app(explore=explore), np.random.default_rng(0)
        app.send([event(f"first{n}", f"old{n % 15}") for n in range(45)])
        app.send([{"item_id": f"new{n}", "published_at": now_ms()} for n in range(20)], "items")
        for number in range(30):
            users = [f"u{number}-{n}" for n in range(25)]
            shown = [(user, item) for user in users for item in app.ids(user)]
            clicked = [
                pair for pair in shown if random.random() < (0.6 if pair[1] == "new7" else 0.02)
            ]
            app.send([event("always", "old0")] + [event(*pair, minute=number) for pair in clicked])
            if "new7" in app.ids(strategy="trending", n=3):
                return number
        return None

    assert rounds_until_it_leads(0) is None
    assert rounds_until_it_leads(0.05) is not None


def test_thompson_sampling_shifts_tries_to_the_best_arm():
    random, rates = np.random.default_rng(0), np.array([0.02] * 9 + [0.2])
    wins, tries = np.zeros(10), np.zeros(10)
    for _ in range(1000):
        (arm,) = exploration.best_draws(wins, tries, 1, random)
        tries[arm] += 1
        wins[arm] += random.random() < rates[arm]
    assert tries[9] > 600


def test_explain_names_the_signal_and_the_users_item(app):
    app.send(
        [
            e
            for n in range(5)
            for e in visit(f"a{n}", ["tent", "stove"]) + visit(f"b{n}", ["pen", "ink"])
        ]
    )
    app.send([*visit("me", ["tent", "pen"], minute=9), event("x", "map")])
    answer = app.ask("me", explain=True, pin=[{"item_id": "map", "position": 3}])
    reasons = {item["item_id"]: item["reasons"][0] for item in answer["items"]}
    assert (reasons["stove"]["signal"], reasons["stove"]["because"]) == ("cooccurrence", ["tent"])
    assert reasons["ink"]["because"] == ["pen"]
    assert reasons["map"] == {"rule": "pin"}
    assert [item["item_id"] for item in answer["items"]] == app.ids(
        "me", pin=[{"item_id": "map", "position": 3}]
    )


def test_why_not_names_the_rule_or_the_rank(shop):
    shop.send([{"item_id": "i8", "available": False}], "items")
    deep = shop.ids("me", n=1000)
    assert why_not(shop, deep[0]) == ("listed", 1)
    assert why_not(shop, deep[50]) == ("ranked_lower", 51)
    expected = [
        ("nothing", {}, "unknown"),
        ("i8", {}, "unavailable"),
        ("i3", {}, "acted_on"),
        ("i5", {"exclude": "i5"}, "excluded"),
        ("i5", {"category": "tool"}, "category"),
        ("i5", {"filter": orjson.dumps({"price": 1}).decode()}, "filter"),
        ("i5", {"bury": {"price": 5}}, "bury"),
        (deep[3], {"max_per": {"category": 1}}, "max_per"),
    ]
    assert [why_not(shop, item, **options)[0] for item, options, _ in expected] == [
        e[2] for e in expected
    ]
