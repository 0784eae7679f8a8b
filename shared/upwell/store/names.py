"""Append-only tables that give names dense integer ids."""

import secrets
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from upwell.base.arrays import Items
from upwell.errors import UnavailableError, UpwellError
from upwell.schema.layout import NO_ITEM, SHARDS
from upwell.store.server import Script, Server

_TOKEN_LENGTH = 8
_PAGE = 5000
TAIL = 2000

# An entry is a random token and the name. After a rollback, ids are issued again under other
# tokens, so a table's length and last token (its mark) stand for everything in it.
_ADD = Script("""
local length = redis.call('LLEN', KEYS[1])
local before = length
for i = 3, #ARGV do
  if redis.call('SADD', KEYS[2], ARGV[i]) == 1 then
    length = redis.call('RPUSH', KEYS[1], ARGV[2] .. ARGV[i])
  end
end
if length > before then redis.call('HSET', KEYS[3], ARGV[1], ARGV[2] .. length) end
""")
_COPY_TAIL = Script(f"""
redis.call('ZADD', KEYS[1], unpack(ARGV))
redis.call('ZREMRANGEBYRANK', KEYS[1], 0, {-TAIL - 1})
""")
# ARGV: the table, the id of the first entry, then the entries.
_RESTORE = Script("""
if redis.call('LLEN', KEYS[1]) ~= tonumber(ARGV[2]) then return end
for i = 3, #ARGV do
  redis.call('SADD', KEYS[2], string.sub(ARGV[i], 9))
  local length = redis.call('RPUSH', KEYS[1], ARGV[i])
  redis.call('HSET', KEYS[3], ARGV[1], string.sub(ARGV[i], 1, 8) .. length)
end
""")


class Names:
    """This process's copy of one table.

    Every shard keeps the table's last entries too. If the table's node of a cluster goes back in
    time alone, the logs on other nodes still use those ids, so they must come back as they were.
    """

    def __init__(self, server: Server, table: str) -> None:
        self._server = server
        self._table = table
        self._keys = [server.key("meta", name) for name in (f"{table}:ids", f"{table}:known")]
        self._keys.append(server.key("meta", "state"))
        self._tails = [server.key(shard, f"{table}:tail") for shard in range(SHARDS)]
        self.names: list[str] = []
        self.ids: dict[str, int] = {}
        self.mark = b""

    def find(self, names: Sequence[str]) -> Items:
        """The id of each name in this copy, or NO_ITEM."""
        return np.fromiter(map(self.ids.get, names, repeat(NO_ITEM)), np.int32, len(names))

    def assign(self, names: Sequence[str]) -> Items:
        """The id of each name; new names are added."""
        ids = self.find(names)
        if not (unknown := np.flatnonzero(ids < 0).tolist()):
            return ids
        new = list(dict.fromkeys(names[index] for index in unknown))
        token = secrets.token_hex(_TOKEN_LENGTH // 2)
        pages = [new[start : start + 1000] for start in range(0, len(new), 1000)]
        self.restore()
        held = len(self.names)
        self._server.run([_ADD(self._keys, self._table, token, *page) for page in pages])
        self._copy_tail(held if self.catch_up() else 0)
        return self.assign(names)

    def restore(self) -> None:
        """Put back the entries that the shards have and the table has lost."""
        *lasts, length = self._server.run(
            [
                *(("ZRANGE", tail, -1, -1, "WITHSCORES") for tail in self._tails),
                ("LLEN", self._keys[0]),
            ]
        )
        ends = [int(last[1]) + 1 if last else 0 for last in lasts]
        if (end := max(ends)) <= length:
            return
        entries = self._server.call(
            "ZRANGE", self._tails[ends.index(end)], length, end - 1, "BYSCORE"
        )
        if not entries:
            raise UnavailableError("Redis was emptied while its id table was being checked")
        if len(entries) != end - length:
            raise UpwellError(
                f"Part of Redis went back in time, and the names of {self._table} {length} to"
                f" {end - len(entries) - 1} are lost. Restore every node, or empty them all."
            )
        self._server.call(*_RESTORE(self._keys, self._table, length, *entries))

    def reindex(self) -> None:
        """Make the rest of the table again from its list of entries."""
        self.catch_up()
        pages = [self.names[start : start + _PAGE] for start in range(0, len(self.names), _PAGE)]
        self._server.run([("SADD", self._keys[1], *page) for page in pages])
        self._server.call("HSET", self._keys[2], self._table, self.mark)

    def _copy_tail(self, start: int) -> None:
        start = max(start, len(self.names) - TAIL)
        entries = self._server.call("LRANGE", self._keys[0], start, len(self.names) - 1)
        if scored := [part for pair in enumerate(entries, start) for part in pair]:
            self._server.run([_COPY_TAIL([tail], *scored) for tail in self._tails])

    def catch_up(self) -> bool:
        """Read the new names. False if the table went back in time, and was read afresh."""
        intact = self.holds(self.mark)
        if not intact:
            self.names, self.ids, self.mark = [], {}, b""
        while True:
            start = len(self.names)
            page = self._server.call("LRANGE", self._keys[0], start, start + _PAGE - 1)
            if page:
                self.names += (entry[_TOKEN_LENGTH:].decode() for entry in page)
                self.ids.update(zip(self.names[start:], range(start, len(self.names)), strict=True))
                self.mark = page[-1][:_TOKEN_LENGTH] + b"%d" % len(self.names)
            if len(page) < _PAGE:
                return intact

    def stored_count(self) -> int:
        return int(self._server.call("LLEN", self._keys[0]))

    def look_up(self, ids: Sequence[int]) -> dict[int, str]:
        """A few names, without reading the whole table."""
        entries = self._server.run([("LINDEX", self._keys[0], number) for number in ids])
        return {n: entry[_TOKEN_LENGTH:].decode() for n, entry in zip(ids, entries, strict=True)}

    def holds(self, mark: bytes) -> bool:
        """Whether ids issued up to this mark still mean what they did."""
        if not mark:
            return True
        entry = self._server.call("LINDEX", self._keys[0], int(mark[_TOKEN_LENGTH:]) - 1)
        return entry is not None and bool(entry.startswith(mark[:_TOKEN_LENGTH]))
