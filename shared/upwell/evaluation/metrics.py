"""Scores each strategy's lists against what users did next, and each rating model's errors.

A question has one answer. If it is at rank r (from 1) of a list, NDCG is 1 / log2(r + 1), the hit
rate 1 and MRR 1 / r; if it is not in the list, all are 0. An item's novelty is its self-information
-log2((its likings + 1) / (all likings + items liked + 1)), counted before the question.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import compress

import numpy as np

from upwell.base.arrays import Array, Items, Mask
from upwell.evaluation.intervals import bracket, mean_estimates, resampled_ratios
from upwell.evaluation.outcomes import Outcomes
from upwell.evaluation.report import Group, Lift, Quality, RatingError

DEFAULT = "auto"
HEAVY_HISTORY = 10
ESTABLISHED_LIKINGS = 5


def answer_ranks(lists: Items, answers: Items) -> Array:
    """From 1, and infinite for a miss, which every measure then scores as 0."""
    found = lists == answers[:, None]
    return np.where(found.any(axis=1), found.argmax(axis=1) + 1, np.inf)


def ndcg(ranks: Array) -> Array:
    gains: Array = 1 / np.log2(ranks + 1)
    return gains


class _Past:
    """How often items had been liked before each question."""

    def __init__(self, outcomes: Outcomes) -> None:
        likings = np.flatnonzero(outcomes.weights > 0)
        liked = outcomes.items[likings].astype(np.int64)
        debuts = np.sort(likings[np.unique(liked, return_index=True)[1]])
        self._questions = outcomes.questions[:, None]
        self._stride = len(outcomes.items)
        self._by_item_then_time = np.sort(liked * self._stride + likings)
        self._smoothed_totals = (
            np.searchsorted(likings, self._questions) + np.searchsorted(debuts, self._questions) + 1
        )

    def likings(self, items: Items) -> Array:
        """`items` has a row for each question."""
        firsts = items.astype(np.int64) * self._stride
        find = self._by_item_then_time.searchsorted
        counts: Array = find(firsts + self._questions) - find(firsts)
        return counts

    def bits(self, items: Items) -> Array:
        bits: Array = np.log2(self._smoothed_totals / (self.likings(items) + 1))
        return bits


@dataclass(frozen=True)
class _Marked:
    """One strategy's lists, a row for each question."""

    lists: Items
    bits: Array
    ranks: Array

    def quality(self, chosen: Mask, users: Items, item_count: int) -> Quality:
        ranks, lists = self.ranks[chosen], self.lists[chosen]
        measures = np.column_stack([ndcg(ranks), np.isfinite(ranks), 1 / ranks])
        gain, hit_rate, mrr = mean_estimates(measures, users[chosen])
        filled = lists >= 0
        coverage = len(np.unique(lists[filled])) / item_count
        novelty = float(self.bits[chosen][filled].mean()) if filled.any() else None
        return Quality(gain, hit_rate, mrr, coverage, novelty)


def score_groups(outcomes: Outcomes) -> dict[str, Group]:
    """The figures over all questions, then over each kind of question."""
    past = _Past(outcomes)
    answers, users = outcomes.items[outcomes.questions], outcomes.users[outcomes.questions]
    marked = {
        name: _Marked(lists, past.bits(lists), answer_ranks(lists, answers))
        for name, lists in outcomes.lists.items()
    }
    best_first = sorted(marked, key=lambda name: -ndcg(marked[name].ranks).mean())

    def group(definition: str, chosen: Mask) -> Group:
        names = best_first if chosen.any() else []
        branches = Counter(compress(outcomes.branches, chosen) if DEFAULT in marked else ())
        item_count = len(outcomes.item_names)
        return Group(
            definition,
            questions=int(chosen.sum()),
            users=len(np.unique(users[chosen])),
            strategies={name: marked[name].quality(chosen, users, item_count) for name in names},
            branches={name: count / branches.total() for name, count in branches.most_common()},
            lift=_lift({name: ndcg(marked[name].ranks[chosen]) for name in names}, users[chosen]),
        )

    history = outcomes.history_lengths
    return {
        "all": group("Every question", np.ones(len(answers), bool)),
        "new_users": group("The user had acted on no item", history == 0),
        "light_users": group(
            f"The user had acted on 1 to {HEAVY_HISTORY - 1} items",
            (history > 0) & (history < HEAVY_HISTORY),
        ),
        "heavy_users": group(
            f"The user had acted on {HEAVY_HISTORY} items or more", history >= HEAVY_HISTORY
        ),
        "new_items": group(
            f"The answer had been liked fewer than {ESTABLISHED_LIKINGS} times",
            past.likings(answers[:, None])[:, 0] < ESTABLISHED_LIKINGS,
        ),
        "sheep": group(
            "The user's likes were shared by hardly anyone, or agreed with no group",
            np.zeros(len(answers), bool) if outcomes.sheep is None else outcomes.sheep,
        ),
    }


def _lift(gains: dict[str, Array], users: Items) -> Lift | None:
    rivals = [name for name in gains if name != DEFAULT and gains[name].any()]
    if DEFAULT not in gains or not rivals:
        return None
    rival = max(rivals, key=lambda name: gains[name].mean())
    ours, theirs = gains[DEFAULT], gains[rival]
    return Lift(rival, bracket(ours.mean() / theirs.mean(), resampled_ratios(ours, theirs, users)))


def rating_errors(outcomes: Outcomes) -> dict[str, RatingError]:
    """The lowest RMSE first."""
    errors = {
        name: RatingError(float(np.sqrt(np.mean(own**2))), float(np.abs(own).mean()), len(own))
        for name, own in outcomes.misses.items()
    }
    return dict(sorted(errors.items(), key=lambda each: each[1].rmse))
