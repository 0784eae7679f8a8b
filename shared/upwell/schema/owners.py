"""Accounts and visitors, and their places in the store."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_digest, xxh32_intdigest

from upwell.base.arrays import Array
from upwell.schema.layout import SHARDS


class Owner(NamedTuple):
    """An account or a visitor. The two share nothing, even when they have the same id."""

    id: str
    is_visitor: bool = False


def digest_of(user: str) -> bytes:
    """What stands for an id where the id itself must not outlive an erasure."""
    return xxh3_128_digest(user.encode())


def shard_of(digest: bytes) -> int:
    """An account and the visitor of the same id are on one shard."""
    return digest[0] % SHARDS


def by_shard(digests: Sequence[bytes]) -> dict[int, list[int]]:
    """The indices of the users in each shard."""
    shards: dict[int, list[int]] = {}
    for index, digest in enumerate(digests):
        shards.setdefault(shard_of(digest), []).append(index)
    return shards


def short_hash(user: str, is_visitor: bool = False) -> int:
    """Tells owners apart on the popularity feed."""
    return xxh32_intdigest(user.encode(), is_visitor)


def short_hashes(owners: Iterable[Owner]) -> Array:
    return np.array([short_hash(*owner) for owner in owners], np.int64)
