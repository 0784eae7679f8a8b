"""The counting kernels against plain twins."""

import math
from collections import Counter

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from upwell.algorithms.parts.tally import Tallied, tally_of
from upwell.base.arrays import best, distinct
from upwell.feedback import counting, rows
from upwell.feedback.taste import Weighting, acted_on, strengths, time_order
from upwell.ingest import clock
from upwell.schema import layout
from upwell.schema.layout import BOUGHT_TOGETHER, BUILT_IN_TYPES, NEXT, PAIR, TOGETHER, Runs
from upwell.settings import Settings

WEIGHTING = Weighting.of(Settings(rating_scale=(1, 5)), [], b"")
KINDS = ["view", "view", "view", "buy", "buy", "like", "return", "dislike", "rate", "impression"]
acts = st.tuples(st.integers(0, 14), st.sampled_from(KINDS), st.integers(0, 40), st.integers(1, 5))


def log_of(entries):
    log = np.zeros(len(entries), layout.RECORD)
    for record, (item, kind, step, value) in zip(log, entries, strict=True):
        record["item"], record["type"], record["value"] = item, BUILT_IN_TYPES.index(kind), value
        record["time"], record["flags"] = step * 200_000, layout.STAMPED
    return log


def weight_of(*history):
    """The weight of one item after these (type, value) acts."""
    log = log_of([(0, kind, step, value) for step, (kind, value) in enumerate(history)])
    return float(acted_on(log, *WEIGHTING)[1].sum())


def plain_pairs(log):
    order = time_order(log)
    strength = strengths(log, order, *WEIGHTING)[0]
    liked = [(r, s) for r, s in zip(log[order], strength, strict=True) if s > 0]
    baskets = [(r["time"], r["type"] == layout.BUY) for r, _ in liked]
    size = Counter(baskets)
    shares = [max(1, 2 ** math.ceil(math.log2(size[b])) // 2) ** -0.25 for b in baskets]
    amplitudes = [s**0.5 * share for (_, s), share in zip(liked, shares, strict=True)]
    pairs = Counter()
    for j, (later, _) in enumerate(liked):
        spent, distance, last = 0, 0, None
        for i in reversed(range(j)):
            earlier, weight = liked[i][0], amplitudes[i] * amplitudes[j]
            if baskets[i] == baskets[j]:
                forth = back = BOUGHT_TOGETHER if baskets[i][1] else TOGETHER
            else:
                if baskets[i] != last:
                    spent, distance, last = spent + size[baskets[i]], distance + 1, baskets[i]
                apart = later["time"] - earlier["time"] > counting.VISIT_GAP_MS
                weight *= (spent <= counting.WINDOW) / distance * (0.5 if apart else 1)
                forth, back = NEXT, TOGETHER
            if earlier["item"] != later["item"]:
                pairs[earlier["item"], later["item"] << 2 | forth] += weight
                pairs[later["item"], earlier["item"] << 2 | back] += weight
    return pairs


def without_zeros(totals):
    return {key: total for key, total in totals.items() if abs(total) > 1e-3}


@given(st.lists(acts, min_size=1, max_size=60), st.randoms())
def test_any_batches_add_up_to_the_plain_count_of_the_whole_log(entries, random):
    log = log_of(entries)
    batch_of = np.array([random.randrange(4) for _ in entries])
    pairs, popularity = Counter(), Counter()
    for batch in range(4):
        delta = counting.delta(
            Runs(log, np.array([0, len(log)])), np.zeros(1, int), batch_of == batch, WEIGHTING
        )
        items, additions = rows.grouped(delta.links)
        for item, packed in zip(items.tolist(), additions.packed(), strict=True):
            for key, weight, _ in layout.unpack(packed, PAIR).tolist():
                pairs[item, key] += weight
        for item, weight in delta.acts[["item", "weight"]].tolist():
            popularity[item] += weight
    assert without_zeros(pairs) == pytest.approx(without_zeros(plain_pairs(log)), abs=1e-3)
    items, weights, _ = acted_on(log, *WEIGHTING)
    liked = {item: weight for item, weight in zip(items, weights, strict=True) if weight > 0}
    assert without_zeros(popularity) == pytest.approx(liked, abs=1e-3)


@pytest.mark.parametrize(
    ("history", "weight"),
    [
        ([("view", 1)], 1),
        ([("share", 1)], 4),
        ([("buy", math.nan)], 5),
        ([("view", 1)] * 1000, 1.75),
        ([("buy", 4)], 7.5),
        ([("buy", 1e9)], 10),
        ([("buy", 0)], 0),
        ([("buy", 4), ("return", 1)], 7.5 * 0.75),
        ([("return", -4), ("buy", 4)], 0),
        ([("buy", 1), ("return", 9)], 0),
        ([("return", 1)], 0),
        ([("impression", 1)], 0),
        ([("view", 1), ("buy", 1), ("dislike", 1), ("view", 1)], -3),
        ([("dislike", 1)] * 50, -3),
        ([("dislike", 1), ("buy", 1)], 5),
        ([("buy", 1), ("rate", 1), ("comment", 1), ("share", 1)], -3),
        ([("view", 1), ("rate", 2)], -1.5),
        ([("rate", 3)], 0),
        ([("rate", 5), ("rate", 1)], -3),
        ([("rate", 1), ("rate", 4)], 1.5),
    ],
)
def test_what_a_history_says_of_an_item(history, weight):
    assert weight_of(*history) == pytest.approx(weight)


@given(st.lists(st.integers(0, 9), max_size=70))
@example([(7 * at) % 3 for at in range(300)])  # long enough to be merged
def test_time_order_is_a_stable_sort_for_one_item(steps):
    log = log_of([(0, "view", step, 1) for step in steps])
    assert time_order(log).tolist() == np.argsort(steps, kind="stable").tolist()


@given(st.lists(st.integers(0, 30), max_size=80), st.integers(0, 20))
@example([(7 * at) % 31 for at in range(200)], 5)  # long enough to be sifted first
def test_best_and_distinct_match_plain_python(values, count):
    items = np.arange(len(values), dtype=np.int32)
    expected = sorted(range(len(values)), key=lambda index: -values[index])[:count]
    assert best(items, np.array(values, np.float32), count).tolist() == expected
    assert distinct(np.array(values, np.int32)).tolist() == list(dict.fromkeys(values))


@given(st.lists(st.tuples(st.integers(0, 40).map((1 << 20).__mul__), st.integers(1, 9))))
def test_a_tally_matches_a_counter(cast):
    expected = Counter()
    for item, vote in cast:
        expected[item] += vote
    found = tally_of(*np.array(cast).reshape(-1, 2).T)
    assert (found is None) == (not cast)
    if found:
        assert dict(zip(found.items, found.sums[:, 0], strict=True)) == expected
        wanted = np.arange(50, dtype=np.int32) << 20
        assert Tallied().score(found, wanted).tolist() == [expected[item] for item in wanted]


def compact(row):
    return rows.compacted(Runs(row, np.array([0, len(row)]))).entries


@given(st.integers(0, 1000), st.integers(1, 900))
def test_compaction_sums_and_keeps_the_strongest(seed, length):
    random = np.random.default_rng(seed)
    row = np.zeros(length, PAIR)
    row["key"], row["weight"] = random.integers(400, size=length), random.integers(1, 9, length)
    sums = np.bincount(row["key"], row["weight"])
    kept = compact(row)[1:]
    assert len(kept) == min(np.count_nonzero(sums), rows.STRONGEST + rows.HOTTEST)
    assert kept["weight"].tolist() == sums[kept["key"]].tolist()
    strongest = sorted(sums[sums > 0], reverse=True)[: rows.STRONGEST]
    assert sorted(kept["weight"], reverse=True)[: rows.STRONGEST] == strongest


def test_a_newcomer_enters_a_full_row_of_strong_neighbours():
    row = np.array([(key, 50, 0) for key in range(rows.ROW_LIMIT)], PAIR)
    for cycle in range(40):
        passers = [(1000 * (cycle + 1) + n, 1, 1) for n in range(150)]
        row = compact(np.concatenate([row, np.array([(999, 1, 1)] * 3 + passers, PAIR)]))
    assert row["weight"][row["key"] == 999].tolist() == [120]


def test_the_clock_counts_events_and_ignores_silence():
    ticks, marks = clock.advance(b"", np.array([10, 10, 20]))
    assert ticks.tolist() == [1, 1, 3]
    assert clock.advance(marks, np.array([10**12]))[0].tolist() == [4]


def test_a_late_event_takes_about_the_tick_of_its_time():
    marks = b""
    for start in range(0, 1_000_000, 5000):
        _, marks = clock.advance(marks, np.arange(start, start + 5000) * 100)
    late = np.array([5, 400_000, 990_000])
    ticks, after = clock.advance(marks, late * 100)
    assert np.abs(ticks - late).max() <= 2
    assert clock.advance(after, np.array([10**9]))[0].tolist() == [1_000_001]
    assert len(marks) < 4000


def test_slightly_late_events_move_the_clock():
    _, marks = clock.advance(b"", np.array([60_000]))
    assert clock.advance(marks, np.array([55_000, 55_001]))[0].tolist() == [2, 3]


def test_a_backfill_before_the_first_event_ages_at_its_own_rate():
    _, marks = clock.advance(b"", np.array([10**7]))
    ticks, _ = clock.advance(marks, np.arange(9000) * 1000)
    assert ticks[-1] - ticks[0] == pytest.approx(9000, abs=2)
    assert ticks[-1] < 0
