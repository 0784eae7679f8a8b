"""The most activity within a span of wall-clock time, of one type or of all."""

import numpy as np

from upwell.algorithms.base import LiveState, Taste
from upwell.base.arrays import Array, Items, Mask, Scores, best, kernel
from upwell.errors import InvalidInputError
from upwell.schema.layout import BUILT_IN_TYPES
from upwell.schema.queries import TrendingOptions
from upwell.state.windows import MAX_WINDOW_SECONDS, Windows


class Window:
    def __init__(self, totals: Array) -> None:
        self._totals = totals

    @classmethod
    def of(
        cls,
        state: LiveState,
        windows: Windows,
        configured_types: list[str],
        now: int,
        asked: TrendingOptions,
    ) -> "Window":
        if asked.window and asked.window > MAX_WINDOW_SECONDS:
            raise InvalidInputError("window", "may be 31 days at most; leave it out for all time")
        code, settings = None, state.settings
        if asked.type:
            name = settings.event_aliases.get(asked.type.lower(), asked.type.lower())
            if settings.event_weights.get(name, 0) <= 0:
                liking = sorted(
                    name for name, weight in settings.event_weights.items() if weight > 0
                )
                raise InvalidInputError("type", f"must be one of {', '.join(liking)}")
            code = [*BUILT_IN_TYPES, *configured_types, name].index(name)
        since = now - int(asked.window * 1000) if asked.window else 0
        totals, products = (
            windows.totals(since, code),
            state.catalogue.variants.products,
        )
        if len(products):
            totals = np.bincount(products[: len(totals)], totals[: len(products)])
        return cls(totals)

    def encode(self, taste: Taste) -> Array:
        return self._totals

    def propose(self, query: Array, allowed: Mask, count: int) -> Items:
        return _propose(query, allowed, count)

    def score(self, query: Array, items: Items) -> Scores:
        scores, counted = np.zeros(len(items), np.float32), items < len(query)
        scores[counted] = query[items[counted]]
        return scores


@kernel
def _propose(totals: Array, allowed: Mask, count: int) -> Items:
    items, scores, held = (
        np.empty(len(totals) + 1, np.int32),
        np.empty(len(totals) + 1, np.float32),
        0,
    )
    for item in range(min(len(totals), len(allowed))):
        items[held], scores[held] = item, totals[item]
        held += allowed[item] & (totals[item] > 1e-3)
    return best(items[:held], scores[:held], count)
