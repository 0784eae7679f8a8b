"""The request path: read, switch, gather, score, select."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from upwell.arrays import Array, Items, Mask, Scores, best, distinct, kernel
from upwell.documents import current
from upwell.errors import InvalidInputError, NotReadyError, UpwellError
from upwell.messages import now_ms, with_readable_times
from upwell.mirror.mirror import Mirror
from upwell.pipeline import switch
from upwell.pipeline.subject import Subject, subject_of
from upwell.queries import Query, Recommendations
from upwell.signals.cooccurrence import DEPTH
from upwell.signals.registry import MODELS

_SPARE_CANDIDATES = 20


def recommend(mirror: Mirror, queries: Sequence[Query]) -> list[Recommendations | UpwellError]:
    """Answer several queries with the same two round trips. A bad one fails alone."""
    users = [query.user_id for query in queries if query.user_id]
    state, logs = mirror.store.read(users)
    mirror.catch_up(state)
    log_of = dict(zip(users, logs, strict=True))
    subjects = [
        subject_of(mirror, query, log_of.get(query.user_id or "", b"")) for query in queries
    ]
    items = list({item for subject in subjects for item in subject.taste.items[:DEPTH].tolist()})
    mirror.rows.clear()
    mirror.rows.update(zip(items, mirror.store.counts.rows(items), strict=True))

    answers: list[Recommendations | UpwellError] = []
    for query, subject in zip(queries, subjects, strict=True):
        try:
            answers.append(_answer(mirror, query, subject))
        except (InvalidInputError, NotReadyError) as error:
            answers.append(error)
    return answers


def strategies(mirror: Mirror) -> dict[str, bool]:
    """Every name that `strategy` takes, and whether it is ready."""
    return dict.fromkeys(MODELS, False) | dict.fromkeys(mirror.signals, True)


def _answer(mirror: Mirror, query: Query, subject: Subject) -> Recommendations:
    names = (_checked(mirror, query.strategy), "trending") if query.strategy else switch.SIGNALS
    asked = _encoded(mirror, names, subject)
    if query.strategy:
        branch = query.strategy if query.strategy in asked else "trending"
        shares = {"trending": 1e-6, branch: 1.0}
    else:
        shares = switch.BRANCHES[branch := switch.choose(subject, asked)]
    signals = [
        (mirror.signals[name], asked[name], shares[name]) for name in shares if name in asked
    ]

    allowed = mirror.catalogue.eligible(now_ms(), tuple(query.category))
    put_back = _leave_out(allowed, subject.left_out)
    try:
        count = query.n + _SPARE_CANDIDATES
        proposals = [signal.propose(encoded, allowed, count) for signal, encoded, _ in signals]
    finally:
        allowed[put_back] = True
    candidates = distinct(np.concatenate(proposals))
    total = np.zeros(len(candidates), np.float32)
    for signal, encoded, share in signals:
        _add_scaled(total, signal.score(encoded, candidates), share)
    chosen = best(np.arange(len(candidates), dtype=np.int32), total, query.n)
    return _reply(mirror, query, branch, candidates[chosen], total[chosen])


def _checked(mirror: Mirror, name: str) -> str:
    if name in mirror.signals:
        return name
    if name in MODELS:
        raise NotReadyError(f"{name} has no model yet: the worker fits one once there are events")
    raise InvalidInputError("strategy", f"must be one of {', '.join(sorted(strategies(mirror)))}")


def _encoded(mirror: Mirror, names: Sequence[str], subject: Subject) -> Mapping[str, Any]:
    found = ((n, mirror.signals[n].encode(subject.taste)) for n in names if n in mirror.signals)
    return {name: encoded for name, encoded in found if encoded is not None}


def _reply(
    mirror: Mirror, query: Query, branch: str, items: Items, scores: Scores
) -> Recommendations:
    names, ids = mirror.store.items.names, items.tolist()
    listed: list[Any] = [
        {"item_id": names[item], "score": score}
        for item, score in zip(ids, scores.astype(np.float64).round(6).tolist(), strict=True)
    ]
    if query.fields:
        wanted = [name.strip() for name in query.fields.split(",")]
        for entry, document in zip(listed, mirror.store.catalogue.read(ids), strict=True):
            fields = with_readable_times(current(document))
            fields = fields.get("attributes", {}) | fields
            entry |= {name: fields[name] for name in wanted if name in fields and name not in entry}
    return {
        "recommendation_id": secrets.token_hex(12),
        "strategy": branch,
        "next_cursor": None,
        "items": listed,
    }


@kernel
def _leave_out(allowed: Mask, items: Items) -> Array:
    """Returns the items that had been allowed."""
    changed, count = np.empty(len(items), np.int64), 0
    for item in items:
        if item < len(allowed) and allowed[item]:
            allowed[item], changed[count], count = False, item, count + 1
    return changed[:count]


@kernel
def _add_scaled(total: Scores, scores: Scores, share: float) -> None:
    """Signals have their own units, so each is scaled to at most `share`."""
    largest = np.float32(1e-30)
    for score in scores:
        largest = max(largest, abs(score))
    for at in range(len(total)):
        total[at] += share * (scores[at] / largest)
