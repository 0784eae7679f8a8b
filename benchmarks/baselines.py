"""Single recommenders to compare Upwell with. They share no code with its signals.

Each yields, question by question, a row of item scores for each history length that it is given.
All learn from likings, leave out what the user has acted on, and fall back on all-time popularity
for ties and for users with no history. Half-lives are shares of the whole log.
"""

import warnings
from itertools import pairwise, product

import numba
import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from implicit.nearest_neighbours import BM25Recommender, CosineRecommender
from implicit.utils import ParameterWarning
from scipy.linalg import inv
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

K = 10
WHOLE_HISTORY = 10**9
HISTORY_LENGTHS = (3, 10, WHOLE_HISTORY)
EASE_ITEMS = 3000  # the most liked: the cost is cubic


class Exam:
    """A log and its questions, with what was known at each of them."""

    def __init__(self, outcomes, log_length):
        self.log_length = log_length
        self.questions, self.refreshes = outcomes.questions, outcomes.refreshes
        self.users = outcomes.users
        ids, self.items = np.unique(outcomes.items, return_inverse=True)
        self.item_count = len(ids)
        self.answers = self.items[self.questions]
        self.likings = np.flatnonzero(outcomes.weights > 0)
        self.first_likings = self._firsts(self.likings)
        self.acted_on = self._histories(self._firsts(np.arange(len(self.items))))
        self.liked = self._histories(self.first_likings)

    def _firsts(self, events):
        pairs = self.users[events].astype(np.int64) * self.item_count + self.items[events]
        return np.sort(events[np.unique(pairs, return_index=True)[1]])

    def _histories(self, events):
        """For each question, the items of its user's earlier `events`, oldest first."""
        stride = len(self.items)
        keys = np.sort(self.users[events].astype(np.int64) * stride + events)
        items, starts = self.items[keys % stride], self.users[self.questions] * np.int64(stride)
        spans = zip(*keys.searchsorted([starts, starts + self.questions]), strict=True)
        return [items[start:end] for start, end in spans]

    def between_questions(self, events):
        """For each question, the `events` since the one before."""
        return np.split(events, events.searchsorted(self.questions))[:-1]

    def ranks(self, scores, variants):
        """(variants, questions), from an iterable of each question's (variants, items) scores."""
        ranks = np.empty((variants, len(self.questions)))
        counts = np.zeros(self.item_count, np.int32)
        steps = zip(self.between_questions(self.first_likings), scores, strict=True)
        for number, (events, rows) in enumerate(steps):
            np.add.at(counts, self.items[events], 1)
            ranks[:, number] = rank(rows, counts, self.acted_on[number], self.answers[number])
        return ranks

    def history_matrix(self, numbers, length):
        rows = [self.liked[number][-length:] for number in numbers]
        starts = np.cumsum([0, *map(len, rows)])
        entries = np.ones(starts[-1], np.float32), np.concatenate(rows), starts
        return csr_matrix(entries, (len(rows), self.item_count))

    def liking_matrix(self, before):
        events = self.first_likings[self.first_likings < before]
        users = np.unique(self.users[events], return_inverse=True)[1]
        entries = np.ones(len(events), np.float32), (users, self.items[events])
        return csr_matrix(entries, (users.max() + 1, self.item_count))


@numba.njit(cache=True)
def rank(rows, counts, acted_on, answer):
    ranks = np.full(len(rows), np.inf)
    if not counts[answer]:
        return ranks
    eligible = counts > 0
    eligible[acted_on] = False
    for variant, scores in enumerate(rows):
        ahead, bar = 0, (scores[answer], counts[answer], -answer)
        for item in range(len(scores)):
            if scores[item] >= bar[0] and eligible[item]:
                ahead += (scores[item], counts[item], -item) > bar
                if ahead == K:
                    break
        if ahead < K:
            ranks[variant] = ahead + 1
    return ranks


def popularity(exam):
    no_preference = np.zeros((1, exam.item_count), np.float32)
    for _ in exam.questions:
        yield no_preference


def trending(exam, half_life, repeats):
    rate = np.log(2) / (half_life * exam.log_length)
    steps = exam.between_questions(exam.likings if repeats else exam.first_likings)
    scores, then = np.zeros((1, exam.item_count)), 0
    for now, events in zip(exam.questions, steps, strict=True):
        scores *= np.exp(rate * (then - now))
        np.add.at(scores[0], exam.items[events], np.exp(rate * (events - now)))
        then = now
        yield scores


@numba.njit(cache=True)
def count_pairs(pairs, totals, recent, users, items, weights):
    for user, item, weight in zip(users, items, weights):  # noqa: B905 (Numba has no `strict`)
        window = recent[user]
        for other in window:
            if other >= 0:
                pairs[item, other] += weight
                pairs[other, item] += weight
        totals[item] += weight
        window[:-1] = window[1:]
        window[-1] = item


@numba.njit(cache=True, fastmath=True)
def sum_rows(pairs, scales, history, lengths):
    """Scores from the last `length` items of `history`, for ascending lengths."""
    scores = np.empty((len(lengths), len(pairs)), np.float32)
    total, used = np.zeros(len(pairs), np.float32), 0
    for variant, length in enumerate(lengths):
        for item in history[::-1][used:length]:
            row, scale = pairs[item], scales[item]
            for other in range(len(row)):
                total[other] += scale * row[other]
        scores[variant], used = total * scales, length
    return scores


def cooccurrence(exam, lengths, window, cosine, half_life=0.15):
    """Pairs within a user's last `window` likings. Later ones weigh more, in place of a decay."""
    pairs = np.zeros((exam.item_count, exam.item_count), np.float32)
    totals, ones = np.ones((2, exam.item_count), np.float32)
    recent = np.full((exam.users.max() + 1, window), -1, np.int32)
    for events, history in zip(exam.between_questions(exam.first_likings), exam.liked, strict=True):
        weights = np.exp2(events / (half_life * exam.log_length))
        count_pairs(pairs, totals, recent, exam.users[events], exam.items[events], weights)
        yield sum_rows(pairs, 1 / np.sqrt(totals) if cosine else ones, history, np.array(lengths))


def refitted(fit):
    """A batch model, fitted at each of the worker's runs and scored with live histories."""

    def scores(exam, lengths, **parameters):
        assert exam.refreshes[0] <= exam.questions[0]
        bounds = exam.questions.searchsorted([*exam.refreshes, len(exam.items)])
        for refresh, (first, last) in zip(exam.refreshes, pairwise(bounds), strict=True):
            if first < last:
                score = fit(exam.liking_matrix(refresh), **parameters)
                histories = (exam.history_matrix(range(first, last), each) for each in lengths)
                yield from np.stack(list(map(score, histories)), axis=1, dtype=np.float32)

    return scores


@refitted
def als(likings, factors, regularization, confidence):
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(
            factors, regularization, alpha=confidence, iterations=10, random_state=0
        )
        model.fit(likings, show_progress=False)

    def score(histories):
        with threadpool_limits(1, "blas"):
            users = model.recalculate_user(np.arange(histories.shape[0]), histories)
        return users @ model.item_factors.T

    return score


@refitted
def item_knn(likings, weighting, neighbours):
    model = {"cosine": CosineRecommender, "bm25": BM25Recommender}[weighting](K=neighbours)
    # `implicit` warns about the format of a matrix that it makes itself.
    with warnings.catch_warnings(action="ignore", category=ParameterWarning):
        model.fit(likings.astype(float), show_progress=False)
    return lambda histories: (histories @ model.similarity).toarray()


@refitted
def ease(likings, regularization):
    """Steck, 2019: B = I - P / diag(P), where P is the inverse of X'X + regularization * I."""
    kept = np.argsort(-likings.getnnz(axis=0), kind="stable")[:EASE_ITEMS]
    gram = (likings[:, kept].T @ likings[:, kept]).toarray()
    gram[np.diag_indices_from(gram)] += regularization
    inverse = inv(gram, overwrite_a=True, check_finite=False)
    weights = np.ascontiguousarray(inverse / -inverse.diagonal())
    np.fill_diagonal(weights, 0)

    def score(histories):
        scores = np.zeros(histories.shape, np.float32)
        scores[:, kept] = histories[:, kept] @ weights
        return scores

    return score


def grid(**choices):
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]


HALF_LIVES = (0.0001, 0.0002, 0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.15)
BASELINES = {
    "popularity": (popularity, grid()),
    "trending": (trending, grid(half_life=HALF_LIVES, repeats=(False, True))),
    "co-occurrence": (
        cooccurrence,
        grid(lengths=[HISTORY_LENGTHS], window=(5, 20), cosine=(False, True)),
    ),
    "implicit ALS": (
        als,
        grid(lengths=[HISTORY_LENGTHS], factors=[64], regularization=(20, 60, 200), confidence=[8]),
    ),
    "implicit item-kNN": (
        item_knn,
        grid(lengths=[HISTORY_LENGTHS], weighting=("cosine", "bm25"), neighbours=(20, 200)),
    ),
    "EASE": (ease, grid(lengths=[HISTORY_LENGTHS], regularization=(30, 200, 1000))),
}


def gains(exam, baseline, parameters):
    """NDCG@K, as (history lengths, questions)."""
    variants = len(parameters.get("lengths", [None]))
    return 1 / np.log2(exam.ranks(baseline(exam, **parameters), variants) + 1)


def tune(exam, baseline, choices):
    """The parameters, with one history length, that do best on `exam`."""
    trials = []
    for parameters in choices:
        means = gains(exam, baseline, parameters).mean(axis=1)
        if "lengths" in parameters:
            parameters = parameters | {"lengths": (parameters["lengths"][means.argmax()],)}
        trials.append((means.max(), parameters))
    return max(trials, key=lambda trial: trial[0])[1]


def tuned_gains(tuning, exam):
    """Each baseline's NDCG@K on each question of `exam`, with what did best on `tuning`."""
    return {
        name: gains(exam, baseline, tune(tuning, baseline, choices))[0]
        for name, (baseline, choices) in BASELINES.items()
    }
