"""The rating models against Surprise, and BPR against `implicit`, on two public logs of ratings.

Ratings are split at random: 80% to train on, 10% to tune the peer on, and 10% to test. Upwell has
default settings, and folds each user in from their raw log, as serving does. A peer takes, of its
grid, the fastest settings whose validation error is within 0.1% of its best (NDCG: 1%). Times are
CPU seconds on one thread, the least of several runs, from each side's own form of the data.

`speed-up` compares like with like: Surprise's fit with Upwell's fit of the ratings. `whole fit`
adds the half that ranks, which Surprise does not have.

Surprise's kNN holds several dense square matrices, so kNN is compared on the ratings of users and
items that have at least five. BENCHMARK_DATA is as in `accuracy`.
"""

import time
from itertools import product
from pathlib import Path
from typing import get_args

import numpy as np
import pyarrow.parquet as pq
import surprise
from implicit.cpu.bpr import BayesianPersonalizedRanking
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

from benchmarks.accuracy import FOLDER
from upwell.algorithms.base import Person, Taste
from upwell.algorithms.parts.learner import Training
from upwell.algorithms.registry import model_module
from upwell.config.methods import BlendPart
from upwell.feedback.eventlog import EventLog
from upwell.feedback.taste import Weighting, acted_on
from upwell.schema.layout import RATE, RECORD
from upwell.settings import Settings

SCALES = {"movietweetings": (0.0, 10.0), "ciaodvd": (1.0, 5.0)}
TRAIN, VALIDATION, TEST = range(3)
K = 10


def grid(**choices):
    return [dict(zip(choices, each, strict=True)) for each in product(*choices.values())]


def knn_grid(user_based):
    measures = grid(name=["pearson_baseline", "msd"], user_based=[user_based], min_support=[2, 5])
    return grid(sim_options=measures, min_k=[5], bsl_options=[BASELINES[1]], verbose=[False])


BASELINES = grid(reg_u=[3, 6], reg_i=[1, 2, 4], n_epochs=[5])
DESCENTS = grid(n_factors=[2, 16], n_epochs=[10, 30], lr_all=[0.007, 0.02], reg_all=[0.02, 0.1])
DESCENTS = [each | {"init_std_dev": 0.02, "random_state": 0} for each in DESCENTS]
PEERS = {
    "bias": (surprise.BaselineOnly, grid(bsl_options=BASELINES, verbose=[False])),
    "biased-mf": (surprise.SVD, DESCENTS),
    "svdpp": (surprise.SVDpp, [each | {"cache_ratings": True} for each in DESCENTS[:8]]),
    "item-knn": (surprise.KNNBaseline, knn_grid(False)),
    "user-knn": (surprise.KNNBaseline, knn_grid(True)),
}
BPR_GRID = grid(
    factors=[16], iterations=[30, 150], learning_rate=[0.01, 0.05], regularization=[0.002, 0.05]
)


def timed(function, *arguments, repeats=1):
    """A call's result, and the least CPU seconds that it took."""
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        result = function(*arguments)
        seconds.append(time.process_time() - started)
    return result, min(seconds)


class Ratings:
    def __init__(self, folder, fewest=1):
        table, self.scale = pq.read_table(folder / "events.parquet"), SCALES[folder.name]
        users, items = (table[name].to_numpy() for name in ("user_id", "item_id"))
        users, (ids, items) = np.unique(users, return_inverse=True)[1], np.unique_inverse(items)
        records = np.zeros(len(users), RECORD)
        records["type"], records["item"] = RATE, items
        records["time"], records["value"] = (table[n].to_numpy() for n in ("timestamp", "value"))
        kept = np.sort(np.unique(users << 32 | items, return_index=True)[1])
        kept = kept[np.minimum(*(np.bincount(s)[s[kept]] for s in (users, items))) >= fewest]
        self.users, self.records = users[kept], records[kept]
        self.parts = np.random.default_rng(0).choice(3, len(kept), p=[0.8, 0.1, 0.1])

        places = {name: place for place, name in enumerate(ids)}
        documents = pq.read_table(folder / "items.parquet").to_pylist()
        catalogue = [(places[d["item_id"]], d) for d in documents if d["item_id"] in places]
        self.settings = Settings(rating_scale=self.scale)
        self.weighting = Weighting.of(self.settings, [], b"")
        train, everyone = self.parts == TRAIN, np.arange(users.max() + 1)
        log = EventLog.of(self.records[train], self.users[train], everyone, 0 * everyone)
        self.data = log.training_data(len(log), self.weighting, len(ids), lambda: catalogue)
        self.logs = dict(zip(log.hashes, np.split(log.records, log.starts[1:-1]), strict=True))
        rows = [(*row, None) for row in self.rows(TRAIN)]
        reader = surprise.Reader(rating_scale=self.scale)
        self.trainset = surprise.Dataset(reader).construct_trainset(rows)

    def rows(self, part):
        columns = (self.users, self.records["item"], self.records["value"])
        return list(zip(*(column[self.parts == part].tolist() for column in columns), strict=True))

    def questions(self, part):
        """Each user of this part, with their records in it."""
        rows = np.flatnonzero(self.parts == part)
        rows = rows[np.argsort(self.users[rows], kind="stable")]
        users, firsts = np.unique(self.users[rows], return_index=True)
        return zip(users, np.split(self.records[rows], firsts[1:]), strict=True)

    def person(self, user, when):
        return Person(self.logs.get(user, self.records[:0]), self.weighting, int(when))

    def rmse(self, model, part):
        errors = [
            model.predict(self.person(user, own["time"][0]), own["item"].copy()) - own["value"]
            for user, own in self.questions(part)
        ]
        return float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))

    def peer_rmse(self, peer, part):
        return float(surprise.accuracy.rmse(peer.test(self.rows(part)), verbose=False))

    def ndcg(self, recommend, part):
        """Of the held-out ratings above the middle of the scale, for users with an earlier like."""
        middle, gains, worth = np.mean(self.scale), [], 1 / np.log2(np.arange(K) + 2)
        for user, own in self.questions(part):
            liked = own["item"][own["value"] > middle]
            person = self.person(user, own["time"][0])
            if len(liked) and (person.log["value"] > middle).any():
                allowed = np.ones(self.data.item_count, np.bool_)
                allowed[person.log["item"]] = False
                hits = np.isin(recommend(user, person, allowed), liked)
                gains.append(worth[: len(hits)] @ hits / worth[: len(liked)].sum())
        return float(np.mean(gains))

    def our_ndcg(self, model, part):
        def recommend(user, person, allowed):
            items, weights, _ = acted_on(person.log, *self.weighting)
            taste = Taste(items[weights != 0], np.sign(weights[weights != 0]), person=person)
            query = model.encode(taste)
            return [] if query is None else model.propose(query, allowed, K)

        return self.ndcg(recommend, part)

    def fitted(self, name, repeats=1):
        module = model_module(name)
        arrays, seconds = timed(module.fit, self.data, self.settings, None, repeats=repeats)
        return module.Model(arrays), seconds


def chosen(trials, tolerance):
    """Of (loss, seconds, ...) trials, the fastest that is nearly the best."""
    least = min(trial[0] for trial in trials)
    return min((t for t in trials if t[0] <= least + tolerance * abs(least)), key=lambda t: t[1])


def against_surprise(ratings, name):
    kind, choices = PEERS[name]
    trials = []
    for options in choices:
        peer, seconds = timed(kind(**options).fit, ratings.trainset)
        trials.append((ratings.peer_rmse(peer, VALIDATION), seconds, options))
    _, first, options = chosen(trials, 0.001)
    peer, again = timed(lambda: kind(**options).fit(ratings.trainset))
    model, whole = ratings.fitted(name, repeats=3)
    half, theirs = model_module(name).LEARNER.ratings_half, min(first, again)
    ours = timed(half, ratings.data, Training(ratings.data, ratings.settings), repeats=3)[1]
    return {
        "RMSE": ratings.rmse(model, TEST),
        "Surprise RMSE": ratings.peer_rmse(peer, TEST),
        "seconds": ours,
        "Surprise seconds": theirs,
        "speed-up": theirs / ours,
        "speed-up, whole fit": theirs / whole,
    }


def against_implicit(ratings):
    liked = (ratings.parts == TRAIN) & (ratings.records["value"] > np.mean(ratings.scale))
    entries = (
        np.ones(liked.sum(), np.float32),
        (ratings.users[liked], ratings.records["item"][liked]),
    )
    likes = csr_matrix(entries, (ratings.users.max() + 1, ratings.data.item_count))

    def fit(options):
        peer = BayesianPersonalizedRanking(**options, num_threads=1, random_state=0)
        peer.fit(likes, show_progress=False)
        return peer

    def ndcg(peer, part):
        def recommend(user, person, allowed):
            scores = np.where(allowed, -peer.item_factors @ peer.user_factors[user], np.inf)
            top = scores.argpartition(K)[:K]
            return top[scores[top].argsort()]

        return ratings.ndcg(recommend, part)

    fits = [(*timed(fit, options), options) for options in BPR_GRID]
    trials = [(-ndcg(peer, VALIDATION), seconds, options) for peer, seconds, options in fits]
    peer, theirs = timed(fit, chosen(trials, 0.01)[2], repeats=2)
    model, ours = ratings.fitted("bpr", repeats=3)
    return {
        "NDCG@10": ratings.our_ndcg(model, TEST),
        "implicit NDCG@10": ndcg(peer, TEST),
        "seconds": ours,
        "implicit seconds": theirs,
        "speed-up": theirs / ours,
    }


def every_rmse(ratings):
    models = {n: ratings.fitted(n)[0] for n in ("knn-fusion", "rating-blend", *get_args(BlendPart))}
    return {name: ratings.rmse(model, TEST) for name, model in models.items()}


def measure(folder=FOLDER, logs=tuple(SCALES)) -> dict:
    figures = {}
    with threadpool_limits(1):
        for log in logs:
            whole, core = Ratings(Path(folder) / log), Ratings(Path(folder) / log, fewest=5)
            races = {n: against_surprise(core if "knn" in n else whole, n) for n in PEERS}
            figures[log] = {
                "side by side": races | {"bpr": against_implicit(whole)},
                "RMSE of every method": every_rmse(whole),
            }
    return figures
