"""Append-only tables that give names dense integer ids."""

import secrets
from collections.abc import Sequence
from itertools import repeat

import numpy as np

from upwell.arrays import Items
from upwell.store.server import Script, Server

_TOKEN_LENGTH = 8
_PAGE = 5000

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


class Names:
    """This process's copy of one table."""

    def __init__(self, server: Server, table: str) -> None:
        self._server = server
        self._table = table
        self._keys = [server.key("meta", name) for name in (f"{table}:ids", f"{table}:known")]
        self._keys.append(server.key("meta", "state"))
        self.names: list[str] = []
        self.ids: dict[str, int] = {}
        self.mark = b""

    def assign(self, names: Sequence[str]) -> Items:
        """The id of each name; new names are added."""
        ids = np.fromiter(map(self.ids.get, names, repeat(-1)), np.int32, len(names))
        if not (unknown := np.flatnonzero(ids < 0).tolist()):
            return ids
        new = list(dict.fromkeys(names[index] for index in unknown))
        token = secrets.token_hex(_TOKEN_LENGTH // 2)
        pages = [new[start : start + 1000] for start in range(0, len(new), 1000)]
        self._server.run([_ADD(self._keys, self._table, token, *page) for page in pages])
        self.catch_up()
        return self.assign(names)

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
