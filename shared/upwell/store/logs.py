"""Each owner's event log: the record from which everything else derives."""

import heapq
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Mask
from upwell.base.paging import pages_of
from upwell.schema.layout import BY_VISITOR, NOTED, RECORD, SHARDS, Runs, unpack
from upwell.schema.messages import now_ms
from upwell.schema.owners import Owner, by_shard, digest_of, shard_of
from upwell.store.marks import NO_MARKS, Marks
from upwell.store.server import Command, Script, Server

_PAGE = 1000
_KINDS = (b"a", b"v")  # in keys and fields, by `Owner.is_visitor`

# `marks` holds the owners' Marks, and under '' the shard's version: the number of its rewrites. A
# log that has its old length, with no rewrite since, is the log that was read.
# KEYS: marks, the accounts' and the visitors' activity, then a log and notes for each owner.
# ARGV: version, now, then whether a visitor, id, length, records and notes for each owner.
# Returns for each owner the length of notes that were added to, or else 0, or -1 if refused.
_APPEND = Script("""
local unchanged = (redis.call('HGET', KEYS[1], '') or '') == ARGV[1]
local results, active = {}, {{}, {}}
for owner = 1, (#KEYS - 3) / 2 do
  local log, at, result = KEYS[2 + 2 * owner], 5 * owner - 2, -1
  if unchanged and redis.call('STRLEN', log) == tonumber(ARGV[at + 2]) then
    result = ARGV[at + 4] == '' and 0 or redis.call('APPEND', KEYS[3 + 2 * owner], ARGV[at + 4])
    redis.call('APPEND', log, ARGV[at + 3])
    local own = active[ARGV[at] + 1]
    own[#own + 1] = ARGV[2]
    own[#own + 1] = ARGV[at + 1]
  end
  results[owner] = result
end
for kind, own in ipairs(active) do
  if #own > 0 then redis.call('ZADD', KEYS[1 + kind], unpack(own)) end
end
return results
""")
# KEYS: marks, activity, log, notes.
# ARGV: version, id, field, length, marks and, if they change, the records and notes.
_REWRITE = Script(
    """
if (redis.call('HGET', KEYS[1], '') or '') ~= ARGV[1]
    or redis.call('STRLEN', KEYS[3]) ~= tonumber(ARGV[4]) then return 0 end
redis.call('HINCRBY', KEYS[1], '', 1)
if ARGV[5] == '' then redis.call('HDEL', KEYS[1], ARGV[3])
else redis.call('HSET', KEYS[1], ARGV[3], ARGV[5]) end
for i = 6, #ARGV do
  local key = KEYS[i - 3]
  if ARGV[i] == '' then redis.call('DEL', key) else redis.call('SET', key, ARGV[i]) end
end
if ARGV[6] == '' then redis.call('ZREM', KEYS[2], ARGV[2]) end
return 1
""",
    frees_memory=True,
)


@dataclass(frozen=True)
class OpenLogs:
    """Logs as they were read. A write through them is refused if they have changed since."""

    owners: Sequence[Owner]
    logs: list[bytes]
    marked: dict[int, Marks]  # by index, for the few owners who have marks
    shards: dict[int, list[int]]
    versions: dict[int, bytes]

    def marks(self, index: int) -> Marks:
        return self.marked.get(index, NO_MARKS)


class History(NamedTuple):
    owner: Owner
    log: bytes = b""
    notes: bytes = b""  # a JSON line for each NOTED record

    @property
    def records(self) -> Array:
        return unpack(self.log, RECORD)

    def lines(self) -> dict[int, bytes]:
        """Each note, by the index of its record."""
        noted = np.flatnonzero(self.records["flags"] & NOTED).tolist()
        return dict(zip(noted, self.notes.splitlines(keepends=True), strict=True))

    def only(self, kept: Mask) -> "History":
        records, lines = self.records, self.notes.splitlines(keepends=True)
        noted = kept[records["flags"] & NOTED > 0].tolist()
        return History(self.owner, records[kept].tobytes(), b"".join(compress(lines, noted)))


class ShardKeys(NamedTuple):
    """Each pair is the accounts' and the visitors'."""

    marks: bytes
    activity: tuple[bytes, ...]  # ids by the time of their last admitted event
    log_prefixes: tuple[bytes, ...]
    notes_prefixes: tuple[bytes, ...]

    @classmethod
    def of(cls, server: Server, shard: int) -> "ShardKeys":
        def pair(name: str, ending: bytes = b"") -> tuple[bytes, ...]:
            return tuple(server.key(shard, f"{name}-") + kind + ending for kind in _KINDS)

        return cls(
            server.key(shard, "marks"), pair("active"), pair("log", b":"), pair("notes", b":")
        )

    def log(self, owner: Owner) -> bytes:
        return self.log_prefixes[owner.is_visitor] + owner.id.encode()

    def notes(self, owner: Owner) -> bytes:
        return self.notes_prefixes[owner.is_visitor] + owner.id.encode()


def marks_field(digest: bytes, is_visitor: bool) -> bytes:
    return _KINDS[is_visitor] + digest


class Logs:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._keys = [ShardKeys.of(server, shard) for shard in range(SHARDS)]

    def keys_of(self, user: str) -> ShardKeys:
        return self._keys[shard_of(digest_of(user))]

    def reading(self, owner: Owner) -> Command:
        return ("GET", self.keys_of(owner.id).log(owner))

    def open(self, owners: Sequence[Owner], *, with_logs: bool = True) -> OpenLogs:
        digests = [digest_of(owner.id) for owner in owners]
        opened = OpenLogs(owners, [b""] * len(owners), {}, by_shard(digests), {})
        commands: list[Command] = []
        for shard, indices in opened.shards.items():
            keys = self._keys[shard]
            fields = [marks_field(digests[index], owners[index].is_visitor) for index in indices]
            commands.append(("HMGET", keys.marks, "", *fields))
            if with_logs:
                commands.append(("MGET", *[keys.log(owners[index]) for index in indices]))
        replies = iter(self._server.run(commands))
        for shard, indices in opened.shards.items():
            version, *marks = next(replies)
            opened.versions[shard] = version or b""
            for index, packed in compress(zip(indices, marks, strict=True), marks):
                opened.marked[index] = Marks.of(packed)
            for index, log in zip(indices, next(replies), strict=True) if with_logs else ():
                opened.logs[index] = log or b""
        return opened

    def marks(self, owners: Sequence[Owner]) -> list[Marks]:
        return list(map(self.open(owners, with_logs=False).marks, range(len(owners))))

    def append(
        self, opened: OpenLogs, records: list[bytes], notes: list[bytes]
    ) -> tuple[list[int], Array]:
        """Add to each owner's log.

        Returns the indices of the logs that had changed, and so were left alone; and the size of
        each owner's notes, where they grew.
        """
        commands, writers, now = [], [], now_ms()
        for shard, indices in opened.shards.items():
            own = self._keys[shard]
            for page in pages_of((index for index in indices if records[index]), _PAGE):
                writers += page
                keys = [own.marks, *own.activity]
                arguments: list[bytes | str | int] = []
                for index in page:
                    owner, length = opened.owners[index], len(opened.logs[index])
                    keys += (own.log(owner), own.notes(owner))
                    arguments += (+owner.is_visitor, owner.id, length, records[index], notes[index])
                commands.append(_APPEND(keys, opened.versions[shard], now, *arguments))
        results = np.zeros(len(records), np.int64)
        results[writers] = [result for page in self._server.run(commands) for result in page]
        return np.flatnonzero(results < 0).tolist(), results

    def rewrite(self, opened: OpenLogs, marks: Marks, kept: History | None = None) -> bool:
        """Replace the one opened owner's marks, and history, unless either has changed."""
        ((shard, version),), (owner,) = opened.versions.items(), opened.owners
        keys, field = self._keys[shard], marks_field(digest_of(owner.id), owner.is_visitor)
        command = _REWRITE(
            [keys.marks, keys.activity[owner.is_visitor], keys.log(owner), keys.notes(owner)],
            *(version, owner.id, field, len(opened.logs[0]), marks.packed()),
            *((kept.log, kept.notes) if kept else ()),
        )
        return bool(self._server.call(*command))

    def change(
        self, owner: Owner, change: Callable[[History, Marks], tuple[History, Marks]]
    ) -> tuple[History, History]:
        """Run `change` until its result is stored. Returns the history before and after."""
        while True:
            opened, (history,) = self.open([owner]), self.histories([owner])
            if history.log == opened.logs[0]:
                kept, marks = change(history, opened.marks(0))
                if (kept, marks) == (history, opened.marks(0)) or self.rewrite(opened, marks, kept):
                    return history, kept

    def change_marks(self, owner: Owner, change: Callable[[Marks], Marks]) -> Marks:
        """Returns the marks that were replaced."""
        while True:
            opened = self.open([owner])
            if (marks := change(opened.marks(0))) == opened.marks(0) or self.rewrite(opened, marks):
                return opened.marks(0)

    def histories(self, owners: Sequence[Owner], *, with_notes: bool = True) -> list[History]:
        shards = by_shard([digest_of(owner.id) for owner in owners])
        commands: list[Command] = []
        for shard, indices in shards.items():
            keys = self._keys[shard]
            parts = (keys.log, keys.notes) if with_notes else (keys.log,)
            commands.append(("MGET", *[part(owners[i]) for part in parts for i in indices]))
        found = {}
        for indices, values in zip(shards.values(), self._server.run(commands), strict=True):
            for at, index in enumerate(indices):
                notes = values[len(indices) + at] if with_notes else None
                found[index] = History(owners[index], values[at] or b"", notes or b"")
        return [found[index] for index in range(len(owners))]

    def scan(self, *, with_notes: bool) -> Iterator[list[History]]:
        """Every event that is stored throughout the scan, once, in pages of histories.

        A merge copies a visitor's events to an account, and only then drops them. So the visitors
        are read first, and the accounts are listed afterwards, less what the visitors showed.
        """
        seen = [np.empty(0, np.uint64)]
        for owners in pages_of(self.owners(is_visitor=True), _PAGE):
            yield (page := self.histories(owners, with_notes=with_notes))
            seen.append(_serials(Runs.of([history.log for history in page], RECORD).entries))
        serials = np.sort(np.concatenate(seen))
        del seen
        for owners in pages_of(self.owners(is_visitor=False), _PAGE):
            page = self.histories(owners, with_notes=with_notes)
            yield _without(page, serials) if len(serials) else page

    def latest(self) -> Iterator[list[History]]:
        """Logs in pages, from the most recently active owner back. A merge may hide a few."""
        indexes = [
            sorted(((at, Owner(user, is_visitor)) for user, at in active.items()), reverse=True)
            for is_visitor in (False, True)
            for active in self._activity(is_visitor)
        ]
        for page in pages_of(heapq.merge(*indexes, reverse=True), _PAGE):
            yield self.histories([owner for _, owner in page], with_notes=False)

    def owners(self, *, is_visitor: bool) -> Iterator[Owner]:
        """The accounts, or the visitors, that have a log."""
        return (Owner(user, is_visitor) for active in self._activity(is_visitor) for user in active)

    def visitors_idle_since(self, time: int) -> Iterator[Owner]:
        for keys in self._keys:
            users = self._server.call("ZRANGE", keys.activity[True], "-inf", time, "BYSCORE")
            yield from (Owner(user.decode(), True) for user in users)

    def last_active(self, owners: Sequence[Owner]) -> list[int]:
        """When each owner's last event was admitted, or 0."""
        commands = [("ZSCORE", self.keys_of(o.id).activity[o.is_visitor], o.id) for o in owners]
        return [int(float(score or 0)) for score in self._server.run(commands)]

    def _activity(self, is_visitor: bool) -> Iterator[dict[str, float]]:
        """By shard. Paging by rank, unlike a scan, would miss those who act meanwhile."""
        for keys in self._keys:
            pages = self._server.scan("ZSCAN", keys.activity[is_visitor])
            yield {user.decode(): float(at) for page in pages for user, at in page.items()}


def _serials(records: Array) -> Array:
    """A number that a record keeps when it moves, and that no other record has."""
    return np.asarray(records["identity"] ^ records["position"].astype(np.uint64))


def _without(page: list[History], serials: Array) -> list[History]:
    """Less the records that came from a visitor and have one of these sorted serials."""
    records, starts = Runs.of([history.log for history in page], RECORD)
    own = _serials(records)
    repeated = serials.take(serials.searchsorted(own), mode="clip") == own
    repeated &= records["flags"] & BY_VISITOR > 0
    for index in np.unique(starts.searchsorted(np.flatnonzero(repeated), "right") - 1).tolist():
        page[index] = page[index].only(~repeated[starts[index] : starts[index + 1]])
    return page
