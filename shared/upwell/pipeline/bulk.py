"""Every user's list, for a mailing."""

from collections.abc import Iterable, Iterator

from upwell.documents import current, is_live
from upwell.mirror.mirror import Mirror
from upwell.paging import pages_of
from upwell.pipeline.recommender import recommend
from upwell.queries import Query
from upwell.replies import Recommendations
from upwell.store.store import Store
from upwell.store.users import Owner

BATCH = 100


def audience(store: Store, *, visitors: bool) -> list[Owner]:
    """The accounts that have a profile or an event, and with `visitors` those too."""
    owners = {Owner(p["user_id"]) for p in map(current, store.profiles.scan()) if is_live(p)}
    owners.update(store.logs.owners(is_visitor=False))
    owners.update(store.logs.owners(is_visitor=True) if visitors else ())
    return sorted(owners)


def lists_for(
    mirror: Mirror, owners: Iterable[Owner], query: Query
) -> Iterator[tuple[str, Recommendations]]:
    """Each one's answer to `query`. A failure ends it: a mailing must not miss people silently."""
    for batch in pages_of(owners, BATCH):
        queries = [
            query.model_copy(update={"anonymous_id" if is_visitor else "user_id": user})
            for user, is_visitor in batch
        ]
        for owner, answer in zip(batch, recommend(mirror, queries), strict=True):
            if isinstance(answer, Exception):
                raise answer
            yield owner.id, answer
