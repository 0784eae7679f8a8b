"""What users with similar attributes like. Each votes with their cosine to the user.

That sum is linear in the user's traits, so it is kept by trait, and no other user is looked up.

    hashes  uint32  (traits,)
    items   int32   (favourites,)
    votes   float32 (traits, favourites)
"""

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.parts.tally import Tallied, Tally, tally_of
from upwell.algorithms.people.user_traits import population_of, traits_of
from upwell.base.arrays import Arrays
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from sklearn.preprocessing import normalize  # type: ignore[import-untyped]

    if (population := population_of(data)) is None:
        return None
    traits, items, likes = population
    users = normalize(traits.counts.multiply(traits.rarities))
    votes = (users.T @ likes).toarray() * traits.rarities[:, None]
    return {"hashes": traits.hashes, "items": items, "votes": votes.astype(np.float32, order="C")}


class Model(Tallied):
    def __init__(self, arrays: Arrays) -> None:
        self._arrays = arrays

    def encode(self, taste: Taste) -> Tally | None:
        traits, amounts = traits_of(taste, self._arrays["hashes"])
        return tally_of(self._arrays["items"], amounts @ self._arrays["votes"][traits])
