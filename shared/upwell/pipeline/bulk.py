"""Every user's list, for a mailing."""

from collections.abc import Iterable, Iterator
from itertools import islice

from upwell.documents import current, is_live
from upwell.mirror.mirror import Mirror
from upwell.pipeline.recommender import recommend
from upwell.queries import Query
from upwell.replies import Recommendations
from upwell.store.logs import is_account
from upwell.store.store import Store

BATCH = 100


def audience(store: Store, *, visitors: bool) -> list[str]:
    """Those with a profile or an event sent under `user_id`, and with `visitors` the rest."""
    users = {p["user_id"] for p in map(current, store.profiles.scan()) if is_live(p)}
    for page in store.logs.scan(with_notes=False):
        users.update(user for user, log, _ in page if log and (visitors or is_account(log, b"")))
    return sorted(users)


def lists_for(
    mirror: Mirror, users: Iterable[str], query: Query
) -> Iterator[tuple[str, Recommendations]]:
    """Each user's answer to `query`. A failure ends it: a mailing must not miss people silently."""
    remaining = iter(users)
    while batch := list(islice(remaining, BATCH)):
        queries = [query.model_copy(update={"user_id": user}) for user in batch]
        for user, answer in zip(batch, recommend(mirror, queries), strict=True):
            if isinstance(answer, Exception):
                raise answer
            yield user, answer
