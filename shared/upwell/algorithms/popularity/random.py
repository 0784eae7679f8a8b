"""Every item has the same chance. The order differs by user, and changes with every event.

The order begins with a few hundred drawn items, so that a list seldom has to read the catalogue.
The other items follow, by a hash.
"""

from typing import NamedTuple

import numpy as np

from upwell.algorithms.base import LiveState, Taste
from upwell.algorithms.parts.tally import Tallied, Tally, tally_of
from upwell.base.arrays import Items, Mask, Scores, best, distinct, scrambled

_DRAWS = 512


class Order(NamedTuple):
    seed: np.uint64
    leads: Tally  # of the drawn items, first to last, over those that were not drawn


class Random:
    def __init__(self, state: LiveState) -> None:
        self._state, self._leads = state, Tallied()

    def encode(self, taste: Taste) -> Order | None:
        seed = np.uint64(hash((taste.user, self._state.popularity.now)) % 2**63)
        item_count = max(1, self._state.catalogue.count)
        drawn = distinct(
            np.random.default_rng(seed).integers(item_count, size=_DRAWS, dtype=np.int32)
        )
        leads = tally_of(drawn, np.arange(len(drawn), 0, -1))
        return leads and Order(seed, leads)

    def propose(self, query: Order, allowed: Mask, count: int) -> Items:
        if len(items := self._leads.propose(query.leads, allowed, count)) == count:
            return items
        items = np.flatnonzero(allowed).astype(np.int32)
        return best(items, self.score(query, items), count)

    def score(self, query: Order, items: Items) -> Scores:
        hashes = scrambled(items.astype(np.uint64) + query.seed) >> np.uint64(40)
        return self._leads.score(query.leads, items) + ((hashes + 1) / 2**24).astype(np.float32)


signal = Random
