"""How much likelier an account's items are to have been drawn by a script than chosen by a person.

People choose what is popular, what is current, and what others chose beside their last items. Each
act is classed by how many other accounts back it in those three ways. So are decoys, in which the
item is swapped for a drawn one. The ratio of the two histograms is an act's likelihood ratio, so
the log itself says what is normal: nothing here is fitted to a kind of site.
"""

from typing import NamedTuple

import numpy as np

from upwell.arrays import Array, first_equal

_DECOYS = 100_000
_PERIODS = 32  # "current" means in the same one of this many equal parts of the log
_LEVELS = (12, 8, 5)  # popularity, currency and pairing are counted in this many doublings
_NEIGHBOURS = (1, 2)
_SMOOTHING = 5.0
_ROUNDS = 3
_PRIOR_ODDS = 0.05
# A script draws this share of its items; the rest, like a bandwagon's hits, look like anyone's.
_DRAWN_EVENLY, _DRAWN_BY_POPULARITY = (0.95, 0.5), 0.95
_MAX_LOG_RATIO = 20


class Acts(NamedTuple):
    """Each user's first act on each item. A user's are together, in time order."""

    users: Array
    items: Array  # int64
    events: Array  # their numbers in the log
    liked: Array


def blindness(acts: Acts) -> Array:
    """By act: the likelihood ratio, script to person, of its user's other acts."""
    users, random = acts.users, np.random.default_rng(0)
    places = random.integers(len(users), size=min(_DECOYS, 8 * len(users)))
    evenly = random.choice(np.flatnonzero(np.bincount(acts.items)), len(places))
    by_popularity = random.choice(acts.items, len(places))
    classes = _classes(acts, np.tile(places, 2), np.concatenate([evenly, by_popularity]))
    real, *decoys = np.split(classes, [len(users), len(users) + len(places)])
    even, popular = map(_shares, decoys)

    # A large attack would pass for normal, so each round learns "normal" from the less suspect.
    trust = np.ones(users[-1] + 1)
    for _ in range(_ROUNDS):
        normal = _shares(real, trust[users])
        scripts = [(even, drawn) for drawn in _DRAWN_EVENLY] + [(popular, _DRAWN_BY_POPULARITY)]
        tables = [np.log(1 - drawn + drawn * shares / normal) for shares, drawn in scripts]
        totals = [np.bincount(users, table[real]) for table in tables]
        trust = 1 / (1 + _PRIOR_ODDS * _mean_ratio(totals))
    return _mean_ratio(
        [total[users] - table[real] for total, table in zip(totals, tables, strict=True)]
    )


def _mean_ratio(logs: list[Array]) -> Array:
    ratios = (np.exp(each.clip(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)) for each in logs)
    return np.asarray(sum(ratios) / len(logs))


def _shares(classes: Array, weights: Array | None = None) -> Array:
    counts = np.bincount(classes, weights, np.prod(_LEVELS)) + 0.0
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

    backers = _others(items, is_real), _others(items * _PERIODS + periods, is_real), pairings.sum(0)
    doublings = [np.frexp(each.astype(np.float32))[1] for each in backers]
    return np.asarray(np.ravel_multi_index(doublings, _LEVELS, mode="clip"))


def _others(keys: Array, is_real: Array) -> Array:
    """For each key, how many real ones equal it, itself aside."""
    return np.asarray(np.bincount(keys[is_real], minlength=keys.max(initial=0) + 1)[keys] - is_real)
