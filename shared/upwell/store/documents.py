"""The catalogue and the user profiles, as versioned documents (see `upwell.schema.documents`)."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from upwell.base.paging import pages_of
from upwell.schema.layout import SHARDS
from upwell.schema.owners import Owner, by_shard, digest_of, shard_of
from upwell.store.feeds import ADD_TO_FEED
from upwell.store.server import Command, Script, Server

CATALOGUE_FEED_LENGTH = 10_000

# ARGV: a feed entry, then field, expected value and new value for each document.
_SWAP = Script(f"""{ADD_TO_FEED}
local refused = {{}}
for i = 2, #ARGV, 3 do
  if (redis.call('HGET', KEYS[1], ARGV[i]) or '') ~= ARGV[i + 1] then
    refused[#refused + 1] = (i - 2) / 3
  elseif ARGV[i + 2] == '' then
    redis.call('HDEL', KEYS[1], ARGV[i])
  else
    redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2])
  end
end
if KEYS[2] then
  add_to_feed(KEYS[2], KEYS[3], 'catalogue', ARGV[1])
  redis.call('XTRIM', KEYS[3], 'MAXLEN', '~', {CATALOGUE_FEED_LENGTH})
end
return refused
""")


class ItemDocuments:
    """By dense id. Each write names its items on the catalogue feed."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._keys = [server.key("meta", n) for n in ("catalogue", "state", "feed:catalogue")]

    def read(self, items: Sequence[int]) -> list[bytes]:
        if not items:
            return []
        return [found or b"" for found in self._server.call("HMGET", self._keys[0], *items)]

    def swap(self, items: Sequence[int], read: list[bytes], new: list[bytes]) -> list[int]:
        """Returns the indices of the documents that had changed since they were read."""
        arguments = [part for parts in zip(items, read, new, strict=True) for part in parts]
        entry = np.array(items, "<i4").tobytes()
        return list(self._server.call(*_SWAP(self._keys, entry, *arguments)))

    def scan(self, items: Sequence[int]) -> Iterator[tuple[int, bytes]]:
        """Those of any number of items that were ever declared, with their documents."""
        for start in range(0, len(items), 1000):
            page = items[start : start + 1000]
            yield from (pair for pair in zip(page, self.read(page), strict=True) if pair[1])


class UserDocuments:
    """Accounts' profiles, by the digest of the id."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._keys = [server.key(shard, "profiles") for shard in range(SHARDS)]
        self._attributes = server.key("meta", "user-attributes")

    def note_attributes(self, names: Iterable[str]) -> None:
        self._server.run([("SADD", self._attributes, *page) for page in pages_of(names, 1000)])

    def has_attribute(self, name: str) -> bool:
        """Whether any profile has ever had it."""
        return bool(self._server.call("SISMEMBER", self._attributes, name))

    def reading(self, user: str) -> Command:
        digest = digest_of(user)
        return ("HGET", self._keys[shard_of(digest)], digest)

    def read(self, users: Sequence[str]) -> list[bytes]:
        digests = list(map(digest_of, users))
        shards, documents = by_shard(digests), [b""] * len(users)
        commands = [
            ("HMGET", self._keys[s], *[digests[i] for i in own]) for s, own in shards.items()
        ]
        for indices, found in zip(shards.values(), self._server.run(commands), strict=True):
            for index, document in zip(indices, found, strict=True):
                documents[index] = document or b""
        return documents

    def of(self, owners: Sequence[Owner]) -> list[bytes]:
        """A visitor has none."""
        found = iter(self.read([owner.id for owner in owners if not owner.is_visitor]))
        return [b"" if owner.is_visitor else next(found) for owner in owners]

    def swap(self, users: Sequence[str], read: list[bytes], new: list[bytes]) -> list[int]:
        digests = list(map(digest_of, users))
        shards = by_shard(digests)
        commands = [
            _SWAP([self._keys[shard]], "", *[c[i] for i in indices for c in (digests, read, new)])
            for shard, indices in shards.items()
        ]
        replies = zip(shards.values(), self._server.run(commands), strict=True)
        return [indices[at] for indices, refused in replies for at in refused]

    def scan(self) -> Iterator[bytes]:
        for key in self._keys:
            seen: set[bytes] = set()
            for page in self._server.scan("HSCAN", key):
                yield from (document for digest, document in page.items() if digest not in seen)
                seen.update(page)
