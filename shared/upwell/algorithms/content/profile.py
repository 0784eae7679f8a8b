"""A model of one user's likes over item features, fitted to their history at each request.

    naive-bayes  a term weighs log P(term | liked) - log P(term | disliked), both smoothed towards
                 its share of the catalogue
    regression   ridge regression of liking on the TF-IDF vector
    svm          the same with hinge loss, by dual coordinate descent (Hsieh et al., 2008)

Few users say what they dislike, so the linear models also learn from a sample of the catalogue, as
weak dislikes. They are solved in the dual, which gives each example a weight: that is a taste for
`content`, whose arrays these are, with `kind`.
"""

from dataclasses import replace

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.content import content
from upwell.algorithms.content.sparse import Profile, frequencies_of
from upwell.base.arrays import Array, Arrays, Items, Scores, first_equal, kernel
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

_SAMPLE, _SAMPLE_WEIGHT = 32, 0.2
_SMOOTHING = 2.0  # in items
_PASSES = 15


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    arrays = content.fit(replace(data, tags=tuple), settings, None)
    return arrays and arrays | {"kind": np.frombuffer(settings.methods.profile.kind.encode(), "u1")}


class Model(content.Model):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self._kind = arrays["kind"].tobytes().decode()
        self._described = arrays["levels"][:, 0] > 0
        items = np.flatnonzero(self._described).astype(np.int32)
        self._sample = np.random.default_rng(0).permutation(items)[:_SAMPLE]

    def encode(self, taste: Taste) -> Profile | None:
        known = np.flatnonzero(taste.items < len(self._described))
        known = known[self._described[taste.items[known]]]
        items, weights = taste.items[known], taste.weights[known]
        if not (weights > 0).any():
            return None
        if self._kind == "naive-bayes":
            return self._log_odds(items, weights > 0)
        others = self._sample[~np.isin(self._sample, items)]
        items = np.concatenate([items, others])
        weights = np.concatenate([weights, np.full(len(others), -_SAMPLE_WEIGHT, np.float32)])
        terms, levels = (part[items] for part in self._fitted)
        return super().encode(Taste(items, dual(terms, levels, weights, self._kind == "svm")))

    def _log_odds(self, items: Items, liked: Array) -> Profile | None:
        if (profile := super().encode(Taste(items, np.ones(len(items), np.float32)))) is None:
            return None
        arrays, terms = self._arrays, profile.terms[profile.filled]
        frequencies = frequencies_of(terms, arrays["hashes"], arrays["frequencies"], 1)
        prior = _SMOOTHING * frequencies / arrays["documents"][0]

        def chances(own: Items) -> Array:
            held = np.sort(arrays["terms"][own], axis=None)
            counts = held.searchsorted(terms, "right") - held.searchsorted(terms)
            return np.asarray((counts + prior) / (len(own) + _SMOOTHING))

        profile.weights[profile.filled] = np.log(chances(items[liked]) / chances(items[~liked]))
        return profile


@kernel
def dual(terms: Array, levels: Array, signed: Scores, hinge: bool) -> Scores:
    """The a for which w = sum of a x minimises |w|^2 / 2 + sum of |signed| loss(sign, w . x)."""
    columns = first_equal(terms.ravel()).reshape(terms.shape)
    values = levels.astype(np.float32)
    for row in values:
        row /= np.sqrt((row * row).sum())
    model, shares = np.zeros(terms.size, np.float32), np.zeros(len(signed), np.float32)
    for _ in range(_PASSES):
        for at in range(len(signed)):
            error = np.sign(signed[at])
            for slot in range(terms.shape[1]):
                error -= model[columns[at, slot]] * values[at, slot]
            share, cost = shares[at] + error, abs(signed[at])
            if hinge:
                share = min(max(share, min(signed[at], 0)), max(signed[at], 0))
            else:
                share *= cost / (1 + cost)
            for slot in range(terms.shape[1]):
                model[columns[at, slot]] += (share - shares[at]) * values[at, slot]
            shares[at] = share
    return shares
