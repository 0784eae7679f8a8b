"""What each client has lately added with a publishable key, shared by all serving processes.

Every key expires, and holds only hashes of addresses, visitors and items.
"""

import math
from collections.abc import Sequence
from hashlib import blake2b
from itertools import chain
from typing import NamedTuple

from upwell.schema.layout import SHARDS
from upwell.store.server import Script, Server

DAY_SECONDS = 86_400
MAX_ITEMS = 2_000  # that one client can count for in a day; it bounds the size of a key
_VISITOR_BYTES = 8  # too many for a client to find visitors that share a hash

# A leaky bucket whose level is the key's time to live, so that it drains by Redis's own clock.
_SPEND = Script("""
local level, cost, capacity = math.max(redis.call('PTTL', KEYS[1]), 0), ARGV[1], ARGV[2]
local excess = math.min(level, level + cost - capacity)
if excess > 0 then return excess end
redis.call('SET', KEYS[1], '', 'PX', level + cost)
return 0
""")
# A hash from each item to its counted visitors, end to end.
_ADMIT = Script(f"""
local admitted = {{}}
for i = 2, #ARGV, 2 do
  local item, visitor = ARGV[i], ARGV[i + 1]
  local visitors, found = redis.call('HGET', KEYS[1], item) or '', 0
  for at = 1, #visitors, {_VISITOR_BYTES} do
    if string.sub(visitors, at, at + {_VISITOR_BYTES - 1}) == visitor then found = 1 break end
  end
  if found == 0 and #visitors < ARGV[1] * {_VISITOR_BYTES}
      and (visitors ~= '' or redis.call('HLEN', KEYS[1]) < {MAX_ITEMS}) then
    redis.call('HSET', KEYS[1], item, visitors .. visitor)
    found = 1
  end
  admitted[i / 2] = found
end
redis.call('EXPIRE', KEYS[1], {DAY_SECONDS}, 'NX')
return admitted
""")


class Allowance(NamedTuple):
    """A client may spend `burst` at once, and gets it back at `per_second`."""

    name: str
    burst: float
    per_second: float


class Charge(NamedTuple):
    client: str
    allowance: Allowance
    amount: float


class Quotas:
    def __init__(self, server: Server) -> None:
        self._server = server

    def spend(self, charges: Sequence[Charge]) -> list[float]:
        """For each, 0 if it was taken, or else the seconds until it would be.

        A charge above the whole burst is taken from a client that owes nothing.
        """
        commands = []
        for client, (name, burst, per_second), amount in charges:
            cost, capacity = (math.ceil(1000 * each / per_second) for each in (amount, burst))
            commands.append(_SPEND([self._key(client, name)], max(cost, 1), capacity))
        return [milliseconds / 1000 for milliseconds in self._server.run(commands)]

    def admit(
        self, client: str, acts: Sequence[tuple[str, str]], visitors_per_item: int
    ) -> list[bool]:
        """For each (item, visitor), whether the visitor is among the client's first on the item.

        The count starts again a day after the client's first act.
        """
        if not acts:
            return []
        # Salted with the address, so that the hashes do not follow a visitor between addresses.
        hashed = [
            (_digest(f"{client} {item}", 8), _digest(f"{client} {visitor}", _VISITOR_BYTES))
            for item, visitor in acts
        ]
        command = _ADMIT([self._key(client, "acts")], visitors_per_item, *chain(*hashed))
        return list(map(bool, self._server.call(*command)))

    def _key(self, client: str, name: str) -> bytes:
        digest = _digest(client, 8)
        return self._server.key(digest[0] % SHARDS, f"quota:{digest.hex()}:{name}")


def _digest(text: str, size: int) -> bytes:
    return blake2b(text.encode(), digest_size=size).digest()
