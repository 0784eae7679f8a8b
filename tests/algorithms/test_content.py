import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from upwell.algorithms.base import Taste
from upwell.algorithms.content import content
from upwell.algorithms.content.sparse import frequencies_of
from upwell.algorithms.content.text import words
from upwell.algorithms.parts.vectors import read_only
from upwell.feedback.training_data import Interactions, TrainingData
from upwell.settings import Settings

quick = hypothesis_settings(max_examples=40, deadline=None, derandomize=True, database=None)
NO_EVENTS = Interactions(np.zeros(1, np.int64), np.zeros(0, np.int32), np.zeros(0, np.float32))


def fit(documents):
    return content.fit(
        TrainingData(len(documents), NO_EVENTS, lambda: enumerate(documents)), Settings(), None
    )


def fitted(documents):
    return content.Model(fit(documents))


def updated(documents):
    model = content.Model(content.empty())
    for item, document in enumerate(documents):
        model.update([item], [document])
    return model


either_way = pytest.mark.parametrize("build", [fitted, updated])


def titled(*titles):
    return [{"title": title} for title in titles]


def encode(model, weights):
    items, values = np.array(list(weights), np.int32), np.array(list(weights.values()), np.float32)
    return model.encode(Taste(items, values))


def scores(model, weights, items):
    return list(model.score(encode(model, weights), np.array(items, np.int32)))


def like(model, anchor, size=20_000, count=50):
    return list(model.propose(encode(model, {anchor: 1}), np.arange(size) != anchor, count))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Red, RED mug!", ["red", "red", "mug"]),
        ("Straße ＭＵＧ cafe\u0301", ["strasse", "mug", "café"]),
        ("हिन्दी किताब", ["हिन्दी", "किताब"]),
        ("東京タワー、猫", ["東京", "京タ", "タワ", "ワー", "猫"]),
        ("iPhone手机壳15", ["iphone", "手机", "机壳", "15"]),
        ("ข้าวผัด", ["ข้า", "าว", "วผั", "ผัด"]),
        (" — ", []),
    ],
)
def test_words(text, expected):
    assert words(text) == expected


@either_way
@pytest.mark.parametrize(
    "titles",
    [
        ("red ceramic mug", "red ceramic bowl", "red wool scarf", "garden hose"),
        ("красная чайная кружка", "КРАСНАЯ чайная ложка", "красная шапка", "шланг"),
        ("无线蓝牙耳机", "无线蓝牙音箱", "无线充电底座", "纯棉衬衫"),
        ("ข้าวผัดกุ้งสด", "ข้าวผัดหมูสับ", "ข้าวเหนียวมะม่วง", "โทรศัพท์"),
        ("ພາສາລາວງ່າຍ", "ພາສາລາວໃໝ່", "ພາສາອັງກິດ", "ເຂົ້າຈີ່"),
        ("សៀវភៅភាសាខ្មែរ", "សៀវភៅភាសាចិន", "សៀវភៅគណិត", "ទឹកដោះ"),
        ("မြန်မာစာအုပ်", "မြန်မာစာပေ", "မြန်မာထမင်း", "ကော်ဖီ"),
    ],
)
def test_the_item_that_shares_more_ranks_higher(build, titles):
    model = build(titled(*titles))
    same, more, less, nothing = scores(model, {0: 1}, range(4))
    assert same == pytest.approx(1, abs=1e-5)
    assert same > more > less > nothing == 0
    assert like(model, 0) == [1, 2]


@either_way
@pytest.mark.parametrize(
    "describe",
    [
        lambda word: {"description": word},
        lambda word: {"categories": [word]},
        lambda word: {"tags": [word]},
        lambda word: {"attributes": {"brand": word, "gone": None}},
        lambda word: {"attributes": {"colours": [word]}},
        lambda word: {"attributes": {"organic": word == "oak"}},
        lambda word: {"attributes": {"notes": f"{word} " * 30}},
    ],
)
def test_every_field_counts(build, describe):
    assert like(build([describe(word) for word in ("oak", "elm", "oak")]), 0) == [2]


@either_way
def test_numbers_match_when_near_and_under_one_name(build):
    documents = [{"attributes": {"price": price}} for price in (20, 21.5, 35, 900, -20, 1e308)]
    model = build([*documents, {"attributes": {"weight": 20}}])
    near, farther, *unrelated = scores(model, {0: 1}, range(1, 7))
    assert near > 0.8 > farther > 0
    assert unrelated == [0, 0, 0, 0]


def test_words_common_to_most_items_count_for_little():
    filler = [f"the new thing{number}" for number in range(50)]
    model = fitted(titled("the new kettle", "kettle descaler", *filler))
    rare, common = scores(model, {0: 1}, [1, 2])
    assert rare > 100 * common


def test_a_long_description_does_not_crowd_out_the_category():
    documents = [
        {
            "description": " ".join(f"w{item}x{n}" for n in range(200)),
            "categories": [f"c{item % 5}"],
        }
        for item in range(20)
    ]
    assert sorted(like(fitted(documents), 0)) == [5, 10, 15]


def plain_cosines(titles, weights):
    counts = [Counter(title) for title in titles]
    vectors = np.zeros((len(titles), 26))
    for row, count in zip(vectors, counts, strict=True):
        for word, times in count.items():
            frequency = sum(word in other for other in counts)
            row[ord(word) - 97] = math.sqrt(times) * math.log((len(titles) + 2) / (frequency + 1))
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    profile = sum(weight * vectors[item] for item, weight in weights.items())
    return vectors @ profile / np.linalg.norm(profile)


# Each letter is a word; "a" is a stop word.
catalogues = st.lists(st.text("bcdefghijkl", min_size=1, max_size=9), min_size=3, max_size=20)


@quick
@given(catalogues, st.sampled_from([{0: 1}, {0: 5, 1: 1}, {0: 5, 1: -1, 2: 3}]))
def test_scores_are_tf_idf_cosines(titles, weights):
    model = fitted(titled(*map(" ".join, titles)))
    expected = plain_cosines(titles, weights)
    assert scores(model, weights, range(len(titles))) == pytest.approx(expected, abs=0.01)


@either_way
@quick
@given(catalogues)
def test_a_small_catalogue_is_proposed_in_order_of_score(build, titles):
    model = build(titled(*(" ".join(set(title)) for title in titles)))
    found = like(model, 0)
    assert sorted(found) == [
        n for n, title in enumerate(titles) if n and set(title) & set(titles[0])
    ]
    assert (np.diff(scores(model, {0: 1}, found)) < 0.02).all()


@quick
@given(st.sets(st.integers(0, 2**32 - 1)), st.lists(st.integers(0, 2**32 - 1)))
def test_term_lookup_matches_a_dictionary(listed, others):
    table = {term: index for index, term in enumerate(sorted(listed))}
    terms = [*listed, *others]
    hashes, values = np.array(list(table), np.uint32), np.arange(len(table), dtype=np.int32)
    found = frequencies_of(np.array(terms, np.uint32), read_only(hashes), read_only(values), -1)
    assert list(found) == [table.get(term, -1) for term in terms]


@either_way
def test_a_narrow_mask_still_gives_a_full_list(build):
    model = build([{"title": f"n{item}", "categories": ["mugs"]} for item in range(6000)])
    allowed = np.arange(6000) % 100 == 1
    found = model.propose(encode(model, {0: 1}), allowed, 50)
    assert len(set(found)) == 50
    assert allowed[found].all()


def test_new_changed_and_removed_items_count_at_once():
    model = fitted(titled("red mug", "blue mug", "wool hat"))
    model.update([700], [{"title": "red mug"}])
    assert like(model, 0) == [700, 1]
    assert like(model, 700) == [0, 1]
    assert like(model, 0, size=700) == [1]
    assert scores(model, {700: 1}, [0, 1]) == pytest.approx(scores(model, {0: 1}, [0, 1]))

    model.update([1], [{"title": "blue hat"}])
    model.update([700], [{"title": "wool scarf"}])
    assert like(model, 0) == []
    assert sorted(like(model, 2)) == [1, 700]

    model.update([1], [{}])
    model.update([700], [{"available": True}])
    assert like(model, 2) == []
    assert scores(model, {2: 1}, [1, 700]) == [0, 0]
    assert encode(model, {1: 1}) is None

    model.update([1], [{"title": "blue mug"}])
    assert like(model, 0) == [1]


def test_a_full_overlay_forgets_its_oldest_changes(monkeypatch):
    monkeypatch.setattr(content, "OVERLAY_ROWS", 4)
    model = fitted(titled("red mug", "wool hat"))
    model.update([1], [{"title": "tin mug"}])
    for item in range(2, 12):
        model.update([item], [{"title": f"mug n{item}"}])
    assert sorted(like(model, 0)) == [8, 9, 10, 11]
    assert scores(model, {0: 1}, [1, 7]) == [0, 0]
    assert encode(model, {1: 1}) is not None

    for stock in range(10):
        model.update([0], [{"title": "red mug", "available": stock > 0}])
        model.update([11], [{"title": "mug n11", "available": stock > 0}])
    assert sorted(like(model, 0)) == [8, 9, 10, 11]


@either_way
def test_dislikes_push_away_and_propose_nothing(build):
    model = build(titled("red mug", "blue mug", "wool hat"))
    assert scores(model, {0: -3}, [1])[0] < 0
    assert len(model.propose(encode(model, {0: -3}), np.ones(3, bool), 5)) == 0


@either_way
def test_a_taste_can_tell_nothing(build):
    model = build([*titled("mug", "mug"), {}])
    for weights in ({}, {2: 1}, {10**6: 1}, {0: 1, 1: -1}):
        assert encode(model, weights) is None
    assert scores(model, {0: 1, 10**6: 1}, [1, 2, 10**6]) == pytest.approx([1, 0, 0])


def test_there_is_nothing_to_learn_without_terms():
    assert fit([]) is None
    assert fit([{"item_id": "a", "title": "…", "tags": None, "attributes": None}]) is None
