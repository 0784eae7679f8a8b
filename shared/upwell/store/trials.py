"""What experiments and exploration have shown, and to whom. Adding to a set is safe to repeat."""

from collections.abc import Iterable, Mapping
from itertools import chain

from upwell.store.server import Command, Script, Server

IDLE_SECONDS = 90 * 86_400  # an arm that is no longer served is then forgotten
_SETS = ("users", "clicked", "bought")

_CREDIT = Script(f"""
if redis.call('SISMEMBER', KEYS[1], ARGV[1]) == 1 then
  redis.call('SADD', KEYS[2], ARGV[1])
  redis.call('EXPIRE', KEYS[2], {IDLE_SECONDS})
end
""")
_ADD_TRIES = Script("""
for i = 1, #ARGV, 2 do redis.call('HINCRBY', KEYS[1], ARGV[i], ARGV[i + 1]) end
""")


class Experiments:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._arms = server.key("trials", "arms")

    def expose(self, tickets: Iterable[tuple[str, str]]) -> None:
        units: dict[str, list[str]] = {}
        for arm, unit in tickets:
            units.setdefault(arm, []).append(unit)
        commands: list[Command] = [("SADD", self._arms, *units)]
        for arm, own in units.items():
            commands.append(("SADD", self._key(arm, "users"), *own))
            commands += [("EXPIRE", self._key(arm, name), IDLE_SECONDS) for name in _SETS]
        self._server.run(commands)

    def credit(self, outcomes: Iterable[tuple[str, str, str]]) -> None:
        """Each is (arm, unit, outcome). A unit that never saw the arm counts for nothing."""
        self._server.run(
            [_CREDIT([self._key(a, "users"), self._key(a, o)], u) for a, u, o in outcomes]
        )

    def counts(self, arm: str) -> tuple[int, ...]:
        return tuple(self._server.run([("SCARD", self._key(arm, name)) for name in _SETS]))

    def forget(self, unit: str) -> None:
        arms = [arm.decode() for arm in self._server.call("SMEMBERS", self._arms)]
        self._server.run([("SREM", self._key(arm, name), unit) for arm in arms for name in _SETS])

    def key_names(self) -> list[str]:
        arms = self._server.call("SMEMBERS", self._arms)
        return ["arms", "tries", *(f"{arm.decode()}:{name}" for arm in arms for name in _SETS)]

    def _key(self, arm: str, name: str) -> bytes:
        return self._server.key("trials", f"{arm}:{name}")


class Tries:
    """How often each new item took an exploration slot."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._key = server.key("trials", "tries")

    def add(self, tries: Mapping[int, int]) -> None:
        if tries:
            self._server.call(*_ADD_TRIES([self._key], *chain(*tries.items())))

    def read(self, items: list[int]) -> dict[int, int]:
        found = self._server.call("HMGET", self._key, *items) if items else []
        return {item: int(count) for item, count in zip(items, found, strict=True) if count}
