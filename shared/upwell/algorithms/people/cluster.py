"""Clusters of users by k-means. A taste gets the favourites of the cluster that it is closest to.

items    int32   (favourites,)           ascending
centres  float32 (clusters, favourites)  unit vectors
"""

import warnings

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.parts.model_arrays import places_in
from upwell.algorithms.parts.tally import Tallied, Tally, tally_of
from upwell.algorithms.parts.vectors import unit
from upwell.algorithms.people.favourites import like_matrix, most_liked
from upwell.base.arrays import Arrays
from upwell.feedback.training_data import TrainingData
from upwell.settings import Settings

_SAMPLE = 20_000  # users
_USERS_PER_CLUSTER = 10


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from sklearn.cluster import KMeans  # type: ignore[import-untyped]
    from sklearn.exceptions import ConvergenceWarning  # type: ignore[import-untyped]
    from sklearn.preprocessing import normalize  # type: ignore[import-untyped]

    items, likes = most_liked(like_matrix(data))
    users = np.random.default_rng(0).permutation(np.flatnonzero(np.diff(likes.indptr) > 1))
    if len(users) < 2:
        return None
    count = min(settings.methods.cluster.count, max(2, len(users) // _USERS_PER_CLUSTER))
    sample = normalize(likes[users[:_SAMPLE]])
    sample.indices, sample.indptr = sample.indices.astype(np.int32), sample.indptr.astype(np.int32)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # users all alike
        centres = KMeans(count, max_iter=30, random_state=0).fit(sample).cluster_centers_
    return {"items": items, "centres": unit(centres).astype(np.float32)}


class Model(Tallied):
    def __init__(self, arrays: Arrays) -> None:
        self._items, self._centres = arrays["items"], arrays["centres"]

    def encode(self, taste: Taste) -> Tally | None:
        places, known = places_in(self._items, taste.items)
        closeness = self._centres[:, places] @ (taste.weights * known)
        if closeness.max() <= 0:
            return None
        return tally_of(self._items, self._centres[closeness.argmax()])
