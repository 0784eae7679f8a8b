"""The keys and bytes of format 1 that format 2 changed, for the migration to read and replace.

Every replacement is one script that also removes what it replaces, so a migration that is stopped
anywhere finds only what is left to do.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import orjson

from upwell.base.paging import pages_of
from upwell.schema.layout import SHARDS
from upwell.schema.owners import digest_of, shard_of
from upwell.store.logs import History, ShardKeys, marks_field
from upwell.store.marks import Marks
from upwell.store.server import Script, Server, name_in

OLD_RECORD = np.dtype(
    [
        *[(name, "<i8") for name in ("time", "tick", "identity", "position")],
        *[("segments", "<u8"), ("item", "<i4"), ("value", "<f4"), ("session", "<u4")],
        *[("type", "<u2"), ("flags", "<u2")],
    ]
)
_PAGE = 500

# KEYS: the old offsets, the new.  ARGV: what to leave under the old name, if anything.
_MOVE_OFFSETS = Script(
    """
if redis.call('TYPE', KEYS[1]).ok == 'hash' then redis.call('RENAME', KEYS[1], KEYS[2]) end
if ARGV[1] ~= '' then redis.call('SET', KEYS[1], ARGV[1]) end
""",
    frees_memory=True,
)
# KEYS: guards, profiles, marks.  ARGV: digest, whether its profile goes, then fields and marks.
_REPLACE_GUARD = Script(
    """
if redis.call('HDEL', KEYS[1], ARGV[1]) == 0 then return end
if ARGV[2] == '1' then redis.call('HDEL', KEYS[2], ARGV[1]) end
if #ARGV > 2 then redis.call('HSET', KEYS[3], unpack(ARGV, 3)) end
""",
    frees_memory=True,
)
# KEYS: the old log and notes, then a log, notes and activity for each new history.
# ARGV: id, when it was last active, then the records and notes of each new history.
_REPLACE_HISTORY = Script(
    """
if redis.call('DEL', KEYS[1]) == 0 then return end
redis.call('UNLINK', KEYS[2])
for new = 1, (#KEYS - 2) / 3 do
  redis.call('SET', KEYS[3 * new], ARGV[1 + 2 * new])
  if ARGV[2 + 2 * new] ~= '' then redis.call('SET', KEYS[1 + 3 * new], ARGV[2 + 2 * new]) end
  redis.call('ZADD', KEYS[2 + 3 * new], ARGV[2], ARGV[1])
end
""",
    frees_memory=True,
)


class OldGuard(NamedTuple):
    """Of an id, be it an account's or a visitor's."""

    digest: bytes
    profile: bytes
    horizon: int  # of a trimming or an erasure
    accounts: list[tuple[int, str]]
    visitors: list[str]


class NewMarks(NamedTuple):
    digest: bytes
    of_account: Marks
    of_visitor: Marks
    drops_profile: bool


class OldHistory(NamedTuple):
    """The events of the account and of the visitor of one id."""

    user: str
    log: bytes
    notes: bytes
    active_at: int


class Format1:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._keys = [ShardKeys.of(server, shard) for shard in range(SHARDS)]

    def move_offsets(self, *, bar_old_consumers: bool) -> None:
        """A barred consumer fails on reading its offsets, and so takes no more from the bus.

        Without its fences, the batch that it has in hand fails too.
        """
        key, bar = self._server.key, "moved in format 2" if bar_old_consumers else ""
        places = (*range(SHARDS), "meta")
        self._server.run(
            [_MOVE_OFFSETS([key(p, "offsets"), key(p, "counted")], bar) for p in places]
        )
        for fences in self._server.keys_under("fence:") if bar_old_consumers else ():
            self._server.run([("DEL", fence) for fence in fences])

    def guards(self) -> Iterator[list[OldGuard]]:
        for shard in range(SHARDS):
            for page in self._server.scan("HSCAN", self._server.key(shard, "guards")):
                page.pop(b"", None)  # the shard's version
                if page:
                    profiles = self._server.call(
                        "HMGET", self._server.key(shard, "profiles"), *page
                    )
                    yield [
                        OldGuard(digest, profile or b"", *orjson.loads(guard))
                        for (digest, guard), profile in zip(page.items(), profiles, strict=True)
                    ]

    def replace_guards(self, converted: Sequence[NewMarks]) -> None:
        commands = []
        for digest, *both, drops_profile in converted:
            shard, pairs = shard_of(digest), list[bytes]()
            for is_visitor, marks in zip((False, True), both, strict=True):
                if packed := marks.packed():
                    pairs += (marks_field(digest, is_visitor), packed)
            keys = [self._server.key(shard, name) for name in ("guards", "profiles")]
            keys.append(self._keys[shard].marks)
            commands.append(_REPLACE_GUARD(keys, digest, +drops_profile, *pairs))
        self._server.run(commands)

    def histories(self) -> Iterator[list[OldHistory]]:
        """By their keys: a failed append or a backup could leave a log out of the activity."""
        keys = (key for found in self._server.keys_under("log:") for key in found)
        for page in pages_of(keys, _PAGE):
            users = list(dict.fromkeys(name_in(key).decode().removeprefix("log:") for key in page))
            commands = [
                command
                for user in users
                for log, notes, activity in [self._old_keys(user)]
                for command in (("GET", log), ("GET", notes), ("ZSCORE", activity, user))
            ]
            found = zip(users, pages_of(self._server.run(commands), 3), strict=True)
            yield [
                OldHistory(user, log, notes or b"", int(float(active_at or 0)))
                for user, (log, notes, active_at) in found
                if log
            ]

    def replace_histories(self, converted: Sequence[tuple[OldHistory, list[History]]]) -> None:
        commands = []
        for old, histories in converted:
            own = self._keys[shard_of(digest_of(old.user))]
            keys, contents = self._old_keys(old.user)[:2], list[bytes]()
            for owner, log, notes in histories:
                keys += (own.log(owner), own.notes(owner), own.activity[owner.is_visitor])
                contents += (log, notes)
            commands.append(_REPLACE_HISTORY(keys, old.user, old.active_at, *contents))
        self._server.run(commands)

    def drop_indexes(self) -> None:
        places = [(shard, name) for shard in range(SHARDS) for name in ("guards", "activity")]
        self._server.run([("UNLINK", self._server.key(*place)) for place in places])

    def _old_keys(self, user: str) -> list[bytes]:
        shard = shard_of(digest_of(user))
        return [self._server.key(shard, n) for n in (f"log:{user}", f"notes:{user}", "activity")]
