"""Co-occurrence rows and the popularity feed, with the bus offsets that they reflect.

Every shard stores, for each partition, the offset up to which it has counted. One script checks
that offset, adds the shard's slice of a batch and moves the offset, so a slice applies once.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from upwell.arrays import Array
from upwell.store.layout import PAIR, SHARDS, first_position
from upwell.store.server import Command, Script, Server, as_dict

META = SHARDS  # the shard of the feeds; it moves last, so its offsets mean "applied everywhere"
RECEIPT_SECONDS = 86_400

# ARGV[1] sources follow it, each as its name, the offset expected and the new one.
_MOVE_OFFSETS = """
local at = 2 + 3 * ARGV[1]
for i = 2, at - 1, 3 do
  if (redis.call('HGET', KEYS[1], ARGV[i]) or '0') ~= ARGV[i + 1] then return false end
end
for i = 2, at - 1, 3 do redis.call('HSET', KEYS[1], ARGV[i], ARGV[i + 2]) end
"""
_ADD_PAIRS = Script(
    _MOVE_OFFSETS
    + """
local limit, overgrown = tonumber(ARGV[at]), {}
for row = 2, #KEYS do
  if redis.call('APPEND', KEYS[row], ARGV[at + row - 1]) > limit then
    overgrown[#overgrown + 1] = row - 2
  end
end
return overgrown
"""
)
# KEYS: offsets, state, feed, then a hash for each tally.
_ADD_ACTS = Script(
    _MOVE_OFFSETS
    + """
local unsaved = 0
if ARGV[at] ~= '' then
  local position = redis.call('HINCRBY', KEYS[2], 'popularity', 1)
  redis.call('XADD', KEYS[3], string.format('%d-0', position), 'acts', ARGV[at])
  unsaved = redis.call('HINCRBY', KEYS[2], 'unsaved', #ARGV[at] + 256)
end
for i = 4, #KEYS do
  local tally = at + 3 * (i - 4)
  redis.call('HINCRBY', KEYS[i], ARGV[tally + 1], ARGV[tally + 2])
  if ARGV[tally + 3] ~= '0' then redis.call('EXPIRE', KEYS[i], ARGV[tally + 3]) end
end
return unsaved
"""
)
# Only a compaction changes a row's first entry, so a row that still starts the same still holds
# what was read. ARGV: first entry, length read and replacement for each row.
_REPLACE = Script(
    """
for row = 1, #KEYS do
  local first = ARGV[3 * row - 2]
  if redis.call('GETRANGE', KEYS[row], 0, #first - 1) == first then
    local since = redis.call('GETRANGE', KEYS[row], ARGV[3 * row - 1], -1)
    redis.call('SET', KEYS[row], since == '' and ARGV[3 * row] or ARGV[3 * row] .. since)
  end
end
""",
    frees_memory=True,
)


class Move(NamedTuple):
    source: str
    expected: int
    reached: int


class Slice(NamedTuple):
    """One shard's part of a batch."""

    shard: int
    moves: list[Move]
    items: list[int]
    rows: list[bytes]


class OffsetsMovedError(Exception):
    """A shard is not where this batch expected: another consumer was here, or Redis went back."""


class Counts:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._offsets = [server.key(shard, "offsets") for shard in (*range(SHARDS), "meta")]
        self._rows = [server.key(shard, "row:") + b"%d" for shard in range(SHARDS)]

    def offsets(self, sources: Sequence[str]) -> Array:
        """The next offset to count, by shard (META last) and source."""
        if not sources:
            return np.zeros((SHARDS + 1, 0), np.int64)
        replies = self._server.run([("HMGET", key, *sources) for key in self._offsets])
        return np.array([[int(offset or 0) for offset in reply] for reply in replies], np.int64)

    def applied(self, sources: Sequence[str]) -> list[int]:
        return [int(at or 0) for at in self._server.call("HMGET", self._offsets[META], *sources)]

    def all_applied(self) -> dict[str, int]:
        stored = as_dict(self._server.call("HGETALL", self._offsets[META]))
        return {source.decode(): int(offset) for source, offset in stored.items()}

    def are_applied(self, positions: Array) -> bool:
        applied = np.zeros(len(positions), np.bool_)
        for source, offset in self.all_applied().items():
            first = first_position(source)
            applied |= (first <= positions) & (positions < first + offset)
        return bool(applied.all())

    def add_pairs(self, slices: Sequence[Slice], row_limit: int) -> list[int]:
        """Returns the items whose rows now hold more than `row_limit` entries."""
        commands = [
            _ADD_PAIRS(
                [self._offsets[shard], *map(self._rows[shard].__mod__, items)],
                *(len(moves), *chain(*moves), row_limit * PAIR.itemsize, *rows),
            )
            for shard, moves, items, rows in slices
        ]
        replies = self._server.run(commands)
        if None in replies:
            raise OffsetsMovedError
        return [part.items[at] for part, full in zip(slices, replies, strict=True) for at in full]

    def add_acts(
        self, moves: list[Move], acts: bytes, tallies: Mapping[tuple[str, str], int]
    ) -> int:
        """Finish a batch. Returns the bytes on the feed since popularity was last saved.

        A tally is (receipt, outcome); the receipt '' is the namespace's running total.
        """
        keys = [self._offsets[META], *(self._meta(n) for n in ("state", "feed:popularity"))]
        arguments: list[str | int] = []
        for (receipt, outcome), count in tallies.items():
            keys.append(self._meta(f"tally:{receipt}"))
            arguments += (outcome, count, RECEIPT_SECONDS if receipt else 0)
        unsaved = self._server.call(*_ADD_ACTS(keys, len(moves), *chain(*moves), acts, *arguments))
        if unsaved is None:
            raise OffsetsMovedError
        return int(unsaved)

    def tally(self, receipt: str = "") -> dict[str, int]:
        flat = self._server.call("HGETALL", self._meta(f"tally:{receipt}"))
        return {
            name.decode(): int(count) for name, count in zip(flat[::2], flat[1::2], strict=True)
        }

    def rows(self, items: Sequence[int]) -> list[bytes]:
        keys = [self._rows[item % SHARDS] % item for item in items]
        return [row or b"" for row in self._server.get_many(keys)]

    def replace_rows(self, items: list[int], read: list[bytes], compacted: list[bytes]) -> None:
        """Swap the part of each row that was read for its compaction, unless someone else has."""
        shards: dict[int, tuple[list[bytes], list[bytes | int]]] = {}
        for item, old, new in zip(items, read, compacted, strict=True):
            if old:
                keys, arguments = shards.setdefault(item % SHARDS, ([], []))
                keys.append(self._rows[item % SHARDS] % item)
                arguments += (old[: PAIR.itemsize], len(old), new)
        commands: list[Command] = [_REPLACE(keys, *rest) for keys, rest in shards.values()]
        self._server.run(commands)

    def _meta(self, name: str) -> bytes:
        return self._server.key("meta", name)
