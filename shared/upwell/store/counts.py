"""Co-occurrence rows and the popularity feed, with the bus offsets that they reflect.

Every shard stores, for each partition, the offset up to which it has counted. One script checks
that offset, adds the shard's slice of a batch and moves the offset, so a slice applies once.
Offsets and rows belong to a generation, so that a rebuild can count beside the live ones.
"""

from collections.abc import Mapping, Sequence
from itertools import chain, compress
from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array
from upwell.schema.layout import PAIR, SHARDS, first_position
from upwell.store.feeds import ADD_TO_FEED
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
# Votes on the rating scale are stored, and given, as numbers between spaces.
_ADD_TO_VOTES = """
local function add_to_votes(state, votes)
  local held, sums = string.gmatch(redis.call('HGET', state, 'ratings') or '', '%d+'), {}
  for vote in string.gmatch(votes, '%S+') do
    sums[#sums + 1] = string.format('%d', math.max(0, (held() or 0) + vote))
  end
  if #sums > 0 then redis.call('HSET', state, 'ratings', table.concat(sums, ' ')) end
end
"""
_ADD_VOTES = Script(_ADD_TO_VOTES + "add_to_votes(KEYS[1], ARGV[1])", frees_memory=True)
# KEYS: offsets, state, feed, then a hash for each tally. ARGV ends with votes and the generation.
_ADD_ACTS = Script(
    ADD_TO_FEED
    + _ADD_TO_VOTES
    + "if (redis.call('HGET', KEYS[2], 'generation') or '0') ~= ARGV[#ARGV] then return false end"
    + _MOVE_OFFSETS
    + """
add_to_votes(KEYS[2], ARGV[#ARGV - 1])
local unsaved = 0
if ARGV[at] ~= '' then
  add_to_feed(KEYS[2], KEYS[3], 'popularity', ARGV[at])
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
_APPLIED = Script(
    """
local prefix = (redis.call('HGET', KEYS[2], 'generation') or '0') .. '/'
for i = 1, #ARGV do ARGV[i] = redis.call('HGET', KEYS[1], prefix .. ARGV[i]) end
return ARGV
""",
    frees_memory=True,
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


def before(offsets: Mapping[str, int], positions: Array) -> Array:
    """Which of these bus positions lie before their source's offset."""
    found = np.zeros(len(positions), np.bool_)
    for source, offset in offsets.items():
        first = first_position(source)
        found |= (first <= positions) & (positions < first + offset)
    return found


class Counts:
    def __init__(self, server: Server, generation: int = 0) -> None:
        self._server = server
        self.generation = generation
        self._prefix = f"{generation}/"
        self._offsets = [server.key(shard, "counted") for shard in (*range(SHARDS), "meta")]
        self._rows = [server.key(shard, f"row:{generation}:") + b"%d" for shard in range(SHARDS)]

    def offsets(self, sources: Sequence[str]) -> Array:
        """The next offset to count, by shard (META last) and source."""
        if not (fields := [self._prefix + source for source in sources]):
            return np.zeros((SHARDS + 1, 0), np.int64)
        replies = self._server.run([("HMGET", key, *fields) for key in self._offsets])
        return np.array([[int(offset or 0) for offset in reply] for reply in replies], np.int64)

    def applied(self, sources: Sequence[str]) -> list[int]:
        """In whichever generation is live."""
        command = _APPLIED([self._offsets[META], self._meta("state")], *sources)
        return [int(offset or 0) for offset in self._server.call(*command)]

    def all_applied(self, *, of_this_generation: bool = False) -> dict[str, int]:
        flat, live = self._server.run(
            [("HGETALL", self._offsets[META]), ("HGET", self._meta("state"), "generation")]
        )
        prefix = self._prefix if of_this_generation else f"{int(live or 0)}/"
        fields = ((field.decode(), int(offset)) for field, offset in as_dict(flat).items())
        return {field.removeprefix(prefix): at for field, at in fields if field.startswith(prefix)}

    def start_at(self, offsets: Mapping[str, int]) -> None:
        if pairs := [
            part for source, at in offsets.items() for part in (self._prefix + source, at)
        ]:
            self._server.run([("HSET", key, *pairs) for key in self._offsets])

    def delete(self, item_count: int) -> None:
        self.drop_rows(range(item_count))
        if fields := [
            self._prefix + source for source in self.all_applied(of_this_generation=True)
        ]:
            self._server.run([("HDEL", key, *fields) for key in self._offsets])

    def drop_rows(self, items: Sequence[int]) -> None:
        for start in range(0, len(items), 2000):
            page = items[start : start + 2000]
            self._server.run([("UNLINK", self._rows[item % SHARDS] % item) for item in page])

    def add_pairs(self, slices: Sequence[Slice], row_limit: int) -> list[int]:
        """Returns the items whose rows now hold more than `row_limit` entries."""
        commands = [
            _ADD_PAIRS(
                [self._offsets[shard], *map(self._rows[shard].__mod__, items)],
                *(*self._moving(moves), row_limit * PAIR.itemsize, *rows),
            )
            for shard, moves, items, rows in slices
        ]
        replies = self._server.run(commands)
        if None in replies:
            raise OffsetsMovedError
        return [part.items[at] for part, full in zip(slices, replies, strict=True) for at in full]

    def add_acts(
        self, moves: list[Move], acts: bytes, votes: bytes, tallies: Mapping[tuple[str, str], int]
    ) -> int:
        """Finish a batch. Returns the bytes on the feed since popularity was last saved.

        A tally is (receipt, outcome); the receipt '' is the namespace's running total.
        """
        keys = [self._offsets[META], *(self._meta(n) for n in ("state", "feed:popularity"))]
        arguments: list[str | int] = []
        for (receipt, outcome), count in tallies.items():
            keys.append(self._meta(f"tally:{receipt}"))
            arguments += (outcome, count, RECEIPT_SECONDS if receipt else 0)
        unsaved = self._server.call(
            *_ADD_ACTS(keys, *self._moving(moves), acts, *arguments, votes, self.generation)
        )
        if unsaved is None:
            raise OffsetsMovedError
        return int(unsaved)

    def add_votes(self, votes: bytes) -> None:
        self._server.call(*_ADD_VOTES([self._meta("state")], votes))

    def take_tallies(self, receipts: Sequence[str]) -> list[dict[str, int]]:
        """Each receipt's outcomes, which are then dropped."""
        keys = [self._meta(f"tally:{receipt}") for receipt in receipts]
        found = list(map(_counts_in, self._server.run([("HGETALL", key) for key in keys])))
        self._server.run([("DEL", key) for key in compress(keys, found)])
        return found

    def tally(self) -> dict[str, int]:
        """The namespace's running totals."""
        return _counts_in(self._server.call("HGETALL", self._meta("tally:")))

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

    def _moving(self, moves: list[Move]) -> list[object]:
        parts = [(self._prefix + source, expected, reached) for source, expected, reached in moves]
        return [len(moves), *chain.from_iterable(parts)]

    def _meta(self, name: str) -> bytes:
        return self._server.key("meta", name)


def _counts_in(flat: list[bytes]) -> dict[str, int]:
    return {name.decode(): int(count) for name, count in as_dict(flat).items()}
