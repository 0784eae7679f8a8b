"""What the people a user follows like. Each votes for their latest likes, the latest most.

Whom a user follows is read at each request; what those people like, at each refresh.

    users   int64 (users,)      short hashes, ascending
    starts  int64 (users + 1,)
    items   int32 (likes,)      each user's latest first
"""

import numpy as np

from upwell.algorithms.base import Taste
from upwell.algorithms.parts.model_arrays import places_in
from upwell.algorithms.parts.tally import Tallied, Tally, tally_of
from upwell.base.arrays import Arrays, starts_of
from upwell.feedback.training_data import TrainingData
from upwell.schema.documents import current
from upwell.schema.owners import Owner, short_hashes
from upwell.settings import Settings

_LIKES, _FOLLOWED = 50, 500
_VOTES = np.exp2(-np.arange(_LIKES) / _LIKES)


def fit(data: TrainingData, settings: Settings, previous: Arrays | None) -> Arrays | None:
    starts, items, weights = data.interactions
    users = np.array([user for user, _ in data.people()], np.int64)
    if not len(users) or not (weights > 0).any():
        return None
    order = np.argsort(users, kind="stable")
    spans = (slice(starts[row], starts[row + 1]) for row in order.tolist())
    likes = [items[span][weights[span] > 0][:_LIKES] for span in spans]
    return {
        "users": users[order],
        "starts": starts_of(map(len, likes)),
        "items": np.concatenate(likes),
    }


class Model(Tallied):
    def __init__(self, arrays: Arrays) -> None:
        self._users, self._starts, self._items = (arrays[n] for n in ("users", "starts", "items"))

    def encode(self, taste: Taste) -> Tally | None:
        follows = current(taste.person.profile).get("follows", []) if taste.person else []
        accounts = map(Owner, follows[-_FOLLOWED:])
        rows, known = places_in(self._users, np.unique(short_hashes(accounts)))
        places = self._starts[rows[known], None] + np.arange(_LIKES)
        is_like = places < self._starts[rows[known] + 1, None]
        return tally_of(self._items[places[is_like]], (_VOTES * is_like)[is_like])
