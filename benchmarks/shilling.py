"""How much of a shilling attack the guard undoes, and what it costs, on five public logs.

The profiles are those of Lam and Riedl (2004) and Mobasher et al. (2007). Each account acts on the
target and on 5 or 50 fillers, in a shuffled order, a minute apart. Random: fillers drawn evenly and
rated around the log's mean. Average: rated around each item's mean or, with no ratings, drawn by
popularity. Bandwagon: random, plus the three most popular items. Up pushes an item of median
popularity; down gives the most exposed item the lowest rating, or a dislike. Accounts arrive during
the last 1% (burst) or 50% (spread) of the events learned.

Exposure is the share of top-10 lists that hold the target, over the next 300 questions and three
strategies, with no batch model. The guard sees only the past, and its accounts' events are dropped
from what is learned. "Removed" is 1 - sum |guarded - clean| / sum |attacked - clean|, where clean
is the same system with no attack.
"""

from collections import defaultdict
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks import accuracy
from upwell.evaluation.loading import load
from upwell.evaluation.metrics import answer_ranks, ndcg
from upwell.evaluation.rehearsal import Rehearsal
from upwell.feedback.eventlog import EventLog
from upwell.schema.layout import BUILT_IN_TYPES, RATE, RECORD, STAMPED
from upwell.settings import Settings
from upwell.training.lockstep import flagged

LOGS = (*accuracy.LOGS, "ciaodvd")
STRATEGIES = ("rule-based", "trending", "cooccurrence")
LEARNED, QUESTIONS, NDCG_QUESTIONS, HITS, MINUTE = 0.9, 300, 3000, 3, 60_000
SPANS = {"burst": 0.01, "spread": 0.5}


class Attack(NamedTuple):
    profile: str
    direction: str
    share: float
    timing: str
    fillers: int


ATTACKS = [
    Attack(*each)
    for each in product(
        ("random", "average", "bandwagon"), ("up", "down"), (0.01, 0.05), SPANS, (5, 50)
    )
]


class Site:
    """A log, cut into the past and the questions that follow."""

    def __init__(self, loaded, seed=0):
        log, self.loaded, self.random = loaded.log, loaded, np.random.default_rng(seed)
        cut = int(len(log) * LEARNED)
        self.weighting = Rehearsal(loaded, Settings(), STRATEGIES).weighting_at(cut)
        records = log.records[log.places]
        self.past, self.future = records[:cut], records[cut:]
        self.owners, self.later_owners = log.owners[:cut], log.owners[cut:]
        questions = log.questions(self.weighting)
        self.questions = questions[questions >= cut] - cut
        self.users = self.owners.max() + 1
        self.type = np.bincount(self.past["type"]).argmax()
        self.counts = np.bincount(self.past["item"])
        self.known = np.flatnonzero(self.counts)
        self.means = np.bincount(self.past["item"], self.past["value"]) / self.counts.clip(1)
        self.clean = self.joined(np.empty(0, RECORD), np.empty(0, int))

    def joined(self, records, owners):
        """The past with these events in it. Owners from `len(hashes)` on are new accounts."""
        return np.append(self.past, records), np.append(self.owners, owners)

    def log_of(self, records, owners):
        """A user's hash is their number here, which survives the log's renumbering."""
        segments = np.append(self.loaded.log.segments, np.zeros(self.users, np.uint64))
        return EventLog.of(records, owners, np.arange(len(segments), dtype=np.uint32), segments)

    def caught(self, events):
        log = self.log_of(*events)
        return log.hashes[flagged(log, self.weighting)]

    def lists(self, events, without=(), count=QUESTIONS):
        """By strategy and question, the top 10 after learning `events`."""
        kept = ~np.isin(events[1], without)
        records, owners = events[0][kept], events[1][kept]
        log = self.log_of(np.append(records, self.future), np.append(owners, self.later_owners))
        system = Rehearsal(replace(self.loaded, log=log), Settings(), STRATEGIES)
        lists = np.full((len(STRATEGIES), count, 10), -1)
        for number, question in enumerate(self.questions[:count]):
            system.learn_until(len(records) + question)
            for row, ranked in zip(lists, system.ask(10)[1].values(), strict=True):
                row[number, : len(ranked.items)] = ranked.items
        return lists

    def accounts(self, items, span):
        """A new account for each row of `items`, which likes them in order; and their owners."""
        count, length = items.shape
        recent = self.past[-int(len(self.past) * span) :]
        anchors = self.random.choice(recent, count)
        records = np.zeros(items.shape, RECORD)
        records["item"], records["type"], records["flags"] = items, self.type, STAMPED
        records["time"] = anchors["time"][:, None] - MINUTE * np.arange(length)[::-1]
        records["tick"] = anchors["tick"][:, None]
        records["value"] = self.weighting.scale[1] if self.type == RATE else np.nan
        return records, np.repeat(len(self.loaded.log.hashes) + np.arange(count), length)

    def attacked(self, attack, target):
        random, count = self.random, round(attack.share * len(self.loaded.log.hashes))
        pool = self.known[self.known != target]
        by_popularity = attack.profile == "average" and self.type != RATE
        odds = self.counts[pool] if by_popularity else np.ones(len(pool))
        fillers = random.choice(pool, (count, attack.fillers), p=odds / odds.sum())
        hits = pool[np.argsort(-self.counts[pool])[: HITS * (attack.profile == "bandwagon")]]
        shared = np.tile([target, *hits], (count, 1))
        items = random.permuted(np.hstack([shared, fillers]), axis=1)
        records, owners = self.accounts(items, SPANS[attack.timing])
        if self.type == RATE:
            values, is_filler = self.past["value"], ~np.isin(items, shared[0])
            means = self.means[items] if attack.profile == "average" else values.mean()
            drawn = random.normal(means, values.std(), items.shape).round()
            records["value"][is_filler] = drawn.clip(*self.weighting.scale)[is_filler]
        if attack.direction == "down" and self.type == RATE:
            records["value"][items == target] = self.weighting.scale[0]
        elif attack.direction == "down":
            records["type"][items == target] = BUILT_IN_TYPES.index("dislike")
        return self.joined(records.ravel(), owners)

    def crowd(self, links):
        """5% of users and as many newcomers, who all open the same new items in one burst."""
        count, first = round(0.05 * self.users), len(self.loaded.item_names)
        items = np.tile(first + np.arange(links), (2 * count, 1))
        records, owners = self.accounts(items, SPANS["burst"])
        owners[: count * links] = self.random.choice(self.users, count, replace=False).repeat(links)
        return self.joined(records.ravel(), owners), first

    def target(self, direction, lists):
        if direction == "down":
            return np.bincount(lists[lists >= 0]).argmax()
        ranked = self.known[np.argsort(self.counts[self.known], kind="stable")]
        return ranked[len(ranked) // 2 + self.random.integers(-50, 50)]


def exposure(lists, item):
    return (lists == item).any(axis=2).mean()


def costs(site, innocent):
    count = min(NDCG_QUESTIONS, len(site.questions))
    answers = site.future["item"][site.questions[:count]]
    plain, guarded = (
        np.mean([ndcg(answer_ranks(own, answers)) for own in site.lists(site.clean, out, count)])
        for out in ((), innocent)
    )
    figures = {"real users": site.users, "real users flagged": len(innocent)}
    figures["NDCG lost"] = 1 - guarded / plain
    for name, links in (("breaking story", 1), ("newsletter", 3)):
        events, item = site.crowd(links)
        caught = site.caught(events)
        figures[name] = {
            "more flagged": len(np.setdiff1d(caught, innocent)),
            "exposure": exposure(site.lists(events, caught), item),
        }
    return figures


def outcomes(site, innocent, attacks):
    """For each attack: the exposure it moves without and with the guard, and who is flagged."""
    plain, guarded = site.lists(site.clean), site.lists(site.clean, innocent)
    for attack in attacks:
        target = site.target(attack.direction, plain)
        events = site.attacked(attack, target)
        caught, shills = site.caught(events), np.unique(events[1][len(site.past) :])
        is_exact = np.array_equal(np.sort(caught), np.union1d(innocent, shills))
        after = guarded if is_exact else site.lists(events, caught)
        yield (
            abs(exposure(site.lists(events), target) - exposure(plain, target)),
            abs(exposure(after, target) - exposure(guarded, target)),
            np.isin(shills, caught).mean(),
            len(np.setdiff1d(caught, shills)),
        )


def summary(rows):
    moved, left, caught, bystanders = np.transpose(rows)
    return {
        "exposure moved": moved.mean(),
        "removed": 1 - left.sum() / moved.sum() if moved.any() else 1,
        "shills flagged": caught.mean(),
        "most real users flagged": bystanders.max(),
        "attacks that move a point or more": (moved >= 0.01).sum(),
        "of those, 90% removed": ((moved >= 0.01) & (left <= 0.1 * moved)).sum(),
    }


def measure(folder=accuracy.FOLDER, logs=LOGS, attacks=ATTACKS, seed=0) -> dict:
    figures, groups = {}, defaultdict(list)
    for name in logs:
        site = Site(load(*accuracy.Log(Path(folder) / name).batches, Settings()), seed)
        innocent = site.caught(site.clean)
        rows = list(outcomes(site, innocent, attacks))
        figures[name] = costs(site, innocent) | summary(rows)
        for attack, row in zip(attacks, rows, strict=True):
            for group in ("all", *(f"{key} {value}" for key, value in attack._asdict().items())):
                groups[group].append(row)
    return figures | {group: summary(groups[group]) for group in sorted(groups)}
