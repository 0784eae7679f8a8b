import math
from collections import Counter
from dataclasses import replace

import numpy as np
import orjson
import pytest

from upwell.evaluation import Plan, Report
from upwell.evaluation.intervals import Estimate, bracket, mean_estimates, resampled_ratios
from upwell.evaluation.metrics import score_groups
from upwell.evaluation.outcomes import Outcomes
from upwell.evaluation.page import axis_end
from upwell.evaluation.report import Lift, Log
from upwell.evaluation.wording import verdict

ITEMS = 60


def made_up(seed=0):
    """`auto` is told the answer more often than `good` is, and `good` more often than `poor`."""
    random = np.random.default_rng(seed)
    users, items = random.integers(40, size=600), random.integers(ITEMS - 5, size=600)
    questions = np.arange(100, 600, 2)

    def lists(skill):
        rows = np.array([random.permutation(ITEMS - 2)[:5] for _ in questions], np.int32)
        for row, answer in zip(rows, items[questions], strict=True):
            if random.random() < skill and answer not in row:
                row[random.integers(5)] = answer
        rows[::7, 3:] = -1
        return rows

    return Outcomes(
        item_names=[f"item{number}" for number in range(ITEMS)],
        users=users.astype(np.int32),
        items=items.astype(np.int32),
        times=np.arange(600),
        weights=random.choice([-3.0, 0.0, 1.0, 5.0], 600),
        questions=questions,
        history_lengths=random.choice([0, 1, 9, 10, 30], len(questions)),
        lists={"poor": lists(0), "auto": lists(0.8), "good": lists(0.3)},
        branches=random.choice(["als", "trending"], len(questions)).tolist(),
        refreshes=[100],
    )


def likings_before(outcomes, number):
    earlier = range(outcomes.questions[number])
    return Counter(outcomes.items[event] for event in earlier if outcomes.weights[event] > 0)


def plain_quality(outcomes, strategy, numbers):
    ranks, bits, listed = [], [], set()
    for number in numbers:
        row = [item for item in outcomes.lists[strategy][number] if item >= 0]
        answer = outcomes.items[outcomes.questions[number]]
        if answer in row:
            ranks.append(row.index(answer) + 1)
        counts = likings_before(outcomes, number)
        bits += [
            -math.log2((counts[item] + 1) / (counts.total() + len(counts) + 1)) for item in row
        ]
        listed.update(row)
    return (
        sum(1 / math.log2(rank + 1) for rank in ranks) / len(numbers),
        len(ranks) / len(numbers),
        sum(1 / rank for rank in ranks) / len(numbers),
        len(listed) / ITEMS,
        sum(bits) / len(bits),
    )


@pytest.mark.parametrize(
    ("name", "belongs"),
    [
        ("all", lambda history, likings: True),
        ("new_users", lambda history, likings: history == 0),
        ("light_users", lambda history, likings: 1 <= history <= 9),
        ("heavy_users", lambda history, likings: history >= 10),
        ("new_items", lambda history, likings: likings < 5),
    ],
)
def test_each_group_matches_its_plain_twin(name, belongs):
    outcomes = made_up()
    numbers = [
        number
        for number, answer in enumerate(outcomes.items[outcomes.questions])
        if belongs(outcomes.history_lengths[number], likings_before(outcomes, number)[answer])
    ]
    group = score_groups(outcomes)[name]
    assert group.questions == len(numbers)
    assert group.users == len(set(outcomes.users[outcomes.questions[numbers]]))
    assert list(group.strategies) == ["auto", "good", "poor"]
    plain = {each: plain_quality(outcomes, each, numbers) for each in outcomes.lists}
    for each, got in group.strategies.items():
        figures = (got.ndcg.value, got.hit_rate.value, got.mrr.value, got.coverage, got.novelty)
        assert figures == pytest.approx(plain[each])
    served = Counter(outcomes.branches[number] for number in numbers)
    assert group.branches == {branch: count / len(numbers) for branch, count in served.items()}
    assert group.lift.over == "good"
    assert group.lift.ratio.value == pytest.approx(plain["auto"][0] / plain["good"][0])


def test_intervals_are_repeatable():
    assert score_groups(made_up()) == score_groups(made_up())


def test_intervals_cover_the_truth_when_a_users_questions_are_alike(monkeypatch):
    """Resampling questions, not users, would cover it about half of the time."""
    monkeypatch.setattr("upwell.evaluation.intervals.RESAMPLES", 200)
    random = np.random.default_rng(1)
    covered = []
    for _ in range(200):
        users = np.repeat(np.arange(80), random.integers(1, 30, 80))
        chances = random.beta(0.4, 0.6, 80)[users]
        ours, theirs = (random.random(len(users)) < chances * skill for skill in (1, 0.5))
        (mean,) = mean_estimates(ours[:, None], users)
        ratio = bracket(2, resampled_ratios(ours, theirs, users))
        covered.append((mean.low <= 0.4 <= mean.high, ratio.low <= 2 <= ratio.high))
    assert np.mean(covered, axis=0) == pytest.approx([0.945, 0.945], abs=0.04)


def test_the_lift_is_paired():
    outcomes = made_up()
    twins = dict.fromkeys(["auto", "twin"], outcomes.lists["good"])
    assert score_groups(replace(outcomes, lists=twins))["all"].lift.ratio == Estimate(1, 1, 1)


def test_a_rival_that_one_user_carries_leaves_the_lift_unbounded():
    theirs = np.array([1.0, 0, 0, 0, 0])
    assert bracket(5, resampled_ratios(np.ones(5), theirs, np.arange(5))).high is None


@pytest.mark.parametrize(
    ("low", "high", "reading"),
    [(1.01, None, "ahead"), (0.5, 0.99, "behind"), (0.9, 1.1, "too close"), (None, None, "too")],
)
def test_the_verdict_follows_the_interval(low, high, reading):
    assert f": {reading}" in verdict(Lift("als", Estimate(1.0, low, high)))


def report_of(outcomes, file="log.csv"):
    log = Log([file], 600, 40, ITEMS, rejected=1, first_rejects=[f"{file}, line 2: bad"])
    return Report(log, Plan(k=5), score_groups(outcomes))


def test_what_cannot_be_measured_is_null():
    outcomes = made_up()
    report = report_of(
        replace(
            outcomes,
            users=np.zeros_like(outcomes.users),
            history_lengths=np.zeros_like(outcomes.history_lengths),
            lists=dict.fromkeys(["auto", "other"], np.full_like(outcomes.lists["auto"], -1)),
        )
    )
    groups = orjson.loads(report.to_json())["groups"]
    assert groups == report.to_dict()["groups"]
    assert groups["all"]["strategies"]["auto"]["ndcg"] == {"value": 0, "low": None, "high": None}
    assert groups["all"]["strategies"]["auto"]["novelty"] is None
    assert groups["all"]["lift"] is None
    assert groups["heavy_users"]["strategies"] == {}
    assert "None" not in report.to_html()


def test_the_page_escapes_names_and_stands_alone():
    outcomes, name = made_up(), '<em>"R&D"'
    lists = {"auto": outcomes.lists["auto"], name: outcomes.lists["good"]}
    report = report_of(replace(outcomes, lists=lists, branches=[name] * 250), file=name)
    page = report.to_html()
    assert "&lt;em&gt;&#34;R&amp;D&#34;" in page
    assert not [text for text in ("<em>", "<script", "src=", "url(", "http") if text in page]
    qualities = report.overall.strategies
    end = axis_end(quality.ndcg for quality in qualities.values())
    gain = qualities["auto"].ndcg
    assert gain.high <= end < 2 * gain.high
    assert f'x1="{gain.low / end:.2%}" x2="{gain.high / end:.2%}"' in page
