"""Redis Streams as the bus: one partition a topic, and many messages an entry.

An entry's id is the offset just past its last message, so offsets count messages, as in Kafka.
"""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import compress, groupby
from operator import itemgetter
from typing import Any

import orjson

from upwell.base.paging import pages_of
from upwell.bus.base import Chunk, Letters, Offsets, Resume, source_name
from upwell.errors import UnavailableError
from upwell.schema.messages import DEAD_LETTERS, KINDS, Kind
from upwell.schema.receipts import RECEIPT_KEY
from upwell.store.lease import Lease
from upwell.store.server import Command, Script, Server

log = logging.getLogger(__name__)

MAX_BACKLOG = 1_000_000
MAX_DEAD_LETTERS = 100_000
_LETTERS_KEPT_MS = 30 * 86_400_000
_ENTRY_MESSAGES = 2_000
_BATCH_MESSAGES = 50_000
_LEASE_SECONDS = 4.0

# KEYS: stream, its ends.  ARGV: backlog limit, then count, key and lines for each entry.
_PUBLISH = Script("""
local ends = redis.call('HMGET', KEYS[2], 'published', 'applied')
local offset = tonumber(ends[1]) or 0
if offset - (tonumber(ends[2]) or 0) > tonumber(ARGV[1]) then return false end
local time = redis.call('TIME')
local now = string.format('%d', time[1] * 1000 + math.floor(time[2] / 1000))
for i = 2, #ARGV, 3 do
  offset = redis.call('HINCRBY', KEYS[2], 'published', ARGV[i])
  redis.call('XADD', KEYS[1], string.format('%d-0', offset),
    'time', now, 'key', ARGV[i + 1], 'lines', ARGV[i + 2])
end
return offset
""")
_TRIM = Script(
    """
if ARGV[2] == '0' then redis.call('XTRIM', KEYS[1], 'MINID', ARGV[1] .. '-1') end
redis.call('HSET', KEYS[2], 'applied', ARGV[1])
""",
    frees_memory=True,
)


def holding_the_stream(server: Server) -> Lease:
    """While this is held, the stream keeps what has been applied."""
    return Lease(server, "maintenance", 30)


class StreamsBus:
    def __init__(self, server: Server) -> None:
        self._server = server

    def publish(self, kind: Kind, messages: Sequence[tuple[bytes, bytes]]) -> Offsets:
        arguments: list[bytes | int] = []
        for key, run in groupby(messages, _receipt_key):
            for payloads in pages_of(map(itemgetter(1), run), _ENTRY_MESSAGES):
                lines = b"\n".join(payloads)
                if lines.count(b"\n") >= len(payloads):  # in JSON, a raw newline is only spacing
                    lines = b"\n".join(payload.replace(b"\n", b" ") for payload in payloads)
                arguments += (len(payloads), key, lines)
        end = self._server.call(*_PUBLISH(_keys(self._server, kind), MAX_BACKLOG, *arguments))
        if end is None:
            raise UnavailableError(f"the consumer is over {MAX_BACKLOG:,} {kind} behind")
        return {_source(kind): end}

    def bury(self, letters: Sequence[bytes]) -> None:
        adding = ("XADD", self._server.key("bus", DEAD_LETTERS), "MAXLEN", "~", MAX_DEAD_LETTERS)
        self._server.run([(*adding, "*", "letter", letter) for letter in letters])

    def dead_letters(self) -> Iterator[bytes]:
        return (letter for page in self._letters() for letter in page.values())

    def drop_letters(self, chosen: Callable[[list[bytes]], list[bool]]) -> None:
        for page in self._letters():
            if ids := list(compress(page, chosen(list(page.values())))):
                self._server.call("XDEL", self._server.key("bus", DEAD_LETTERS), *ids)

    def drop_old_letters(self, now: int) -> None:
        key = self._server.key("bus", DEAD_LETTERS)
        self._server.call("XTRIM", key, "MINID", now - _LETTERS_KEPT_MS)

    def last_letters(self, count: int) -> Letters:
        key = self._server.key("bus", DEAD_LETTERS)
        last, held = self._server.run([("XREVRANGE", key, "+", "-", "COUNT", count), ("XLEN", key)])
        return Letters(held, [(int(at.split(b"-")[0]), letter) for at, (_, letter) in last])

    def backlog(self, applied: Offsets) -> Offsets:
        ends = self._server.run(
            [("HGET", _keys(self._server, kind)[1], "published") for kind in KINDS]
        )
        sources = zip(map(_source, KINDS), ends, strict=True)
        return {source: max(0, int(end or 0) - applied.get(source, 0)) for source, end in sources}

    def mend_ends(self, applied: Offsets) -> None:
        """After a restore: a backup may have counted messages that came too late to be copied."""
        for kind in KINDS:
            (stream, ends), reached = _keys(self._server, kind), applied.get(_source(kind), 0)
            last = self._server.call("XREVRANGE", stream, "+", "-", "COUNT", 1)
            published = max(reached, int(last[0][0][:-2]) if last else 0)
            self._server.call("HSET", ends, "published", published, "applied", reached)

    def reader(self, resume: Resume) -> "StreamsReader":
        return StreamsReader(self._server, resume)

    def close(self) -> None:
        """The connection belongs to the store."""

    def _letters(self) -> Iterator[dict[bytes, bytes]]:
        """In pages, by their entries' ids."""
        key, start = self._server.key("bus", DEAD_LETTERS), b"-"
        while entries := self._server.call("XRANGE", key, start, "+", "COUNT", 500):
            yield {entry_id: letter for entry_id, (_, letter) in entries}
            start = b"(" + entries[-1][0]


class StreamsReader:
    """One consumer reads while the others stand by; the store's offsets keep an overlap safe."""

    def __init__(self, server: Server, resume: Resume) -> None:
        self._server = server
        self._resume = resume
        self._keys = {_source(kind): _keys(server, kind) for kind in KINDS}
        self._lease = Lease(server, "streams", _LEASE_SECONDS)
        self._hold = holding_the_stream(server)
        self._renew_at = 0.0
        self._committed: Offsets = {}
        self.positions: Offsets = {}

    def poll(self, seconds: float) -> list[Chunk]:
        if time.monotonic() >= self._renew_at:
            if not self._lease.take():
                self.rewind()
                time.sleep(seconds)
                return []
            self._renew_at = time.monotonic() + _LEASE_SECONDS / 4
        self.positions = self.positions or self._resume(list(self._keys))
        streams = [stream for stream, _ in self._keys.values()]
        starts = [self.positions[source] for source in self._keys]
        waiting = ("XREAD", "COUNT", 1, "BLOCK", max(1, int(seconds * 1000)), "STREAMS")
        commands: list[Command] = [(*waiting, *streams, *starts)]
        for stream, start in zip(streams, starts, strict=True):
            commands.append(("XRANGE", stream, start + 1, start + _BATCH_MESSAGES))
        firsts, *replies = self._server.run(commands)
        # After a long gap, the next entry lies beyond the range.
        replies = [
            own or dict(firsts or ()).get(s) for s, own in zip(streams, replies, strict=True)
        ]
        chunks = [
            _chunk(kind, start, entries)
            for kind, start, entries in zip(KINDS, starts, replies, strict=True)
            if entries
        ]
        for chunk in chunks:
            if chunk.offsets[0] > chunk.start:
                span = f"{chunk.start} to {chunk.offsets[0] - 1}"
                missing = f"the {chunk.kind} stream no longer holds offsets {span}"
                log.error("Redis needs messages that are lost: %s", missing)
                StreamsBus(self._server).bury(
                    [orjson.dumps({"reason": missing, "kind": chunk.kind})]
                )
        self.positions |= {chunk.source: chunk.end for chunk in chunks}
        return chunks

    def rewind(self) -> None:
        self.positions = {}

    def commit(self) -> None:
        moved = self.positions.items() - self._committed.items()
        if moved:
            held = self._server.call("EXISTS", self._hold.key)
            self._server.run([_TRIM(self._keys[source], at, held) for source, at in moved])
            self._committed = {} if held else dict(self.positions)

    def close(self) -> None:
        self._lease.release()


def _receipt_key(message: tuple[bytes, bytes]) -> bytes:
    """No other key is ever read."""
    return message[0] if message[0].startswith(RECEIPT_KEY) else b""


def _source(kind: Kind) -> str:
    return source_name(kind, "redis", 0)


def _keys(server: Server, kind: Kind) -> list[bytes]:
    return [server.key("bus", kind), server.key("bus", f"{kind}:ends")]


def _chunk(kind: Kind, start: int, entries: list[Any]) -> Chunk:
    offsets: list[int] = []
    times: list[int] = []
    keys: list[bytes] = []
    payloads: list[bytes] = []
    for entry_id, (_, published, _, key, _, lines) in entries:
        messages, end = lines.split(b"\n"), int(entry_id[:-2])
        offsets += range(end - len(messages), end)
        times += [int(published)] * len(messages)
        keys += [key] * len(messages)
        payloads += messages
    return Chunk(kind, _source(kind), start, offsets[-1] + 1, offsets, times, keys, payloads)
