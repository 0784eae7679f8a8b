"""A portable copy of a namespace's record: everything that a rebuild cannot make again.

The file is gzip over Redis commands, each with a key's shard and name in place of the key, so it
loads into any server and namespace. Offsets are read first, and the id tables last: whatever
consumers add meanwhile is then both covered by the tables and still on the copied stream. Marks
follow the logs, so they show every merge and erasure that a copied log has been through.
"""

import gzip
import zlib
from collections.abc import Iterator
from itertools import chain, product
from pathlib import Path
from typing import Any

import hiredis

from upwell.errors import UpwellError
from upwell.schema.layout import FORMAT, SHARDS
from upwell.schema.messages import KINDS, now_ms
from upwell.schema.owners import digest_of, shard_of
from upwell.store.logs import History, Logs
from upwell.store.server import Command, Server, name_in
from upwell.store.store import Store

_HEADER, _END = b"upwell-backup", b"end"
_WRITES = {b"DEL", b"SET", b"HSET", b"RPUSH", b"SADD", b"ZADD", b"XADD"}
_KEPT_STATE = ("clock", "began", "learning", "flagged", "erased_at")
_PAGE = 1000

Place = tuple[int | str, str]


def write_backup(store: Store, path: Path) -> None:
    with gzip.open(path, "wb", compresslevel=1) as file:
        for command in chain([(_HEADER, FORMAT)], _record(store), [(_END,)]):
            file.write(hiredis.pack_command(command))


def check_backup(path: Path) -> None:
    for _ in _commands_in(path):
        pass


def load_backup(server: Server, path: Path) -> int:
    """Returns the format of what it loaded."""
    batch: list[Command] = []
    commands = _commands_in(path)
    _, stored_format = next(commands)
    for name, shard, key, *arguments in commands:
        batch.append((name, server.key(shard.decode(), key.decode()), *arguments))
        if len(batch) == _PAGE or len(arguments) > 100:
            server.run(batch)
            batch = []
    server.run(batch)
    return int(stored_format)


def copy_of(server: Server, place: Place) -> Iterator[Command]:
    """The commands that make a key what it is now."""
    key = server.key(*place)
    yield ("DEL", *place)
    match server.call("TYPE", key):
        case b"string":
            yield ("SET", *place, server.call("GET", key) or b"")
        case b"hash":
            for page in filter(None, server.scan("HSCAN", key)):
                yield ("HSET", *place, *chain(*page.items()))
        case b"zset":
            for page in filter(None, server.scan("ZSCAN", key)):
                yield ("ZADD", *place, *chain(*zip(page.values(), page, strict=True)))
        case b"set":
            members = server.call("SMEMBERS", key)
            for at in range(0, len(members), _PAGE):
                yield ("SADD", *place, *members[at : at + _PAGE])
        case b"list":
            for at in range(0, server.call("LLEN", key), _PAGE):
                yield ("RPUSH", *place, *server.call("LRANGE", key, at, at + _PAGE - 1))
        case b"stream":
            start = b"-"
            while entries := server.call("XRANGE", key, start, "+", "COUNT", 100):
                yield from (("XADD", *place, entry_id, *fields) for entry_id, fields in entries)
                start = b"(" + entries[-1][0]


def _record(store: Store) -> Iterator[Command]:
    server = store.server
    if offsets := store.counts.all_applied():
        fields = {f"0/{source}": offset for source, offset in offsets.items()}
        yield ("HSET", "meta", "counted", *chain(*fields.items()))
    yield from copy_of(server, ("meta", "tally:"))
    for page in store.logs.scan(with_notes=True):
        yield from _histories(store.logs, [history for history in page if history.log])
    places: list[Place] = [*product(range(SHARDS), ("marks", "profiles"))]
    places += [("meta", name) for name in ("catalogue", "flagged", "user-attributes")]
    places.append(("meta", "first-arrivals"))
    places += [("trials", name) for name in store.experiments.key_names()]
    places += [("bus", kind) for kind in KINDS]
    places += [("bus", "dead-letters"), ("meta", "items:ids"), ("meta", "types:ids")]
    for place in places:
        yield from copy_of(server, place)
    stored = server.call("HMGET", server.key("meta", "state"), *_KEPT_STATE)
    state = {name: value for name, value in zip(_KEPT_STATE, stored, strict=True) if value}
    # A stamp that no feed entry leads to makes every follower read the whole catalogue.
    yield ("HSET", "meta", "state", "catalogue", "1 restored", *chain(*state.items()))


def _histories(logs: Logs, page: list[History]) -> Iterator[Command]:
    """With their entries in the activity, which a merge or an erasure may remove meanwhile."""
    last_active = logs.last_active([history.owner for history in page])
    for (owner, log, notes), active_at in zip(page, last_active, strict=True):
        keys, shard = logs.keys_of(owner.id), shard_of(digest_of(owner.id))
        yield ("SET", shard, name_in(keys.log(owner)), log)
        if notes:
            yield ("SET", shard, name_in(keys.notes(owner)), notes)
        activity = name_in(keys.activity[owner.is_visitor])
        yield ("ZADD", shard, activity, active_at or now_ms(), owner.id)


def _commands_in(path: Path) -> Iterator[list[Any]]:
    """The header, and then the writes."""
    reader, started = hiredis.Reader(), False
    try:
        with gzip.open(path) as file:
            while chunk := file.read(1 << 20):
                reader.feed(chunk)
                while command := reader.gets():
                    if command == [_END] and started:
                        file.read()  # checks the checksum
                        return
                    if command[0] == _HEADER and int(command[1]) > FORMAT:
                        raise UpwellError(f"{path} holds format {int(command[1])}. Upgrade Upwell.")
                    if command[0] not in (_WRITES if started else {_HEADER}):
                        raise ValueError("it holds something else")
                    yield command
                    started = True
        raise EOFError("it is cut short")
    except (OSError, EOFError, ValueError, TypeError, zlib.error, hiredis.ProtocolError) as error:
        raise UpwellError(f"{path} is not a whole Upwell backup: {error}") from None
