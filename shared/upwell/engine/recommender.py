"""The request path: read the user, fill a page, reply."""

import secrets
from collections.abc import Sequence
from typing import Any

from upwell.algorithms.popularity.window import Window
from upwell.engine.mirror import Mirror
from upwell.errors import (
    ForbiddenError,
    InvalidInputError,
    NotReadyError,
    UpwellError,
)
from upwell.ranking import explaining, strategies
from upwell.ranking.asking import Ask, cursor_after, stand_in
from upwell.ranking.page import Entry, Page
from upwell.ranking.subject import RECENT
from upwell.schema.documents import current
from upwell.schema.messages import now_ms, with_readable_times
from upwell.schema.queries import Query, WhyNot
from upwell.store.store import Held, Person

_SHORTEST_EXPLORED = 5
_REFUSALS = (InvalidInputError, NotReadyError, ForbiddenError)


def recommend(mirror: Mirror, queries: Sequence[Query]) -> list[Any]:
    """Answer several queries with the same two round trips. A refused one gets its error."""
    try:
        return _recommend(mirror, queries)
    except UpwellError:  # refusals are answers, so this is Redis
        if not mirror.may_degrade:
            raise
        mirror.scene.offline = True  # until someone sees Redis answer again
        return _recommend(mirror, queries)


def _recommend(mirror: Mirror, queries: Sequence[Query]) -> list[Any]:
    held = mirror.read(list(map(person_in, queries)))
    asks = [_asked(mirror, query, own) for query, own in zip(queries, held, strict=True)]
    scene, wanted = mirror.scene, list[int]()
    for ask in asks:
        if isinstance(ask, Ask):
            name = ask.query.strategy or ask.query.usual_strategy or scene.settings.strategy
            wanted += (
                ask.subject.tastes[RECENT].items[: strategies.rows_needed(scene, name)].tolist()
            )
    scene.rows.clear()
    scene.fetch_rows(wanted)
    answers = [_answered(mirror, ask) if isinstance(ask, Ask) else ask for ask in asks]
    shown = [
        ask.assignment.ticket
        for ask, answer in zip(asks, answers, strict=True)
        if isinstance(ask, Ask)
        and ask.assignment
        and ask.query.counted
        and isinstance(answer, dict)
        and "items" in answer
    ]
    if shown and not mirror.scene.offline:
        mirror.store.experiments.expose(shown)
    return answers


def person_in(query: Query) -> Person:
    """With a publishable key, an id is a visitor's."""
    account = "" if query.visitors_only else query.user_id
    return Person(account or "", query.anonymous_id or query.user_id or "")


def _asked(mirror: Mirror, query: Query, held: Held) -> Ask | UpwellError:
    try:
        return Ask.of(mirror.scene, mirror.store.items.ids, query, now_ms(), held)
    except _REFUSALS as error:
        return error


def _answered(mirror: Mirror, ask: Ask) -> Any:
    try:
        strategy, explore = _strategy(mirror, ask)
        if isinstance(ask.query, WhyNot):
            return explaining.absence(ask, strategy, explore, ask.query.item_id)
        page = Page(ask, strategy)
        return _reply(mirror, page, page.filled(explore))
    except _REFUSALS as error:
        return error


def _strategy(mirror: Mirror, ask: Ask) -> tuple[str, float]:
    """The strategy's name, and the share of slots for new items."""
    query, scene = ask.query, ask.scene
    if query.window or query.type:
        if query.strategy:
            raise InvalidInputError("strategy", "window and type are a strategy of their own")
        scene.signals["window"] = Window.of(
            scene, mirror.windows(), mirror.store.types.names, ask.now, query
        )
    elif query.strategy:
        strategies.check(scene, query.strategy)
    chosen = "window" if query.window or query.type else query.strategy or query.usual_strategy
    has_room = query.user_id and query.n >= _SHORTEST_EXPLORED and query.candidates is None
    usual_share = scene.settings.explore if has_room and not chosen else 0.0
    return (
        chosen or scene.settings.strategy,
        usual_share if query.explore is None else query.explore,
    )


def _reply(mirror: Mirror, page: Page, entries: list[Entry]) -> dict[str, Any]:
    ask, names = page.ask, mirror.store.items.names
    query, products = ask.query, [entry.product for entry in entries]
    listed: list[dict[str, Any]] = [{"item_id": names[e.item], "score": e.score} for e in entries]
    for shown, entry in zip(listed, entries, strict=True):
        if entry.shelf:
            shown["shelf"] = entry.shelf
    if query.explain:
        for shown, reasons in zip(listed, explaining.reasons(page, entries, names), strict=True):
            shown["reasons"] = reasons
    if query.fields and not ask.scene.offline:
        documents = mirror.store.catalogue.read([entry.item for entry in entries])
        wanted = query.fields
        if query.visitors_only:  # a scenario may name any field, and a page any scenario
            wanted = [name for name in wanted if name in ask.scene.settings.publishable_fields]
        for shown, document in zip(listed, documents, strict=True):
            fields = with_readable_times(current(document))
            fields = fields.get("attributes", {}) | fields
            shown |= {n: fields[n] for n in wanted if n in fields and n not in shown}
    if query.candidates:
        for name in _strangers(ask)[: query.n - len(listed)]:
            listed.append(
                {"item_id": name, "score": min(0.0, listed[-1]["score"]) if listed else 0.0}
            )
            products.append(stand_in(name))
    reply: dict[str, Any] = {
        "recommendation_id": secrets.token_hex(12),
        "strategy": page.branch,
        "next_cursor": cursor_after(ask.served, products) if len(listed) == query.n else None,
        "items": listed,
    }
    if ask.scene.offline:
        reply["degraded"] = True
    if assignment := ask.assignment:
        reply["recommendation_id"] = assignment.ticket.recommendation_id()
        reply |= {"experiment": assignment.experiment, "variant": assignment.variant}
    return reply


def _strangers(ask: Ask) -> list[str]:
    """Candidates that Upwell has never heard of come last, where nothing rules them out.

    A page gets none, or it could tell them from the items that are withheld.
    """
    if ask.restrictions or ask.scene.settings.require_catalogue or ask.query.visitors_only:
        return []
    query, served = ask.query, set(ask.served.tolist())
    barred = {*(query.exclude or ()), *(query.items or ())}
    unknown = (name for name in dict.fromkeys(query.candidates or ()) if name not in ask.ids)
    return [name for name in unknown if name not in barred and stand_in(name) not in served]
