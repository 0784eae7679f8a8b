"""Metrics in plain keys that any dashboard can read; docs/operations.md lists them."""

import time
from collections.abc import Collection, Mapping
from itertools import chain

from upwell.store.server import Command, Script, Server

KEPT_MINUTES = 2 * 1440
_GAUGE_SECONDS = 60  # so that gauges vanish, rather than lie, when nothing updates them

_ADD = Script("""
for i = 2, #ARGV, 2 do
  redis.call('HINCRBYFLOAT', KEYS[1], ARGV[i], ARGV[i + 1])
  redis.call('HINCRBYFLOAT', KEYS[2], ARGV[i], ARGV[i + 1])
end
redis.call('EXPIRE', KEYS[1], ARGV[1])
""")
_REPLACE = Script(
    """
redis.call('DEL', KEYS[1])
if #ARGV > 2 then redis.call(ARGV[1], KEYS[1], unpack(ARGV, 3)) end
redis.call('EXPIRE', KEYS[1], ARGV[2])
""",
    frees_memory=True,
)


def last_minutes(count: int) -> range:
    """Their numbers, up to and including this minute's."""
    now = int(time.time() // 60)
    return range(now - count + 1, now + 1)


class Metrics:
    def __init__(self, server: Server) -> None:
        self._server = server

    def add(self, counts: Mapping[str, float], listed: Collection[str]) -> None:
        (minute,) = last_minutes(1)
        commands: list[Command] = []
        if counts:
            keys = [self._key(f"minute:{minute}"), self._key("total")]
            commands.append(_ADD(keys, KEPT_MINUTES * 60, *chain(*counts.items())))
        if listed:
            key = self._key(f"listed:{minute}")
            commands += [("PFADD", key, *listed), ("EXPIRE", key, 2 * 3600)]
        self._server.run(commands)

    def minutes(self, minutes: range) -> list[dict[str, float]]:
        commands = [("HGETALL", self._key(f"minute:{minute}")) for minute in minutes]
        return list(map(_numbers, self._server.run(commands)))

    def totals(self) -> dict[str, float]:
        return _numbers(self._server.call("HGETALL", self._key("total")))

    def distinct_listed(self, minutes: range) -> int:
        keys = [self._key(f"listed:{minute}") for minute in minutes]
        return int(self._server.call("PFCOUNT", *keys))

    def set_gauges(self, gauges: Mapping[str, float]) -> None:
        fields = chain(*gauges.items())
        self._server.call(*_REPLACE([self._key("now")], "HSET", _GAUGE_SECONDS, *fields))

    def gauges(self) -> dict[str, float]:
        return _numbers(self._server.call("HGETALL", self._key("now")))

    def set_trending(self, scores: Mapping[str, float]) -> None:
        members = chain(*zip(scores.values(), scores, strict=True))
        self._server.call(*_REPLACE([self._key("trending")], "ZADD", _GAUGE_SECONDS, *members))

    def _key(self, name: str) -> bytes:
        return self._server.key("metrics", name)


def _numbers(flat: list[bytes]) -> dict[str, float]:
    return dict(zip(map(bytes.decode, flat[::2]), map(float, flat[1::2]), strict=True))
