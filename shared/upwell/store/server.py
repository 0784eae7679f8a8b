"""The connection to Redis, and the naming of keys."""

import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from upwell.errors import UnavailableError, UpwellError

Command = tuple[Any, ...]  # of bytes, strings and numbers

TIMEOUT_SECONDS = 10.0
_CHECK_AFTER_IDLE_SECONDS = 0.5


class Script:
    """A short Lua script. The `#!lua` line makes a full Redis refuse it whole, never halfway."""

    def __init__(self, source: str, *, frees_memory: bool = False) -> None:
        header = "#!lua flags=allow-oom\n" if frees_memory else "#!lua\n"
        self._source = (header + source).encode()

    def __call__(self, keys: Sequence[bytes], *arguments: Any) -> Command:
        return ("EVAL", self._source, len(keys), *keys, *arguments)


class Server:
    """Sends commands in one round trip and returns their raw replies. Safe between threads.

    Nothing is ever sent twice: a write that timed out may have been applied, and only its
    caller knows how to find out.
    """

    def __init__(self, url: str, namespace: str, timeout: float = TIMEOUT_SECONDS) -> None:
        self._url, self._namespace = url, namespace
        try:
            self._pool = redis.ConnectionPool.from_url(
                url,
                protocol=2,
                retry=Retry(NoBackoff(), 0),
                socket_timeout=timeout,
                socket_connect_timeout=timeout,
            )
        except ValueError:
            raise UpwellError("redis_url must be a redis://, rediss:// or unix:// URL") from None
        self._local = threading.local()

    def with_timeout(self, seconds: float) -> "Server":
        return Server(self._url, self._namespace, seconds)

    def key(self, shard: int | str, name: str) -> bytes:
        """A key whose hash tag comes first, so that no user's text after it can move it."""
        return f"{self._namespace}:{{{self._namespace}:{shard}}}:{name}".encode()

    def call(self, *command: Any) -> Any:
        return self.run([command])[0]

    def run(self, commands: Sequence[Command]) -> list[Any]:
        if not commands:
            return []
        request = b"".join(map(hiredis.pack_command, commands))
        try:
            connection = self._connection()
            try:
                connection.send_packed_command([request], check_health=False)
                return [connection.read_response() for _ in commands]
            except BaseException:
                connection.disconnect()  # replies may be left unread
                raise
        except redis.RedisError as error:
            raise UnavailableError(f"Redis: {error}") from error

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """String values from any shards, in one round trip."""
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

    def info(self, section: str) -> dict[str, dict[str, str]]:
        """A section of INFO, by the address of each primary."""
        lines = self.call("INFO", section).decode().splitlines()
        options = self._pool.connection_kwargs
        address = options.get("path") or f"{options.get('host')}:{options.get('port', 6379)}"
        return {address: dict(line.split(":", 1) for line in lines if ":" in line)}

    def close(self) -> None:
        self._pool.disconnect()

    def _connection(self) -> Any:
        # A thread keeps its connection: taking one from the pool costs more than a round trip.
        local, now = self._local, time.monotonic()
        if not hasattr(local, "connection"):
            local.connection = self._pool.get_connection()
            weakref.finalize(threading.current_thread(), self._pool.release, local.connection)
        elif now - local.used > _CHECK_AFTER_IDLE_SECONDS:
            local.used = now
            self._pool.ensure_connection(local.connection)
        local.used = now
        return local.connection


def as_dict(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
