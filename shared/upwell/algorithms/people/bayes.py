"""Item-centred naive Bayes: the chance that a user with these attributes likes each item.

    odds(like | traits) = odds(like) * product of P(trait | like) / P(trait | no like)

Each P(trait | ...) is smoothed towards the trait's share of all users.

    hashes    uint32  (traits,)
    items     int32   (favourites,)
    priors    float32 (favourites,)          log odds
    evidence  float32 (traits, favourites)   log ratios
"""

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.parts.tally import Tallied, Tally, tally_of
from upwell.algorithms.people.user_traits import population_of, traits_of
from upwell.base.arrays import Arrays
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

_SMOOTHING = 20.0  # in users


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    if (population := population_of(data)) is None:
        return None
    traits, items, likes = population
    users = traits.counts.minimum(1)
    fans, holders = likes.sum(axis=0), users.sum(axis=0)[:, None]
    others, both = len(traits.rows) - fans, (users.T @ likes).toarray()
    prior = _SMOOTHING * holders / len(traits.rows) + 1e-6
    among_fans = (both + prior) / (fans + _SMOOTHING)
    among_others = (np.maximum(holders - both, 0) + prior) / (others + _SMOOTHING)
    return {
        "hashes": traits.hashes,
        "items": items,
        "priors": np.log((fans + 1) / (others + 1), dtype=np.float32),
        "evidence": np.log(among_fans / among_others, dtype=np.float32, order="C"),
    }


class Model(Tallied):
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def encode(self, taste: Taste) -> Tally | None:
        arrays = self._arrays
        traits, amounts = traits_of(taste, arrays["hashes"])
        if not len(traits):
            return None
        log_odds = arrays["priors"] + np.minimum(amounts, 1) @ arrays["evidence"][traits]
        return tally_of(arrays["items"], np.exp(-np.logaddexp(0, -log_odds)))
