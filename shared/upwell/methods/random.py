"""Every item has the same chance. The order differs by user, and changes with every event."""

import numpy as np

from upwell.arrays import Items, Scores
from upwell.learning.records import scrambled
from upwell.methods.scanned import Scanned
from upwell.mirror.scene import Scene
from upwell.signals.base import Taste


class Random(Scanned):
    def __init__(self, scene: Scene) -> None:
        self._scene = scene

    def encode(self, taste: Taste) -> int:
        return hash((taste.user, self._scene.popularity.now)) % 2**63

    def score(self, query: int, items: Items) -> Scores:
        draws = scrambled(items.astype(np.uint64) + np.uint64(query)) >> np.uint64(40)
        return ((draws + 1) / 2**24).astype(np.float32)


signal = Random
