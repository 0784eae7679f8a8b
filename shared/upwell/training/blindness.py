"""How much likelier an account's items are to have been drawn by a script than chosen by a person.

People choose what is popular, what is current, and what others chose beside their last items. Each
act is classed by how many other accounts back it in those three ways. So are decoys, in which the
item is swapped for a drawn one. The ratio of the two histograms is an act's likelihood ratio, so
the log itself says what is normal: nothing here is fitted to a kind of site.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from upwell.base.arrays import Array, first_equal

_DECOYS = 100_000
_PERIODS = 32  # "current" means in the same one of this many equal parts of the log
_HITS = 20  # the most popular items, which a script can copy from any chart
_LEVELS = (2, 12, 8, 5)  # a hit or not; then the doublings of popularity, currency and pairing
_CURRENCY_AXIS = 2
_NEIGHBOURS = (1, 2)
_SMOOTHING = 5.0
_ROUNDS = 3
_PRIOR_ODDS = 0.05
_DRAWN = 0.95  # of a script's items; the rest may look like anyone's
# A few people, such as wholesalers and critics, range so widely that half their items look drawn.
_ECLECTIC_SHARE, _ECLECTIC_DRAWN = 0.05, 0.5
_MAX_LOG_RATIO = 20


class Acts(NamedTuple):
    """Each user's first act on each item. A user's are together, in time order."""

    users: Array
    items: Array  # int64
    events: Array  # their numbers in the log
    opinions: Array  # -1, 0 or 1


def blindness(acts: Acts) -> Array:
    """By act: the likelihood ratio, script to person, of its user's other acts."""
    users, random = acts.users, np.random.default_rng(0)
    places = random.integers(len(users), size=min(_DECOYS, 8 * len(users)))
    evenly = random.choice(np.flatnonzero(np.bincount(acts.items)), len(places))
    by_popularity = random.choice(acts.items, len(places))
    classes = _classes(acts, np.tile(places, 2), np.concatenate([evenly, by_popularity]))
    real, *decoys = np.split(classes, [len(users), len(users) + len(places)])
    even, popular = map(_shares, decoys)

    starts = np.append(0, np.bincount(users).cumsum())
    histories = csr_array((np.ones(len(real)), real, starts), (len(starts) - 1, even.size))

    # A large attack would pass for normal, so each round learns "normal" from the less suspect.
    trust = np.ones(len(starts) - 1)
    for _ in range(_ROUNDS):
        ratios = _scripts(even, popular, _shares(real, trust[users]))
        scripted = np.log(1 - _DRAWN + _DRAWN * ratios)
        eclectic = logsumexp(histories @ np.log1p(_ECLECTIC_DRAWN * (ratios - 1)), axis=1)
        as_person = np.logaddexp(0, eclectic + np.log(_ECLECTIC_SHARE / ratios.shape[1]))
        totals = histories @ scripted - as_person[:, None]
        trust = 1 / (1 + _PRIOR_ODDS * _mean_ratio(totals))
    return _mean_ratio(totals.take(users, axis=0) - scripted.take(real, axis=0))


def _scripts(even: Array, popular: Array, normal: Array) -> Array:
    """Likelihood ratios, with a row for each class and a column for each way to draw fillers."""
    bandwagon = np.ones(_LEVELS)
    bandwagon[0] = even[0] / even[0].sum() / (normal[0] / normal[0].sum())
    # A burst can fill whole periods, and then its own fillers are current.
    timeless = popular.sum(_CURRENCY_AXIS, keepdims=True) / normal.sum(
        _CURRENCY_AXIS, keepdims=True
    )
    ratios = np.broadcast_arrays(even / normal, bandwagon, popular / normal, timeless)
    return np.column_stack([ratio.ravel() for ratio in ratios])


def _mean_ratio(logs: Array) -> Array:
    return np.asarray(np.exp(logs.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)).mean(axis=1))


def _shares(classes: Array, weights: Array | None = None) -> Array:
    counts = np.bincount(classes, weights, int(np.prod(_LEVELS))).reshape(_LEVELS)
    return np.asarray(counts / counts.sum() + _SMOOTHING / _DECOYS)


def _classes(acts: Acts, places: Array, decoys: Array) -> Array:
    """The class of each act, then of each decoy, put in the place of an act."""
    count = len(acts.items)
    at, items = np.append(np.arange(count), places), np.append(acts.items, decoys)
    is_real = np.arange(len(at)) < count
    periods = acts.events[at] * _PERIODS // (acts.events.max() + 1)

    before = np.maximum(at - np.array(_NEIGHBOURS)[:, None], 0)
    is_paired = (acts.users[before] == acts.users[at]) & (before < at)
    own, beside = np.broadcast_to(items, before.shape)[is_paired], acts.items[before[is_paired]]
    pairs = first_equal(np.minimum(own, beside) << 32 | np.maximum(own, beside))
    pairings = np.zeros(before.shape, np.int64)
    pairings[is_paired] = _others(pairs, (is_paired & is_real)[is_paired])

    in_period = first_equal(items * _PERIODS + periods)
    backers = _others(items, is_real), _others(in_period, is_real), pairings.sum(0)
    doublings = [np.frexp(each.astype(np.float32))[1] for each in backers]
    is_hit = np.isin(
        items, np.argsort(-np.bincount(acts.items), kind="stable")[:_HITS], kind="table"
    )
    return np.asarray(np.ravel_multi_index([is_hit, *doublings], _LEVELS, mode="clip"))


def _others(keys: Array, is_real: Array) -> Array:
    """For each key, how many real ones equal it, itself aside."""
    return np.asarray(np.bincount(keys[is_real], minlength=keys.max(initial=0) + 1)[keys] - is_real)
