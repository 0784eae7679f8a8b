"""The items that are new enough to be tried out."""

from collections import Counter

import numpy as np

from upwell.base.arrays import Items
from upwell.state.catalogue import Catalogue

NEW_FOR_MS = 7 * 86_400_000
MAX_NEW_ITEMS = 300
_LISTED_FOR_MS = 60_000


class Newcomers:
    """The items declared lately, once traffic had begun, and how often each was tried."""

    def __init__(self) -> None:
        self.traffic_began = 0  # wall time; 0 if it has not
        self.tries: dict[int, int] = {}  # by every process
        self.unsaved = Counter[int]()
        self._items = np.empty(0, np.int32)
        self._listed: tuple[int, ...] = ()

    def items(self, catalogue: Catalogue, now: int) -> Items:
        if (
            state := (catalogue.declarations, self.traffic_began, now // _LISTED_FOR_MS)
        ) != self._listed:
            since = max(now - NEW_FOR_MS, self.traffic_began or now)
            items = np.flatnonzero(catalogue.declared_at > since)
            born = catalogue.born(items)
            fresh = np.flatnonzero((since < born) & (born <= now + _LISTED_FOR_MS))
            newest = fresh[np.argsort(-born[fresh], kind="stable")[:MAX_NEW_ITEMS]]
            self._items, self._listed = items[newest].astype(np.int32), state
        return self._items
