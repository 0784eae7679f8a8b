"""Fills a page: pins, promotions and new items take their slots, and the strategy the rest."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from upwell.base.arrays import Items
from upwell.ranking.asking import Ask
from upwell.ranking.exploration import worth_trying
from upwell.ranking.pool import Pool
from upwell.ranking.stages import Ranked
from upwell.schema.comparing import Key, key_of
from upwell.schema.conditions import Test, field_name
from upwell.state.matching import Matcher, all_of, negated

_POOL_DEPTH = 3  # times the page, where variety is asked for


@dataclass(slots=True)
class Entry:
    product: int
    item: int  # the variant to show
    score: float
    shelf: str | None = None
    rule: str | None = None  # the one that gave it its slot


class Page:
    def __init__(self, ask: Ask, strategy: str) -> None:
        self.ask, self.pool = ask, Pool(ask, strategy)
        self.branch = strategy
        self._caps = [
            (field_name(spelling), ask.filters.capped_column(spelling), limit, Counter[Key]())
            for spelling, limit in (ask.query.max_per or {}).items()
        ]
        self._taken: list[int] = []

    def filled(self, explore: float) -> list[Entry]:
        query, size = self.ask.query, self.ask.query.n
        placed = self._pinned() if query.pin else {}
        for condition, share in self.ask.filters.promotions:
            wanted = min(math.ceil(round(size * share, 6)), size - len(placed))
            for number, entry in enumerate(self._take(wanted, condition, "promote")):
                placed[_free(placed, number * size // wanted, size)] = entry
        buried = self.ask.filters.bury
        entries = self._take(size - len(placed), negated(buried) if buried else None)
        if buried:
            entries += self._take(size - len(placed) - len(entries), buried, "bury")
        if explore and len(placed) + len(entries) == size:
            self._try_new_items(entries, explore)
        for slot in sorted(placed):
            # It takes its neighbour's score, so that sorting by score keeps the page's order.
            placed[slot].score = entries[min(slot, len(entries) - 1)].score if entries else 1.0
            entries.insert(slot, placed[slot])
        if placed or buried or self._caps or query.diversity:
            for above, below in pairwise(entries):
                below.score = min(below.score, above.score)
        return entries

    def saturated(self) -> Matcher | None:
        """What an item must meet to stay within the caps."""
        full = [
            (name, tuple(v for v, n in seen.items() if n >= limit))
            for name, _, limit, seen in self._caps
        ]
        matcher = self.ask.scene.catalogue.matcher
        return all_of(
            *(negated(matcher(Test(name, "in", values))) for name, values in full if values)
        )

    def _try_new_items(self, entries: list[Entry], share: float) -> None:
        """They take the last slots. One that earned a place by itself is not moved there."""
        slot = len(entries)
        for item in worth_trying(self.ask, self.pool, share, self._taken)[:slot]:
            if tried := self._entry(item, "explore"):
                slot -= 1
                tried.score, entries[slot] = entries[slot].score, tried

    def _pinned(self) -> dict[int, Entry]:
        ask, placed = self.ask, dict[int, Entry]()
        pins = [pin for pin in ask.query.pin or () if pin.item_id in ask.ids]
        items = np.array([ask.ids[pin.item_id] for pin in pins], np.int32)
        for pin, item, allowed in zip(pins, items.tolist(), self.pool.eligible(items), strict=True):
            slot = pin.position - 1 - len(ask.served)
            fits = 0 <= slot < ask.query.n and len(placed) < ask.query.n
            if allowed and fits and (entry := self._entry(item, "pin")):
                placed[_free(placed, slot, ask.query.n)] = entry
        return placed

    def _take(self, count: int, condition: Matcher | None, rule: str | None = None) -> list[Entry]:
        """Fewer than `count` only if no eligible product is left."""
        entries: list[Entry] = []
        variety = self._caps or self.ask.query.diversity
        while (wanted := count - len(entries)) > 0:
            depth = _POOL_DEPTH * wanted if variety else wanted
            within = all_of(condition, self.saturated()) if self._caps else condition
            ranked = self.pool.best(depth, within, self._taken)
            self.branch, before = ranked.branch, len(entries)
            variants = self._variants(ranked.items, within)
            for product, score, shelf in self._in_order(ranked, wanted):
                item = variants.get(product, product)
                if len(entries) < count and self._admit(product, item):
                    entries.append(Entry(product, item, score, shelf, rule))
            if len(entries) == before or (len(ranked.items) < depth and not self._caps):
                break
        return entries

    def _in_order(self, ranked: Ranked, wanted: int) -> list[tuple[int, float, str | None]]:
        shelves: Sequence[str | None] = ranked.shelves or [None] * len(ranked.items)
        scores = ranked.scores.astype(np.float64).round(6).tolist()
        listed = list(zip(ranked.items.tolist(), scores, shelves, strict=True))
        if diversity := self.ask.query.diversity:
            picks = len(listed) if self._caps else wanted
            order = self.ask.scene.content.spread(ranked.items, ranked.scores, diversity, picks)
            return [listed[at] for at in order.tolist()]
        return listed

    def _variants(self, products: Items, condition: Matcher | None) -> dict[int, int]:
        """For each product that is a group, its most popular variant that the request allows."""
        scene, variants = self.ask.scene, self.ask.scene.catalogue.variants
        if not variants.members:
            return {}
        members = [item for p in products.tolist() for item in variants.members.get(p, ())]
        items = np.array(members, np.int32)
        items = items[self.pool.eligible(items, condition)]
        best_last = items[np.argsort(-scene.popularity.own[items], kind="stable")[::-1]]
        return dict(zip(variants.products[best_last].tolist(), best_last.tolist(), strict=True))

    def _entry(self, item: int, rule: str) -> Entry | None:
        product = int(self.ask.scene.catalogue.variants.products_of(np.array([item], np.int32))[0])
        admitted = product not in self._taken and self._admit(product, item)
        return Entry(product, item, 0.0, None, rule) if admitted else None

    def _admit(self, product: int, item: int) -> bool:
        if self._caps:
            held = [
                (set(map(key_of, column.get(item))), limit, seen)
                for _, column, limit, seen in self._caps
            ]
            if any(seen[value] >= limit for values, limit, seen in held for value in values):
                return False
            for values, _, seen in held:
                seen.update(values)
        self._taken.append(product)
        return True


def _free(placed: dict[int, Entry], slot: int, size: int) -> int:
    """The nearest slot that is not taken."""
    nearest = (slot + side * step for step in range(size) for side in (1, -1))
    return next(free for free in nearest if 0 <= free < size and free not in placed)
