"""What filters match, and which of their mistakes are named."""

import operator
from datetime import datetime

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.harness import event
from upwell.errors import InvalidInputError
from upwell.ranking.filters import Filters
from upwell.ranking.scene import Scene
from upwell.schema import conditions, documents
from upwell.schema.queries import Query
from upwell.settings import Settings
from upwell.state.catalogue import Catalogue

REQUIRING_CATALOGUE = Settings(require_catalogue=True)
TEN_UTC = ["2026-12-01T10:00:00Z", "2026-12-01T12:00:00+02:00", "2026-12-01T05:00:00.000-05:00"]
TIMES = [
    *TEN_UTC,
    "2026-12-01T10:00:00.5Z",
    "2026-12-01T11:00:00+02:00",
    "2026-12-02T01:00:00+09:00",
]
NUMBERS = [-0.0, -1, 7, 7.0, 10, 2.5, 3, 4, 2**53, 2**53 + 1]
DECIMALS = ["0", "7", "10", "2.5", "7.0", str(2**53 + 1)]
WORDS = ["", "007", "a", "é", "a long shared start 1", "a long shared start 2", "true"]

values = st.sampled_from([*NUMBERS, *DECIMALS, *WORDS, *TIMES, True, False])
held = st.none() | values | st.lists(values, max_size=4)
references = st.sampled_from([{"$user": "x"}, {"$item": "y"}, {"$context": "category"}])
comparisons = st.one_of(
    st.dictionaries(st.sampled_from(names), operands, min_size=1, max_size=2)
    for names, operands in [
        (["eq", "ne", "lt", "lte", "gt", "gte"], values | references),
        (["in", "not_in", "all"], st.lists(values, max_size=12) | references),
        (["exists"], st.booleans()),
    ]
)
filters = st.recursive(
    st.dictionaries(st.sampled_from("xy"), comparisons, min_size=1, max_size=1),
    lambda inner: (
        st.dictionaries(st.just("not"), inner, min_size=1)
        | st.dictionaries(st.sampled_from(["and", "or"]), st.lists(inner, max_size=3), max_size=2)
    ),
    max_leaves=3,
)


def listed(value):
    own = value if isinstance(value, list) else [] if value is None else [value]
    return [str(each).lower() if isinstance(each, bool) else each for each in own]


def same(a, b):
    if a in TIMES and b in TIMES:
        return datetime.fromisoformat(a) == datetime.fromisoformat(b)
    return a == b or any(
        x in NUMBERS and x % 1 == 0 and str(int(x)) == y for x, y in [(a, b), (b, a)]
    )


def ordered(name, a, b):
    compare = getattr(operator, name.replace("te", "e"))
    if a in TIMES and b in TIMES:
        return compare(datetime.fromisoformat(a), datetime.fromisoformat(b))
    if isinstance(a, str) == isinstance(b, str):
        return compare(a, b)
    a, b = ((float(x) if "." in x else int(x)) if x in DECIMALS else x for x in (a, b))
    return not isinstance(a, str) and not isinstance(b, str) and compare(a, b)


def passes(own, name, wanted):
    found = [any(same(a, b) for a in own) for b in wanted]
    if name in conditions.ORDERINGS:
        return any(ordered(name, a, b) for a in own for b in wanted)
    if name == "exists":
        return bool(own) == (wanted == ["true"])
    if name == "all":
        return bool(found) and all(found)
    return bool(own) and any(found) == (name in ("eq", "in"))


def plainly(given_filter, attributes, sources):
    def holds(key, wanted):
        if key == "not":
            return not plainly(wanted, attributes, sources)
        if key in ("and", "or"):
            return (all if key == "and" else any)(plainly(p, attributes, sources) for p in wanted)
        tests = [(n, sources[tuple(v)] if isinstance(v, dict) else v) for n, v in wanted.items()]
        return all(passes(listed(attributes[key]), name, listed(v)) for name, v in tests)

    return all(holds(*entry) for entry in given_filter.items())


def document(fields):
    return documents.merged(b"", [((1, 0), fields)])


def declare(catalogue, item, **fields):
    catalogue.make_room(item + 1)
    catalogue.update([(item, document({"item_id": "-"} | fields))])


@settings(max_examples=250)
@given(
    filters,
    st.lists(st.tuples(st.integers(1, 7), held, held, st.sampled_from([None, *"gh"])), max_size=16),
    st.tuples(held, held, values),
    st.sampled_from([1, 20_000]),
)
def test_a_selection_stays_equal_to_a_plain_filter_through_changes(
    given_filter, changes, referred, capacity
):
    scene, items = Scene(REQUIRING_CATALOGUE), {}
    catalogue, (of_user, of_anchor, of_context) = scene.catalogue, referred
    sources = {("$user",): of_user, ("$item",): of_anchor, ("$context",): of_context}
    query = Query(filter=given_filter, items=["anchor"], context={"category": of_context})
    profile = document({"attributes": {"x": of_user}})
    catalogue.make_room(capacity)
    # Item 8 holds both kinds of value, so that no comparison is refused.
    first = [(8, [1, "a"], [1, "a"], None), (0, None, of_anchor, None)]
    for item, x, y, group in [*first, *changes]:
        items[item] = {"attributes": {"x": x, "y": y}, "group_id": group}
        declare(catalogue, item, **items[item])
        if 0 not in items:
            continue
        selection = catalogue.selection(5, Filters(scene, {}, query, None, profile, 0).filter)
        expected = {n for n in items if plainly(given_filter, items[n]["attributes"], sources)}
        groups = {n: own["group_id"] or n for n, own in items.items()}
        products = {min(m for m in items if groups[m] == groups[n]) for n in expected}
        assert set(np.flatnonzero(selection.items)) == expected
        assert set(np.flatnonzero(selection.products)) == products


@given(st.lists(held, min_size=20, max_size=20), st.lists(values, max_size=25))
def test_every_operator_agrees_with_the_plain_one(column, wanted):
    catalogue = Catalogue(np.zeros, declared_only=True)
    for item, value in enumerate([*column, *range(2**60, 2**60 + 16)]):
        declare(catalogue, item, attributes={"x": value})
    for name in ("in", "not_in", "all", *conditions.ORDERINGS):
        for operand in (listed(wanted), listed(wanted[:1]), listed(wanted[:2])):
            matcher = catalogue.matcher(conditions.Test("x", name, tuple(operand)))
            expected = [passes(listed(value), name, operand) for value in column]
            assert matcher.meets(slice(20)).tolist() == expected
            alone = catalogue.fields.column("x").probe(name, tuple(operand))(np.array([19]))
            assert alone.tolist() == expected[19:]


def stock(app, **attributes_by_item):
    app.send([{"item_id": i, "attributes": own} for i, own in attributes_by_item.items()], "items")


def found(app, given_filter, user=None, **options):
    return "".join(sorted(app.ids(user, filter=given_filter, **options)))


@pytest.mark.parametrize("written", [int, str])
def test_an_integer_and_its_decimal_string_are_one_value(app, written):
    stock(app, a={"seller": written(7)}, b={"seller": written(8)}, c={"seller": written(9)})
    app.send([{"user_id": 7, "follows": [8]}, {"user_id": "007"}], "users")
    assert found(app, {"seller": {"ne": {"$user": "user_id"}}}, 7) == "bc"
    assert found(app, {"seller": {"ne": {"$user": "user_id"}}}, "007") == "abc"
    assert found(app, {"seller": {"in": {"$user": "follows"}}}, 7) == "b"
    for nine in (9, "9"):
        assert found(app, {"seller": nine}) == "c"
        assert found(app, {"seller": {"$context": "shop"}}, context={"shop": nine}) == "c"
    stock(app, d={"seller": 7}, e={"seller": "7"})
    assert found(app, {"seller": {"$item": "seller"}}, items=["a"]) == "de"
    assert len(app.ids(max_per={"seller": 2})) == 4


def test_times_in_attributes_compare_as_instants(app):
    stock(app, a={"starts": TEN_UTC[1]}, b={"starts": "2026-12-01T06:00:00-05:00"})
    app.send([{"item_id": "c", "published_at": "2020-01-01T00:00:00Z"}], "items")
    assert found(app, {"starts": {"gt": "2026-12-01T10:30:00Z"}}) == "b"
    assert found(app, {"starts": TEN_UTC[0]}) == "a"
    assert found(app, {"starts": {"gte": "2026-12-01", "lt": "2026-12-01 10:30"}}) == "a"
    assert found(app, {"starts": {"gt": {"$item": "published_at"}}}, items=["c"]) == "ab"


def test_the_anchors_id_and_its_fields_name_other_items(app):
    stock(app, **{"1": {"next": 2}, "2": {"fits": [1, 3]}, "3": {"fits": "2"}})
    assert found(app, {"fits": {"$item": "item_id"}}, items=["1"]) == "2"
    assert found(app, {"item_id": {"$item": "next"}}, items=["1"]) == "2"
    assert found(app, {"item_id": {"ne": {"$item": "next"}}}, items=["1"]) == "3"


def test_no_earlier_item_stands_in_for_an_unknown_anchor(app):
    stock(app, a={"brand": "x"}, b={"brand": "x"})
    assert found(app, {"brand": {"$item": "brand"}}, items=["a"]) == "b"
    assert found(app, {"brand": {"$item": "brand"}}, items=["a", "unknown"]) == ""


@pytest.mark.parametrize("make", [int, "zip{}".format, lambda n: n + 0.5])
def test_a_long_list_matches(app, make):
    stock(app, a={"to": [make(n) for n in range(5000)]}, b={"to": [make(7000)]})
    assert found(app, {"to": make(4999)}) == "a"
    assert found(app, {"to": {"all": [make(n) for n in range(5000)]}}) == "a"
    assert found(app, {"to": {"ne": make(3)}}) == "b"


def test_a_comparison_with_vectors_is_refused_while_there_are_any(app):
    vectors = np.random.default_rng(0).random((100, 1000)).round(4).tolist()
    stock(app, **{f"v{n}": {"vector": vector} for n, vector in enumerate(vectors)})
    assert len(app.ids(filter={"vector": {"exists": True}}, n=200)) == 100
    with pytest.raises(InvalidInputError, match="vector holds vectors"):
        app.ids(filter={"vector": {"gt": 0.5}})
    stock(app, **{f"v{n}": {"vector": n} for n in range(100)})
    assert found(app, {"vector": 3}) == "v3"


def test_every_field_can_be_filtered_however_many_there_are(app):
    stock(app, a={f"f{n}": n for n in range(3000)}, b={"late": "x"})
    assert found(app, {"late": "x"}) == "b"
    assert found(app, {"f2999": 2999}) == "a"
    stock(app, b={"late": None})
    assert found(app, {"late": "x"}) == ""


def test_a_user_attribute_that_nobody_has_is_a_mistake(app):
    stock(app, a={"size": "M"})
    with pytest.raises(InvalidInputError, match="filter: no user has the attribute 'size'"):
        app.ids("bob", filter={"size": {"$user": "size"}})
    app.send([{"user_id": "ann", "attributes": {"size": "M"}}], "users")
    assert found(app, {"size": {"$user": "size"}}, "ann") == "a"
    assert found(app, {"size": {"$user": "size"}}, "bob") == ""
    assert found(app, {"size": {"not_in": {"$user": "follows"}}}, "bob") == "a"
    with pytest.raises(InvalidInputError, match="bury: no user has the attribute 'szie'"):
        app.ids("ann", bury={"size": {"$user": "szie"}})


def test_redis_is_asked_once_for_an_attribute_that_somebody_had(app, monkeypatch):
    stock(app, a={"size": "M"})
    app.change_user("ann", attributes={"size": "M"})
    app.change_user("ann", attributes={"size": None})
    assert found(app, {"size": {"$user": "size"}}, "ann") == ""
    monkeypatch.setattr(app.mirror.store.profiles, "has_attribute", pytest.fail)
    assert found(app, {"size": {"$user": "size"}}, "bob") == ""


def test_the_users_id_is_the_accounts_and_never_a_visitors(app):
    stock(app, a={"seller": 7}, b={"seller": 8})
    others = {"seller": {"ne": {"$user": "user_id"}}}
    assert found(app, others, 7, anonymous_id=8) == "b"
    assert found(app, others, anonymous_id=8) == "ab"


def test_an_attribute_may_share_its_name_with_a_field(app):
    own = {"category": "tea", "tags": "inner", "published_at": "spring", "item_id": "x"}
    app.send([{"item_id": "a", "tags": ["outer"], "attributes": own}, {"item_id": "b"}], "items")
    for name, value in own.items():
        assert found(app, {f"attributes.{name}": value}) == "a"
    assert found(app, {"tags": "outer"}) == "a"
    with pytest.raises(InvalidInputError, match=r"did you mean 'attributes\.category'"):
        app.ids(filter={"category": "tea"})


def test_an_ordering_by_number_reads_decimal_text_and_refuses_words(app):
    stock(app, a={"price": "19.99", "size": "M"}, b={"price": "100"})
    assert found(app, {"price": {"lte": 50}}) == "a"
    with pytest.raises(InvalidInputError, match="size holds strings"):
        app.ids(filter={"size": {"lte": 50}})


@pytest.mark.parametrize(
    "rule",
    [
        {"when": {"category": "gift"}, "prefer": {"seller": "7"}},
        {"prefer": {"or": [{"seller": 7}, {"not_yet": True}]}},
        {"prefer": {"item_id": "b"}},
    ],
)
def test_a_rule_matches_as_a_filter_does(make_app, rule):
    app = make_app(strategies=["rules"], methods={"rules": [rule]})
    stock(app, a={"seller": 6}, b={"seller": 7})
    app.send([event("fan", "a")])
    assert app.ids("ann", strategy="rules", context={"category": "gift"}) == ["b", "a"]
