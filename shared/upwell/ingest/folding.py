"""Folds the popularity feed into its snapshot, to keep it short or to erase someone from both."""

import numpy as np

from upwell.schema.layout import ACT, ERASED
from upwell.schema.owners import Owner, short_hashes
from upwell.state.popularity import SNAPSHOT, followed
from upwell.store.lease import Lease
from upwell.store.snapshots import Manifest
from upwell.store.store import Store

_LEAST_BYTES, _BYTES_AN_ITEM = 5 << 20, 150  # of a snapshot, roughly
_LEASE_SECONDS = 5


def fold_if_due(store: Store, unsaved_bytes: int) -> None:
    """It is due once the feed has grown as large as the snapshot."""
    is_due = unsaved_bytes >= _LEAST_BYTES + _BYTES_AN_ITEM * len(store.items.names)
    if is_due and (lease := store.lease(SNAPSHOT, _LEASE_SECONDS)).take():
        with lease.kept():
            last, _ = _fold(store, lease)
            if last:  # one snapshot behind, so that the feed's followers need not reload
                store.popularity_feed.trim(last.facts["stamp"].encode())


def say_farewell(store: Store, owners: list[Owner]) -> None:
    """Tell every process to take these owners out of its recent acts. Safe to repeat."""
    if owners:
        farewells = np.zeros(len(owners), ACT)
        farewells["type"], farewells["user"] = ERASED, short_hashes(owners)
        store.popularity_feed.add(farewells.tobytes())


def fold_farewells(store: Store) -> None:
    """Leave nothing in Redis of the acts of those who were bid farewell."""
    with store.lease(SNAPSHOT, _LEASE_SECONDS).awaited() as lease:
        last, stamp = _fold(store, lease)
        store.popularity_feed.trim(stamp)
        if last:
            store.snapshots.discard(last)


def _fold(store: Store, lease: Lease) -> tuple[Manifest | None, bytes]:
    """Returns the snapshot that was replaced, and the new one's stamp."""
    last = store.snapshots.manifests().get(SNAPSHOT)
    popularity = followed(store, None, store.state().popularity, windows=True)
    facts = {"stamp": popularity.stamp.decode()}
    store.snapshots.save(
        SNAPSHOT, popularity.arrays(), store.items.mark, facts, lease, {"unsaved": 0}
    )
    return last, popularity.stamp
