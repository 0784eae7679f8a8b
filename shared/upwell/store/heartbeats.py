"""Which processes are alive, and what each last said of itself."""

import contextlib
import os
import secrets
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import orjson
import psutil

from upwell.base.running import every
from upwell.errors import UnavailableError
from upwell.store.server import Script, Server

_SILENCE_SECONDS = 5

# A beat drops the silent, and the key expires when all are. Only Redis's own clock decides, so that
# skew between hosts does not.
_BEAT = Script(
    f"""
local now, beats = redis.call('TIME')[1], redis.call('HGETALL', KEYS[1])
for i = 1, #beats, 2 do
  if now - string.match(beats[i + 1], '^%d+') > {_SILENCE_SECONDS} then
    redis.call('HDEL', KEYS[1], beats[i])
  end
end
redis.call('HSET', KEYS[1], ARGV[1], now .. ' ' .. ARGV[2])
redis.call('EXPIRE', KEYS[1], {_SILENCE_SECONDS})
""",
    frees_memory=True,
)


class Heartbeats:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"

    @contextlib.contextmanager
    def beating(self, service: str, facts: Callable[[], dict[str, Any]] = dict) -> Iterator[None]:
        try:
            with every(1.0, lambda: self.beat(service, facts())):
                yield
        finally:
            with contextlib.suppress(UnavailableError):
                self.leave(service)

    def beat(self, service: str, facts: dict[str, Any]) -> None:
        facts = facts | {"name": self._name, "memory_bytes": psutil.Process().memory_info().rss}
        self._server.call(*_BEAT([self._key(service)], self._name, orjson.dumps(facts)))

    def leave(self, service: str) -> None:
        self._server.call("HDEL", self._key(service), self._name)

    def alive(self, service: str) -> list[dict[str, Any]]:
        beats = self._server.call("HVALS", self._key(service))
        return [orjson.loads(beat.partition(b" ")[2]) for beat in beats]

    def outlast_silence(self, service: str) -> bool:
        """Whether one is alive, and is not just the last beat of one that was killed."""
        deadline = time.monotonic() + _SILENCE_SECONDS + 1
        while (alive := bool(self.alive(service))) and time.monotonic() < deadline:
            time.sleep(0.1)
        return alive

    def unloaded(self, versions: Mapping[str, str]) -> dict[str, list[str]]:
        """The serving processes that lack any of these models' versions, and which they lack."""
        return {
            process["name"]: sorted(name for name, _ in lacking)
            for process in self.alive("serving")
            if (lacking := versions.items() - process["models"].items())
        }

    def _key(self, service: str) -> bytes:
        return self._server.key("meta", f"heartbeats:{service}")
