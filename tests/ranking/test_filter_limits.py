"""What a request's filters may hold, and the memory that filters and fields leave behind."""

import gc
import tracemalloc

import numpy as np
import orjson
import pytest

from upwell.errors import InvalidInputError
from upwell.schema import documents
from upwell.schema.queries import Query, validated
from upwell.state.catalogue import Catalogue
from upwell.state.columns import Column

FULL_LIST = {"sku": {"in": [f"s{n}" for n in range(10_000)]}}
FULL_FILTER = {"or": [{"sku": f"s{n}"} for n in range(100)]}


@pytest.fixture
def shop(app):
    items = [
        {"item_id": f"i{n}", "group_id": f"g{n // 2}", "attributes": {"sku": f"s{n}"}}
        for n in range(200)
    ]
    app.send(items, "items")
    app.send([{"user_id": "fan", "follows": list(range(20_000))}], "users")
    return app


def ask(app, **options):
    return app.ids("fan", **dict(validated(Query, options)))


def bytes_kept_by(work):
    tracemalloc.start()
    try:
        work()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_the_documented_sizes_are_taken(shop):
    longest_ids = [f"{n:0512}" for n in range(9_999)]
    assert ask(shop, filter={"item_id": [*longest_ids, "i3"]}) == ["i3"]
    assert len(ask(shop, filter={"and": [FULL_LIST] * 5})) == 10
    assert len(ask(shop, filter=FULL_FILTER, bury=FULL_FILTER)) == 10
    lists = dict.fromkeys(("category", "exclude", "items", "candidates"), FULL_LIST["sku"]["in"])
    validated(Query, orjson.dumps(lists | {"filter": {"and": [FULL_LIST] * 5}}))


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"filter": {"and": [FULL_LIST] * 6}}, "50,000 values"),
        ({"bury": FULL_LIST, "boost": [{"filter": FULL_LIST, "factor": 2}] * 5}, "50,000 values"),
        ({"filter": {"or": [{"sku": {"$user": "follows"}}] * 3}}, "50,000 values"),
        ({"promote": [{"filter": FULL_FILTER, "share": 0.1}] * 3}, "250 comparisons"),
        ({"filter": {"and": [{"or": [{}] * 100}] * 100}}, "100 comparisons"),
        (
            {"filter": {"or": [{"sku": {"$context": "q"}}] * 9}, "context": {"q": "é" * 500_000}},
            "bytes of values",
        ),
    ],
)
def test_a_request_past_a_total_is_refused(shop, options, limit):
    with pytest.raises(InvalidInputError, match=limit):
        ask(shop, **options)


@pytest.mark.parametrize("option", [None, "filter", "boost"])
def test_json_with_too_many_values_is_refused_unread(option):
    unfinished = '{"filter": {"sku": [' + "[]," * 100_000
    with pytest.raises(InvalidInputError, match="200,000 JSON values"):
        validated(Query, {option: unfinished} if option else unfinished.encode())


def test_a_list_is_read_once_however_often_a_page_tests_it(shop, monkeypatch):
    prepared, probe = [], Column.probe
    monkeypatch.setattr(Column, "probe", lambda *a: prepared.append(a[1]) or probe(*a))
    ask(
        shop,
        n=100,
        filter=FULL_LIST,
        pin=[{"item_id": f"i{n}"} for n in range(9)],
        boost=[{"filter": {"sku": {"gt": "s1"}}, "factor": 2}],
        promote=[{"filter": {"sku": {"lt": "s2"}}, "share": 0.5}],
    )
    assert sorted(prepared) == ["gt", "in", "lt"]


@pytest.mark.parametrize("written", [dict, lambda given: orjson.dumps(given).decode()])
def test_no_cache_keeps_a_large_filter(shop, written):
    def large_filters():
        for number in range(8):
            ask(shop, filter=written({"sku": [f"{number}-{n:0250}" for n in range(2000)]}))

    ask(shop, filter=FULL_LIST)
    assert bytes_kept_by(large_filters) < 300_000


def feed(catalogue, items):
    catalogue.make_room(len(items))
    catalogue.update(enumerate(documents.merged(b"", [((1, 0), item)]) for item in items))


@pytest.mark.parametrize(
    "item",
    [
        lambda text: {"attributes": {"synced": text}},
        lambda text: {"tags": ["always", text]},
        lambda text: {"attributes": {text: 1}},
        lambda text: {"attributes": {text.split("/")[0]: text}},
        lambda text: {"group_id": text},
    ],
    ids=["text", "list", "name", "shared name", "group"],
)
def test_memory_follows_the_live_values(item, monkeypatch):
    monkeypatch.setattr("upwell.state.item_fields._RETIRED_NAMES", 10)

    def after(feeds):
        catalogue = Catalogue(np.zeros, declared_only=True)

        def work():
            for number in range(feeds):
                feed(catalogue, [item(f"{number:0100}/{n}") for n in range(100)])

        return bytes_kept_by(work)

    assert after(16) < 1.5 * after(4)


@pytest.mark.parametrize("kind", [np.float32, np.int8])
def test_vectors_are_not_kept(kind):
    vectors = np.random.default_rng(0).uniform(-100, 100, (1500, 384)).astype(kind).tolist()
    catalogue = Catalogue(np.zeros, declared_only=True)
    feed(catalogue, [{"attributes": {"vector": vector}} for vector in vectors[:500]])
    more = [{"attributes": {"vector": vector}} for vector in vectors]
    assert bytes_kept_by(lambda: feed(catalogue, more)) < 300_000
