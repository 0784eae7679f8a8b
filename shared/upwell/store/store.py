"""One namespace's state in Redis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from upwell.arrays import Array
from upwell.errors import UpwellError
from upwell.messages import now_ms
from upwell.store.counts import Counts
from upwell.store.documents import ItemDocuments, UserDocuments
from upwell.store.feeds import Feed
from upwell.store.heartbeats import Heartbeats
from upwell.store.layout import FORMAT, unpack
from upwell.store.lease import Lease
from upwell.store.logs import Logs
from upwell.store.metrics import Metrics
from upwell.store.names import Names
from upwell.store.server import Script, Server
from upwell.store.snapshots import Snapshots
from upwell.store.trials import Experiments, Tries

_SWAP_CLOCK = Script(f"""
if (redis.call('HGET', KEYS[1], 'clock') or '') ~= ARGV[1] then return 0 end
redis.call('HSETNX', KEYS[1], 'format', {FORMAT})
redis.call('HSETNX', KEYS[1], 'began', ARGV[4])
redis.call('HSET', KEYS[1], 'clock', ARGV[2], 'ratings', ARGV[3])
return 1
""")
_SWAP_LEARNING = Script("""
if (redis.call('HGET', KEYS[1], 'learning') or '') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'learning', ARGV[2])
return 1
""")


class State(NamedTuple):
    """The stamps that tell a process whether its copies are current."""

    items: bytes  # the mark of the id table
    types: bytes
    popularity: bytes  # the feed's stamp
    catalogue: bytes
    generation: bytes  # of the counts
    learning: bytes  # the settings that they rest on
    flagged: bytes  # changes with the set of flagged users
    began: bytes  # when the first event was admitted
    ratings: bytes  # how many ratings fitted each usual scale


class Store:
    """Safe between threads, except for the two name tables, which one thread should own."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.items = Names(server, "items")
        self.types = Names(server, "types")
        self.logs = Logs(server)
        self.counts = Counts(server)
        self.catalogue = ItemDocuments(server)
        self.profiles = UserDocuments(server)
        self.popularity_feed = Feed(server, "popularity")
        self.catalogue_feed = Feed(server, "catalogue")
        self.snapshots = Snapshots(server)
        self.experiments = Experiments(server)
        self.tries = Tries(server)
        self.metrics = Metrics(server)
        self.heartbeats = Heartbeats(server)
        self._state = server.key("meta", "state")

    def check_format(self) -> None:
        stored = self.server.call("HGET", self._state, "format")
        if stored is None:
            self.server.call("HSETNX", self._state, "format", FORMAT)
        elif int(stored) != FORMAT:
            raise UpwellError(
                f"This namespace is stored in format {int(stored)}, and this version of Upwell"
                f" reads format {FORMAT}. Upgrade Upwell."
            )

    def state(self) -> State:
        return self.read(())[0]

    def read(self, users: Sequence[str]) -> tuple[State, list[bytes], list[bytes]]:
        """These users' logs and profiles, then the state, which so covers every id in them."""
        commands = [*map(self.logs.reading, users), *map(self.profiles.reading, users)]
        found = self.server.run([*commands, ("HMGET", self._state, *State._fields)])
        state = State(*[stamp or b"" for stamp in found.pop()])
        found = [value or b"" for value in found]
        return state, found[: len(users)], found[len(users) :]

    def catch_up(self, state: State) -> bool:
        """Follow the live generation, and the names."""
        if (generation := int(state.generation or 0)) != self.counts.generation:
            self.counts = Counts(self.server, generation)
        return self.catch_up_names(state)

    def catch_up_names(self, state: State) -> bool:
        """False if ids that this process held no longer mean the same."""
        tables = ((self.items, state.items), (self.types, state.types))
        return all([table.mark == mark or table.catch_up() for table, mark in tables])  # noqa: C419

    def clock(self) -> tuple[bytes, bytes]:
        """The clock's marks, and the rating tally."""
        marks, ratings = self.server.call("HMGET", self._state, "clock", "ratings")
        return marks or b"", ratings or b""

    def swap_clock(self, read: bytes, marks: bytes, ratings: bytes) -> bool:
        return bool(self.server.call(*_SWAP_CLOCK([self._state], read, marks, ratings, now_ms())))

    def swap_learning(self, read: bytes, agreed: bytes) -> bool:
        return bool(self.server.call(*_SWAP_LEARNING([self._state], read, agreed)))

    def flagged(self) -> Array:
        """The short hashes of the users who are left out of counts and models."""
        return unpack(
            self.server.call("GET", self.server.key("meta", "flagged")) or b"", np.dtype("<i8")
        )

    def flag(self, users: Array) -> None:
        packed = users.astype("<i8").tobytes()
        setting = ("SET", self.server.key("meta", "flagged"), packed)
        self.server.run([setting, ("HSET", self._state, "flagged", xxh3_64_hexdigest(packed))])

    def memory(self) -> tuple[int, int]:
        """The bytes that Redis uses, and may use, summed over its nodes."""
        reports = self.server.info("memory").values()
        used, limit = (
            sum(int(r.get(name, 0)) for r in reports) for name in ("used_memory", "maxmemory")
        )
        return used, limit

    def sweeps(self) -> list[list[int]]:
        """The time, the tick and the cutoff of recent sweeps for what is idle."""
        return list(orjson.loads(self.server.call("HGET", self._state, "sweeps") or b"[]"))

    def record_sweeps(self, sweeps: list[list[int]]) -> None:
        self.server.call("HSET", self._state, "sweeps", orjson.dumps(sweeps))

    @contextmanager
    def restoring(self) -> Iterator[None]:
        """Only into an empty namespace, or one whose restore was interrupted."""
        state, interrupted = self.state(), self.server.call("HGET", self._state, "restoring")
        if not interrupted and (state.items or self.counts.all_applied()):
            raise UpwellError(
                "This namespace holds data. Restore into another --namespace or --data-dir."
            )
        self.server.call("HSET", self._state, "restoring", 1, "generation", 0)
        yield
        self.server.call("HDEL", self._state, "restoring")

    def last_refresh(self) -> dict[str, int]:
        return dict(orjson.loads(self.server.call("HGET", self._state, "refresh") or b"{}"))

    def record_refresh(self, facts: dict[str, int]) -> None:
        self.server.call("HSET", self._state, "refresh", orjson.dumps(facts))

    def lease(self, name: str, seconds: float) -> Lease:
        return Lease(self.server, name, seconds)
