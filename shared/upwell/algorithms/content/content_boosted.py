"""Content-boosted collaborative filtering, a meta-level hybrid: `content` feeds `als`.

A like of an item that few have liked lends weight to the items that read most like it. ALS is
fitted to the filled-in matrix, and a taste is filled in the same way. Users who share no item thus
become neighbours. After Melville, Mooney and Nagarajan,
"Content-Boosted Collaborative Filtering" (2002).

The arrays are those of `als`, and

    alike    int32   (items, NEIGHBOURS)
    cosines  float32 (items, NEIGHBOURS)  0 where there is no neighbour
"""

from dataclasses import replace

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.content import content
from upwell.algorithms.factor import als
from upwell.algorithms.parts.tally import tally_of
from upwell.algorithms.people.favourites import like_matrix
from upwell.base.arrays import Array, Arrays, best
from upwell.feedback.training_data import Interactions, TrainingData
from upwell.settings import Settings

_NEIGHBOURS, _LATEST = 5, 10
_CHOICE, _WELL_LIKED, _FAVOUR = 20, 300, 0.05
_ENOUGH = 5  # likes with which an item speaks for itself
_LENT = 0.3  # of a like's weight, to an item that reads the same


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    from scipy.sparse import csr_array

    if (text := content.fit(data, settings, None)) is None:
        return None
    neighbours = _neighbours(content.Model(text), like_matrix(data).sum(axis=0))
    starts, items, weights = data.interactions
    shape = (len(starts) - 1, data.item_count)
    recency = np.arange(len(items)) - np.repeat(starts[:-1], np.diff(starts))
    lenders = csr_array((np.maximum(weights, 0) * (recency < _LATEST), items, starts), shape)
    rows = np.arange(data.item_count + 1) * _NEIGHBOURS
    links = (neighbours["cosines"].ravel(), neighbours["alike"].ravel(), rows)
    lent = _LENT * (lenders @ csr_array(links, (data.item_count,) * 2))
    own = csr_array((weights, items, starts), shape, copy=True)
    filled = (own + lent - lent.multiply(own.astype(bool))).tocsr()
    matrix = Interactions(
        filled.indptr.astype(np.int64),
        filled.indices.astype(np.int32),
        filled.data.astype(np.float32),
    )
    arrays = als.fit(replace(data, interactions=matrix, ages=None), settings, previous)
    return arrays and arrays | neighbours


def _neighbours(model: content.Model, likes: Array) -> Arrays:
    """Of items that read equally alike, the more liked win: others' tastes pass through them."""
    item_count, favour = len(likes), 1 + _FAVOUR * np.log1p(likes)
    well_liked = np.zeros(item_count, np.bool_)
    well_liked[np.argsort(-likes, kind="stable")[:_WELL_LIKED]] = True
    alike = np.zeros((item_count, _NEIGHBOURS), np.int32)
    cosines, allowed = np.zeros(alike.shape, np.float32), np.ones(item_count, np.bool_)
    for item in np.flatnonzero(likes < _ENOUGH).tolist():
        if query := model.encode(Taste(np.array([item], np.int32), np.ones(1, np.float32))):
            found = np.union1d(*(model.propose(query, m, _CHOICE) for m in (allowed, well_liked)))
            found = found[found != item]
            found = best(found, model.score(query, found) * favour[found], _NEIGHBOURS)
            alike[item, : len(found)] = found
            cosines[item, : len(found)] = model.score(query, found)
    return {"alike": alike, "cosines": cosines}


class Model(als.Model):
    def __init__(self, arrays: Arrays) -> None:
        super().__init__(arrays)
        self._alike, self._cosines = arrays["alike"], arrays["cosines"]

    def encode(self, taste: Taste) -> als.Query | None:
        latest = np.flatnonzero(((taste.weights > 0) & (taste.items < len(self._alike)))[:_LATEST])
        alike = self._alike[taste.items[latest]]
        lent = _LENT * taste.weights[latest, None] * self._cosines[taste.items[latest]]
        new = (lent > 0) & ~np.isin(alike, taste.items)
        filled = tally_of(np.append(taste.items, alike[new]), np.append(taste.weights, lent[new]))
        return filled and super().encode(Taste(filled.items, filled.sums[:, 0]))
