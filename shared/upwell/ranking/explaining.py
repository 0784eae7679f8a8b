"""Why an item is in a list, and why another is not."""

from functools import cache, partial

import numpy as np

from upwell.algorithms.session.cooccurrence import DEPTH
from upwell.base.arrays import Array, Items
from upwell.ranking.asking import Ask
from upwell.ranking.page import Entry, Page
from upwell.ranking.subject import RECENT
from upwell.schema.queries import MAX_LIST_LENGTH
from upwell.schema.replies import Absence, Reason

_IMPERSONAL = ("trending", "popular", "hot", "segment", "interests", "window")
_WORTH_NAMING = 0.05
_DETAILS = {
    "unknown": "No event or item message has named it.",
    "undeclared": "It was never declared, and require_catalogue is set.",
    "deleted": "It was deleted.",
    "unavailable": "It is not available.",
    "unpublished": "Its published_at is still to come.",
    "expired": "Its expires_at has passed.",
    "category": "It is in none of the categories asked for.",
    "max_age": "It is older than max_age.",
    "filter": "It does not pass the filter.",
    "candidates": "It is not among the candidates.",
    "anchor": "It is the anchor item, or a variant of it.",
    "excluded": "It, or a variant of it, is excluded.",
    "earlier_page": "It was on an earlier page.",
    "acted_on": "The user has already acted on it, or on a variant of it.",
    "bought": "The user has already bought it, or a variant of it.",
    "variant": "Another variant of it is listed.",
    "max_per": "Items like it have filled their cap.",
    "bury": "It is buried.",
    "listed": "It is in the list.",
    "ranked_lower": "Other items score higher.",
}


def reasons(page: Page, entries: list[Entry], names: list[str]) -> list[list[Reason]]:
    pool, products = page.pool, np.array([entry.product for entry in entries], np.int32)
    ledger, boosted = pool.turn.ledger or {}, [pool.meets(c, products) for c, _ in pool.boosts]
    history = page.ask.subject.tastes[RECENT].items[:DEPTH]
    # A product goes by the id of its first variant, which a page may never have seen.
    withheld = page.ask.scene.catalogue.withheld(page.ask.now, history)
    nameable = ~withheld | (not page.ask.query.visitors_only)
    pulls = cache(partial(_pulls, page.ask, products))
    found: list[list[Reason]] = []
    for at, entry in enumerate(entries):
        rules = [
            entry.rule,
            any(own[at] for own in boosted) and "boost",
            entry.product in pool.fades and "fade",
        ]
        found.append([Reason(rule=rule) for rule in rules if rule])
        parts = {name: part for name, part in ledger.get(entry.product, {}).items() if part > 0}
        for name in sorted(parts, key=parts.__getitem__, reverse=True):
            if (share := parts[name] / sum(parts.values())) >= _WORTH_NAMING:
                found[-1].append(reason := Reason(signal=name, share=round(share, 3)))
                if name not in _IMPERSONAL and len(history):
                    own = pulls(name)[:, at] * nameable
                    strongest = np.argsort(-own, kind="stable")[:3]
                    reason["because"] = [
                        names[history[i]] for i in strongest if own[i] > own.max() / 10 > 0
                    ]
        found[-1] = found[-1] or [Reason(rule="fill")]
    return found


def _pulls(ask: Ask, products: Items, name: str) -> Array:
    """What a signal says of each product when it is asked about each recent item alone."""
    signal, taste = ask.scene.signals[name], ask.subject.tastes[RECENT]
    pulls = np.zeros((min(DEPTH, len(taste.items)), len(products)), np.float32)
    for at in range(len(pulls)):
        alone = taste._replace(items=taste.items[at : at + 1], weights=taste.weights[at : at + 1])
        if (query := signal.encode(alone)) is not None:
            pulls[at] = signal.score(query, products)
    return pulls


def absence(ask: Ask, strategy: str, explore: float, name: str) -> Absence:
    reason, rank = _reason(ask, strategy, explore, name)
    return Absence(
        item_id=name, listed=reason == "listed", reason=reason, detail=_DETAILS[reason], rank=rank
    )


def _reason(ask: Ask, strategy: str, explore: float, name: str) -> tuple[str, int | None]:
    catalogue, query = ask.scene.catalogue, ask.query
    if (item := ask.ids.get(name)) is None:
        return "unknown", None
    rows = np.array([item], np.int32)
    product = catalogue.variants.products_of(rows)[0]
    obstacles = [
        catalogue.obstacle(ask.now, item),
        *(option for option, needed in ask.restrictions.items() if not needed.meets(rows)[0]),
        query.candidates is not None and name not in query.candidates and "candidates",
        *(why for why, products in ask.left_out.items() if product in products),
    ]
    if obstacle := next(filter(None, obstacles), None):
        return obstacle, None
    page = Page(ask, strategy)
    for rank, entry in enumerate(page.filled(explore), 1):
        if entry.product == product:
            return "listed" if entry.item == item else "variant", rank
    deep = page.pool.best(MAX_LIST_LENGTH, None, []).items.tolist()
    place = deep.index(product) + 1 if product in deep else None
    if ask.filters.bury and ask.filters.bury.meets(rows)[0]:
        return "bury", place
    capped = (within := page.saturated()) and not within.meets(rows)[0]
    return "max_per" if capped else "ranked_lower", place
