"""Each user's event log: the record from which everything else derives."""

import heapq
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np
import orjson

from upwell.arrays import Mask
from upwell.messages import now_ms
from upwell.store.layout import BY_VISITOR, NO_HORIZON, NOTED, RECORD, SHARDS, unpack
from upwell.store.server import Command, Script, Server
from upwell.store.users import by_shard, digest_of, shard_of

_PAGE = 1000

# `guards` holds the users' Guards, and under '' the number of rewrites in the shard. A log that has
# its old length, with no rewrite since, is the log that was read.
# KEYS: guards, activity, then a log and notes for each user.
# ARGV: cuts, now, then id, length, records and notes for each user.
_APPEND = Script("""
local uncut = (redis.call('HGET', KEYS[1], '') or '') == ARGV[1]
local refused, active = {}, {}
for user = 0, #KEYS / 2 - 2 do
  local log, at = KEYS[3 + 2 * user], 3 + 4 * user
  if uncut and redis.call('STRLEN', log) == tonumber(ARGV[at + 1]) then
    redis.call('APPEND', log, ARGV[at + 2])
    if ARGV[at + 3] ~= '' then redis.call('APPEND', KEYS[4 + 2 * user], ARGV[at + 3]) end
    active[#active + 1] = ARGV[2]
    active[#active + 1] = ARGV[at]
  else
    refused[#refused + 1] = user
  end
end
if #active > 0 then redis.call('ZADD', KEYS[2], unpack(active)) end
return refused
""")
# KEYS: guards, activity, log, notes.  ARGV: cuts, id, digest, length, guard, records, notes.
_CUT = Script(
    """
if (redis.call('HGET', KEYS[1], '') or '') ~= ARGV[1]
    or redis.call('STRLEN', KEYS[3]) ~= tonumber(ARGV[4]) then return 0 end
redis.call('HINCRBY', KEYS[1], '', 1)
if ARGV[5] == '' then redis.call('HDEL', KEYS[1], ARGV[3])
else redis.call('HSET', KEYS[1], ARGV[3], ARGV[5]) end
for i = 3, 4 do
  local kept = ARGV[i + 3]
  if kept == '' then redis.call('DEL', KEYS[i]) else redis.call('SET', KEYS[i], kept) end
end
if ARGV[6] == '' then redis.call('ZREM', KEYS[2], ARGV[2]) end
return 1
""",
    frees_memory=True,
)


class Guard(NamedTuple):
    """What admission must know of a user who was trimmed, erased or merged."""

    horizon: int = NO_HORIZON  # events at or before this time are refused
    accounts: tuple[tuple[int, str], ...] = ()  # of a visitor: when it was merged, and into which
    visitors: tuple[str, ...] = ()  # of an account

    @classmethod
    def of(cls, packed: bytes) -> "Guard":
        horizon, accounts, visitors = orjson.loads(packed)
        return cls(horizon, tuple(map(tuple, accounts)), tuple(visitors))

    def account_at(self, time: int) -> str:
        """The account that last claimed the visitor before this time, or else the first one."""
        return self.accounts[max(0, bisect(self.accounts, (time, "")) - 1)][1]


def is_account(log: bytes, profile: bytes) -> bool:
    flags = np.frombuffer(log, RECORD)["flags"]
    return bool(profile) or not (flags & BY_VISITOR).all()


@dataclass(frozen=True)
class OpenLogs:
    """Logs as they were read. A write through them is refused if they have changed since."""

    users: Sequence[str]
    logs: list[bytes]
    guards: dict[int, Guard]  # by index, for the few users who have one
    shards: dict[int, list[int]]
    cuts: dict[int, bytes]

    def guard(self, index: int) -> Guard:
        return self.guards.get(index, Guard())


class History(NamedTuple):
    user: str
    log: bytes
    notes: bytes  # a JSON line for each NOTED record

    def only(self, kept: Mask) -> "History":
        records, lines = unpack(self.log, RECORD), self.notes.splitlines(keepends=True)
        noted = kept[records["flags"] & NOTED > 0].tolist()
        return History(self.user, records[kept].tobytes(), b"".join(compress(lines, noted)))


class _ShardKeys(NamedTuple):
    guards: bytes
    activity: bytes  # users by the time of their last admitted event
    log: bytes  # a prefix
    notes: bytes  # a prefix


class Logs:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._keys = [
            _ShardKeys(*(server.key(shard, n) for n in ("guards", "activity", "log:", "notes:")))
            for shard in range(SHARDS)
        ]

    def reading(self, user: str) -> Command:
        return ("GET", self._keys[shard_of(digest_of(user))].log + user.encode())

    def open(self, users: Sequence[str]) -> OpenLogs:
        digests = list(map(digest_of, users))
        shards = by_shard(digests)
        commands: list[Command] = []
        for shard, indices in shards.items():
            keys = self._keys[shard]
            commands.append(("HMGET", keys.guards, "", *[digests[index] for index in indices]))
            commands.append(("MGET", *[keys.log + users[index].encode() for index in indices]))
        replies = iter(self._server.run(commands))
        opened = OpenLogs(users, [b""] * len(users), {}, shards, {})
        for shard, indices in shards.items():
            (cuts, *guards), logs = next(replies), next(replies)
            opened.cuts[shard] = cuts or b""
            for index, log, guard in zip(indices, logs, guards, strict=True):
                if log:
                    opened.logs[index] = log
                if guard:
                    opened.guards[index] = Guard.of(guard)
        return opened

    def append(self, opened: OpenLogs, records: list[bytes], notes: list[bytes]) -> list[int]:
        """Add to each user's log. Returns the indices of those that had changed, and are not."""
        commands, pages, now = [], [], now_ms()
        for shard, indices in opened.shards.items():
            prefixes = self._keys[shard]
            writers = [index for index in indices if records[index]]
            for start in range(0, len(writers), _PAGE):
                pages.append(writers[start : start + _PAGE])
                keys = [prefixes.guards, prefixes.activity]
                arguments: list[bytes | int] = []
                for index in pages[-1]:
                    user = opened.users[index].encode()
                    keys += (prefixes.log + user, prefixes.notes + user)
                    arguments += (user, len(opened.logs[index]), records[index], notes[index])
                commands.append(_APPEND(keys, opened.cuts[shard], now, *arguments))
        replies = self._server.run(commands)
        return [page[at] for page, refused in zip(pages, replies, strict=True) for at in refused]

    def rewrite(self, opened: OpenLogs, guard: Guard, kept: History) -> bool:
        """Replace the one opened log and its guard, unless either has changed."""
        ((shard, cuts),) = opened.cuts.items()
        keys, user = self._keys[shard], kept.user.encode()
        command = _CUT(
            [keys.guards, keys.activity, keys.log + user, keys.notes + user],
            *(cuts, user, digest_of(kept.user), len(opened.logs[0])),
            *(b"" if guard == Guard() else orjson.dumps(tuple(guard)), kept.log, kept.notes),
        )
        return bool(self._server.call(*command))

    def guard(self, user: str) -> Guard:
        return self.open([user]).guard(0)

    def change_guard(self, user: str, change: Callable[[Guard], Guard]) -> None:
        while True:
            opened = self.open([user])
            if (guard := change(opened.guard(0))) == opened.guard(0):
                return
            (history,) = self.histories([user])
            if history.log == opened.logs[0] and self.rewrite(opened, guard, history):
                return

    def histories(self, users: Sequence[str], *, with_notes: bool = True) -> list[History]:
        shards = by_shard(list(map(digest_of, users)))
        commands: list[Command] = []
        for shard, indices in shards.items():
            keys = self._keys[shard]
            prefixes = (keys.log, keys.notes) if with_notes else (keys.log,)
            commands.append(("MGET", *[p + users[i].encode() for p in prefixes for i in indices]))
        found = {}
        for indices, values in zip(shards.values(), self._server.run(commands), strict=True):
            for at, index in enumerate(indices):
                notes = values[len(indices) + at] if with_notes else None
                found[index] = History(users[index], values[at] or b"", notes or b"")
        return [found[index] for index in range(len(users))]

    def scan(self, *, with_notes: bool) -> Iterator[list[History]]:
        """Every user's history once, in pages, from the most recently active user back."""
        indexes = [self._activity(keys.activity) for keys in self._keys]
        page = []
        for _, user in heapq.merge(*indexes, reverse=True):
            page.append(user.decode())
            if len(page) == _PAGE:
                yield self.histories(page, with_notes=with_notes)
                page = []
        yield self.histories(page, with_notes=with_notes)

    def last_active_between(self, since: int, until: int) -> Iterator[list[str]]:
        for keys in self._keys:
            users = self._server.call("ZRANGE", keys.activity, f"({since}", until, "BYSCORE")
            for start in range(0, len(users), _PAGE):
                yield [user.decode() for user in users[start : start + _PAGE]]

    def _activity(self, key: bytes) -> list[tuple[float, bytes]]:
        # Paging by rank would miss users who become active meanwhile; a scan does not.
        latest: dict[bytes, bytes] = {}
        for page in self._server.scan("ZSCAN", key):
            latest |= page
        return sorted(zip(map(float, latest.values()), latest, strict=True), reverse=True)
