"""A user's place in the store."""

from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_128_digest, xxh32_intdigest

from upwell.arrays import Array
from upwell.store.layout import SHARDS


def digest_of(user: str) -> bytes:
    """What stands for a user where the id itself must not outlive an erasure."""
    return xxh3_128_digest(user.encode())


def shard_of(digest: bytes) -> int:
    return digest[0] % SHARDS


def by_shard(digests: Sequence[bytes]) -> dict[int, list[int]]:
    """The indices of the users in each shard."""
    shards: dict[int, list[int]] = {}
    for index, digest in enumerate(digests):
        shards.setdefault(shard_of(digest), []).append(index)
    return shards


def short_hash(user: str) -> int:
    """Tells users apart on the popularity feed."""
    return xxh32_intdigest(user.encode())


def short_hashes(users: Sequence[str]) -> Array:
    return np.fromiter(map(short_hash, users), np.int64, len(users))
