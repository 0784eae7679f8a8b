"""Every user's list, for a mailing."""

from collections.abc import Iterable, Iterator

from upwell.base.paging import pages_of
from upwell.engine.mirror import Mirror
from upwell.engine.recommender import recommend
from upwell.schema.documents import current, is_live
from upwell.schema.queries import Query
from upwell.schema.replies import Recommendations
from upwell.store.store import Store

BATCH = 100


def audience(store: Store, *, visitors: bool) -> list[str]:
    """The accounts that have a profile or an event, and with `visitors` those too.

    Each id comes once, so that nobody is mailed the list of a visitor who shares their id.
    """
    users = {p["user_id"] for p in map(current, store.profiles.scan()) if is_live(p)}
    for is_visitor in (False, True) if visitors else (False,):
        users.update(owner.id for owner in store.logs.owners(is_visitor=is_visitor))
    return sorted(users)


def lists_for(
    mirror: Mirror, users: Iterable[str], query: Query
) -> Iterator[tuple[str, Recommendations]]:
    """Each user's answer to `query`. A failure ends it: a mailing must not miss people silently."""
    for batch in pages_of(users, BATCH):
        queries = [query.model_copy(update={"user_id": user}) for user in batch]
        for user, answer in zip(batch, recommend(mirror, queries), strict=True):
            if isinstance(answer, Exception):
                raise answer
            yield user, answer
