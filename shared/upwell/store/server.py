"""The connection to Redis, and the naming of keys."""

import contextlib
import secrets
import time
from collections.abc import Iterator, Sequence
from itertools import chain, count
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot

from upwell.errors import UpwellError
from upwell.schema.layout import SHARDS
from upwell.store.cluster import Cluster
from upwell.store.node import FENCE, Node
from upwell.store.node import Command as Command
from upwell.store.sentinel import Sentinels
from upwell.store.urls import locate

TIMEOUT_SECONDS = 10.0
_OLDEST_VERSION = 7  # the first with `#!lua`
_FENCE_SECONDS = 900

# The last argument names the caller's fence, which stands on the shard of the first key.
_CHECK_FENCE = """
local fence = table.remove(ARGV)
if fence ~= '' and redis.call('EXISTS', string.match(KEYS[1], '^.-}:') .. fence) == 0 then
  return redis.error_reply('ERR its data went back in time during a batch')
end
"""


class Script:
    """A short Lua script. The `#!lua` line makes a full Redis refuse it whole, never halfway."""

    def __init__(self, source: str, *, frees_memory: bool = False) -> None:
        header = "#!lua flags=allow-oom\n" if frees_memory else "#!lua\n"
        self._source = (header + _CHECK_FENCE + source).encode()

    def __call__(self, keys: Sequence[bytes], *arguments: Any) -> Command:
        return ("EVAL", self._source, len(keys), *keys, *arguments, FENCE.get())


class Server:
    """Sends commands together and returns their raw replies. Safe between threads.

    No write ever runs twice: one that timed out may have been applied, and only its caller
    knows how to find out. A shard's commands run in order, and the last command of all runs after
    the others. On a cluster, different shards keep no other order.
    """

    def __init__(self, url: str, namespace: str, timeout: float = TIMEOUT_SECONDS) -> None:
        self._url, self._namespace = url, namespace
        self._tags = {str(shard): _tag(namespace, shard) for shard in range(SHARDS)}
        location = locate(url, timeout)
        self._entry = Sentinels(location) if location.sentinels else Node(location.options)
        self._found: Node | Sentinels | Cluster | None = None
        self._fence = ("", 0.0)  # its name, and when to set another

    def with_timeout(self, seconds: float) -> "Server":
        return Server(self._url, self._namespace, seconds)

    def key(self, shard: int | str, name: str) -> bytes:
        """A key whose hash tag comes first, so that no user's text after it can move it."""
        tag = self._tags.get(str(shard)) or f"{self._namespace}:{shard}"
        return f"{self._namespace}:{{{tag}}}:{name}".encode()

    @contextlib.contextmanager
    def fenced(self) -> Iterator[None]:
        """This thread's scripts fail if Redis has gone back since the block began.

        A restart or a failover breaks the connection, which is not reopened inside the block.
        A wipe leaves it open, but takes the fence: a key on every shard.
        """
        (name, renew_at), self._fence = self._fence, ("", 0.0)
        if time.monotonic() >= renew_at:
            name, renew_at = f"fence:{secrets.token_hex(8)}", time.monotonic() + _FENCE_SECONDS / 3
            keys = [self.key(shard, name) for shard in (*range(SHARDS), "meta", "trials")]
            self.run([("SET", key, "", "EX", _FENCE_SECONDS) for key in keys])
        outside = FENCE.set(name)
        try:
            yield
        finally:
            FENCE.reset(outside)
        self._fence = (name, renew_at)

    def call(self, *command: Any) -> Any:
        return self.run([command])[0]

    def run(self, commands: Sequence[Command]) -> list[Any]:
        return self._route().run(commands) if commands else []

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """String values from any shards."""
        if isinstance(self._route(), Cluster):
            # Even an MGET within one slot is refused for as long as that slot is migrating.
            return self.run([("GET", key) for key in keys])
        pages = [("MGET", *keys[start : start + 500]) for start in range(0, len(keys), 500)]
        return list(chain.from_iterable(self.run(pages)))

    def scan(self, command: str, key: bytes) -> Iterator[dict[bytes, bytes]]:
        """A hash (HSCAN) or sorted set (ZSCAN) in pages. A field may come twice."""
        cursor = b"0"
        while True:
            cursor, flat = self.call(command, key, cursor, "COUNT", 2000)
            yield as_dict(flat)
            if cursor == b"0":
                return

    def keys_under(self, name: str) -> Iterator[list[bytes]]:
        """The keys whose name starts so, on any shard, in pages. A key may come twice."""
        pattern = f"{self._namespace}:{{{self._namespace}:*}}:{name}*"
        for node in self.primaries():
            cursor = None
            while cursor != b"0":
                ((cursor, keys),) = node.run(
                    [("SCAN", cursor or 0, "MATCH", pattern, "COUNT", 2000)]
                )
                # The pattern also fits a key whose user's text holds the name.
                yield [key for key in keys if name_in(key).startswith(name.encode())]

    def info(self, section: str) -> dict[str, dict[str, str]]:
        """A section of INFO, by the address of each primary."""
        return {node.address: node.info(section) for node in self.primaries()}

    def primaries(self) -> list[Node]:
        """For commands that each node answers for itself alone, such as SCAN."""
        return self._route().primaries()

    def close(self) -> None:
        (self._found or self._entry).close()

    def _route(self) -> Node | Sentinels | Cluster:
        self._found = self._found or self._identify()
        return self._found

    def _identify(self) -> Node | Sentinels | Cluster:
        (node,) = self._entry.primaries()
        about = node.info("server")
        version, mode = about["redis_version"], about.get("redis_mode") or about.get("server_mode")
        if int(version.split(".")[0]) < _OLDEST_VERSION:
            raise UpwellError(
                f"Redis at {node.address} is version {version}."
                f" Upwell needs Redis {_OLDEST_VERSION} or later, or Valkey."
            )
        if mode == "sentinel":
            raise UpwellError(f"{node.address} is a sentinel: use redis+sentinel://HOSTS/NAME")
        return Cluster(node) if mode == "cluster" else self._entry


def _tag(namespace: str, shard: int) -> str:
    """Each shard hashes into its own equal part of the slots, so a cluster's nodes share alike."""
    tags = (f"{namespace}:{shard}.{attempt}" for attempt in count())
    return next(
        t for t in tags if key_slot(t.encode()) * SHARDS // REDIS_CLUSTER_HASH_SLOTS == shard
    )


def name_in(key: bytes) -> bytes:
    """What `Server.key` was given beside the shard."""
    return key.partition(b"}:")[2]


def as_dict(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
