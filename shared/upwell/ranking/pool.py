"""Runs the strategy over the items that a request allows, with its boosts and fades."""

from contextlib import suppress

import numpy as np

from upwell.base.arrays import Array, Items, Mask, Scores, distinct
from upwell.ranking import strategies
from upwell.ranking.asking import Ask, known
from upwell.ranking.stages import Ranked, Turn, leaving_out
from upwell.ranking.subject import NO_ITEMS, RECENT
from upwell.schema.layout import IMPRESSION
from upwell.state.matching import Matcher, all_of

_LARGE_CATALOGUE = 20_000  # from here, testing every item costs more than ranking does
_MILD = 0.4  # the share of candidates that a condition must pass for them to be enough
_IGNORED_FREELY, _FADE, _FADE_HALF_LIFE_MS = 2, 0.6, 7 * 86_400_000


class Pool:
    def __init__(self, ask: Ask, strategy: str) -> None:
        self._ask, self._strategy = ask, strategy
        self._catalogue = ask.scene.catalogue
        self._left_out = list(ask.left_out.values())
        query = ask.query
        self._candidates = None if query.candidates is None else known(ask.ids, query.candidates)
        self.boosts = ask.filters.boosts
        self.fades = _fades(ask) if IMPRESSION in ask.log["type"] else {}
        self.turn = Turn(ask.scene, ask.subject, np.zeros(0, np.bool_), 0)
        self.turn.ledger = {} if query.explain else None

    def best(self, count: int, condition: Matcher | None, taken: list[int]) -> Ranked:
        """The best products that also meet `condition`. Short only if there are no more."""
        also = (
            [self._ask.subject.tastes[RECENT].items] if self._ask.query.leave_out != "acted" else []
        )
        # What a boost favours must be among the candidates, even if no signal proposes it unasked.
        for favoured, factor in self.boosts:
            if factor > 1:
                also.append(self._ranked(count, all_of(condition, favoured), taken, []).items)
        return self._ranked(count, condition, taken, also)

    def eligible(self, items: Items, condition: Matcher | None = None) -> Mask:
        """Which of these items the request allows."""
        passes = self._catalogue.passes(
            self._ask.now, all_of(self._ask.restriction, condition), items
        )
        if self._candidates is not None:
            passes &= np.isin(items, self._candidates)
        products = self._catalogue.variants.products_of(items)
        return passes & ~np.isin(products, np.concatenate([NO_ITEMS, *self._left_out]))

    def meets(self, condition: Matcher, products: Items) -> Mask:
        if len(self._catalogue.variants.products):
            return self._catalogue.selection(self._ask.now, condition).products[products]
        return condition.meets(products)

    def _ranked(
        self, count: int, condition: Matcher | None, taken: list[int], also: list[Items]
    ) -> Ranked:
        catalogue, now, turn = self._catalogue, self._ask.now, self.turn
        condition = all_of(self._ask.restriction, condition)
        left_out = [*self._left_out, np.array(taken, np.int32)] if taken else self._left_out
        turn.count, turn.also, turn.keep = count, also, None
        turn.adjust = self._adjusted if self.boosts or self.fades else None
        if self._candidates is not None:
            passing = self._candidates[catalogue.passes(now, condition, self._candidates)]
            turn.only = distinct(catalogue.variants.products_of(passing))
            allowed = np.zeros(catalogue.count, np.bool_)
            allowed[turn.only] = True
            return self._run(allowed, left_out)
        is_costly = catalogue.count > _LARGE_CATALOGUE and not len(catalogue.variants.products)
        if condition and is_costly and not catalogue.has_selection(condition):
            turn.keep = lambda candidates: _enough(condition.meets(candidates), count)
            with suppress(_TooNarrowError):
                return self._run(catalogue.selection(now).products, left_out)
            turn.keep = None
        return self._run(catalogue.selection(now, condition).products, left_out)

    def _run(self, allowed: Mask, left_out: list[Items]) -> Ranked:
        self.turn.allowed = allowed
        with leaving_out(
            allowed, left_out[0] if len(left_out) == 1 else np.concatenate([NO_ITEMS, *left_out])
        ):
            return strategies.rank(self.turn, self._strategy)

    def _adjusted(self, candidates: Items, scores: Scores) -> Scores:
        factors = np.ones(len(candidates), np.float32)
        for condition, factor in self.boosts:
            factors[self.meets(condition, candidates)] *= factor
        if self.fades:
            factors *= [self.fades.get(item, 1) for item in candidates.tolist()]
        factors = np.clip(factors, 1e-12, 1e12)
        # A little is added so that the factors order even items that no signal knows.
        return np.where(scores < 0, scores / factors, (scores + 1e-6) * factors).astype(np.float32)


class _TooNarrowError(Exception):
    """Too few of the usual candidates pass: the signals must be told the condition."""


def _enough(passing: Mask, count: int) -> Mask:
    if np.count_nonzero(passing) < max(count, _MILD * len(passing)):
        raise _TooNarrowError
    return passing


def _fades(ask: Ask) -> dict[int, float]:
    """For each product shown often since the user last acted on it, what is left of its score."""
    log: Array = ask.log
    shown = log["type"] == IMPRESSION
    items, places = np.unique(log["item"], return_inverse=True)
    last_act = np.full(len(items), np.iinfo(np.int64).min)
    np.maximum.at(last_act, places[~shown], log["time"][~shown])
    ages = np.maximum(ask.scene.popularity.time - log["time"], 0)
    ignored = (shown & (log["time"] > last_act[places])) * 0.5 ** (ages / _FADE_HALF_LIFE_MS)
    excess = np.bincount(places, ignored) - _IGNORED_FREELY
    return dict(
        zip(items[excess > 0].tolist(), (_FADE ** excess[excess > 0]).tolist(), strict=True)
    )
