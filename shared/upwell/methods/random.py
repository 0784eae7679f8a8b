"""Every item has the same chance. The order differs by user, and changes with every event.

The order begins with a few hundred drawn items, so that a list seldom has to read the catalogue.
The other items follow, by a hash.
"""

from typing import NamedTuple

import numpy as np

from upwell.arrays import Items, Mask, Scores, best, distinct
from upwell.learning.live.records import scrambled
from upwell.mirror.scene import Scene
from upwell.signals.base import Taste
from upwell.signals.tally import Tallied, Tally, tally_of

_DRAWS = 512


class Order(NamedTuple):
    seed: np.uint64
    leads: Tally  # of the drawn items, first to last, over those that were not drawn


class Random:
    def __init__(self, scene: Scene) -> None:
        self._scene, self._leads = scene, Tallied()

    def encode(self, taste: Taste) -> Order | None:
        seed = np.uint64(hash((taste.user, self._scene.popularity.now)) % 2**63)
        item_count = max(1, self._scene.catalogue.count)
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
