"""Which processes are alive, and what each last said of itself."""

import os
import secrets
import socket
from typing import Any

import orjson
import psutil

from upwell.store.server import Script, Server

SILENCE_SECONDS = 5

# Redis's own clock decides who is alive, so that skew between hosts does not.
_BEAT = Script(
    """
redis.call('HSET', KEYS[1], ARGV[1], redis.call('TIME')[1] .. ' ' .. ARGV[2])
""",
    frees_memory=True,
)
_ALIVE = Script(
    """
local now, all, alive = tonumber(redis.call('TIME')[1]), redis.call('HGETALL', KEYS[1]), {}
for i = 1, #all, 2 do
  local time, facts = string.match(all[i + 1], '^(%d+) (.*)$')
  if now - time > tonumber(ARGV[1]) then redis.call('HDEL', KEYS[1], all[i])
  else alive[#alive + 1] = facts end
end
return alive
""",
    frees_memory=True,
)


class Heartbeats:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._name = f"{socket.gethostname()}:{os.getpid()}:{secrets.token_hex(2)}"

    def beat(self, service: str, facts: dict[str, Any]) -> None:
        facts = facts | {"name": self._name, "memory_bytes": psutil.Process().memory_info().rss}
        self._server.call(*_BEAT([self._key(service)], self._name, orjson.dumps(facts)))

    def leave(self, service: str) -> None:
        self._server.call("HDEL", self._key(service), self._name)

    def alive(self, service: str) -> list[dict[str, Any]]:
        replies = self._server.call(*_ALIVE([self._key(service)], SILENCE_SECONDS))
        return list(map(orjson.loads, replies))

    def _key(self, service: str) -> bytes:
        return self._server.key("meta", f"heartbeats:{service}")
