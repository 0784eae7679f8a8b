"""The request path: read the user, say what is allowed, rank by a strategy, reply."""

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from upwell.arrays import Items
from upwell.documents import current
from upwell.errors import InvalidInputError, NotReadyError, UpwellError
from upwell.learning.segments import of_profile
from upwell.messages import now_ms, with_readable_times
from upwell.mirror.mirror import Mirror
from upwell.pipeline import strategies
from upwell.pipeline.stages import Ranked, Turn, leaving_out
from upwell.pipeline.subject import RECENT, Subject, subject_of
from upwell.queries import Query, Recommendations
from upwell.signals.cooccurrence import DEPTH
from upwell.store.layout import RECORD, unpack
from upwell.store.users import short_hash


def recommend(mirror: Mirror, queries: Sequence[Query]) -> list[Recommendations | UpwellError]:
    """Answer several queries with the same two round trips. A bad one fails alone."""
    users = [query.user_id for query in queries if query.user_id]
    state, logs, profiles = mirror.store.read(users)
    mirror.catch_up(state)
    held = dict(zip(users, zip(logs, profiles, strict=True), strict=True))
    subjects = [_subject(mirror, q, *held.get(q.user_id or "", (b"", b""))) for q in queries]
    mirror.scene.rows.clear()
    if subjects:
        mirror.scene.fetch_rows(np.concatenate([s.tastes[RECENT].items[:DEPTH] for s in subjects]))

    answers: list[Recommendations | UpwellError] = []
    for query, subject in zip(queries, subjects, strict=True):
        try:
            answers.append(_reply(mirror, query, _ranked(mirror, query, subject)))
        except (InvalidInputError, NotReadyError) as error:
            answers.append(error)
    return answers


def _subject(mirror: Mirror, query: Query, log: bytes, profile: bytes) -> Subject:
    user = short_hash(query.user_id) if query.user_id else 0
    segments = of_profile(profile, query.context) if query.context or not log else 0
    anchors = _known(mirror, query.items[::-1])
    return subject_of(mirror.scene, unpack(log, RECORD), user, segments, anchors)


def _ranked(mirror: Mirror, query: Query, subject: Subject) -> Ranked:
    scene, left_out = mirror.scene, subject.acted_on
    if query.strategy:
        strategies.check(scene, query.strategy)
    if query.exclude:
        left_out = np.concatenate([left_out, _known(mirror, query.exclude)])
    allowed = scene.catalogue.eligible(now_ms(), tuple(query.category))
    with leaving_out(allowed, left_out):
        turn = Turn(scene, subject, allowed, query.n)
        return strategies.rank(turn, query.strategy or scene.settings.strategy)


def _known(mirror: Mirror, names: list[str]) -> Items:
    ids = mirror.store.items.ids
    return np.array([ids[name] for name in dict.fromkeys(names) if name in ids], np.int32)


def _reply(mirror: Mirror, query: Query, ranked: Ranked) -> Recommendations:
    names, ids = mirror.store.items.names, ranked.items.tolist()
    scores = ranked.scores.astype(np.float64).round(6).tolist()
    listed: list[Any] = [
        {"item_id": names[item], "score": score} for item, score in zip(ids, scores, strict=True)
    ]
    for entry, shelf in zip(listed, ranked.shelves or (), strict=False):
        entry["shelf"] = shelf
    if query.fields:
        for entry, document in zip(listed, mirror.store.catalogue.read(ids), strict=True):
            fields = with_readable_times(current(document))
            fields = fields.get("attributes", {}) | fields
            entry |= {n: fields[n] for n in query.fields if n in fields and n not in entry}
    return {
        "recommendation_id": secrets.token_hex(12),
        "strategy": ranked.branch,
        "next_cursor": None,
        "items": listed,
    }
