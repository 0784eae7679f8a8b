"""One namespace's state in Redis."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import orjson
from xxhash import xxh3_64_hexdigest

from upwell.base.arrays import Array
from upwell.errors import UpwellError
from upwell.schema.layout import FORMAT, unpack
from upwell.schema.messages import now_ms
from upwell.schema.owners import Owner
from upwell.store.counts import Counts
from upwell.store.documents import ItemDocuments, UserDocuments
from upwell.store.feeds import Feed
from upwell.store.heartbeats import Heartbeats
from upwell.store.lease import Lease
from upwell.store.logs import Logs
from upwell.store.metrics import Metrics
from upwell.store.names import Names
from upwell.store.server import Command, Script, Server
from upwell.store.snapshots import Snapshots
from upwell.store.trials import Experiments, Tries

_SWAP_CLOCK = Script(f"""
if (redis.call('HGET', KEYS[1], 'clock') or '') ~= ARGV[1] then return 0 end
redis.call('HSETNX', KEYS[1], 'format', {FORMAT})
redis.call('HSETNX', KEYS[1], 'began', ARGV[3])
redis.call('HSET', KEYS[1], 'clock', ARGV[2])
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
    ratings: bytes  # the votes on the rating scale


class Person(NamedTuple):
    """Whom a request means: the account of one id if there is one, and else the visitor of the
    other. An account is there from its first event or profile until it is erased.
    """

    account: str = ""
    visitor: str = ""

    @classmethod
    def named(cls, user: str) -> "Person":
        return cls(user, user)


class Held(NamedTuple):
    owner: Owner
    log: bytes = b""
    profile: bytes = b""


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

    def stored_format(self) -> int:
        """A namespace whose migration has begun, and not ended, is still in its old format."""
        old, stored = self.server.call("HMGET", self._state, "migrating", "format")
        if (found := int(old or stored or FORMAT)) > FORMAT:
            raise UpwellError(
                f"This namespace is stored in format {found}, and this version of Upwell"
                f" reads format {FORMAT}. Upgrade Upwell."
            )
        return found

    def claim_format(self) -> None:
        self.server.call("HSETNX", self._state, "format", FORMAT)

    @contextmanager
    def migrating(self, old_format: int) -> Iterator[None]:
        """From its start, earlier releases refuse the namespace. At its end, a refresh is due."""
        self.server.call("HSET", self._state, "format", FORMAT, "migrating", old_format)
        yield
        self.server.call("HDEL", self._state, "migrating", "refresh")

    def state(self) -> State:
        return self.read(())[0]

    def read(self, people: Sequence[Person]) -> tuple[State, list[Held]]:
        """What is held on these people, then the state, which so covers every id in that."""
        commands: list[Command] = []
        for account, visitor in people:
            if account:
                commands += (self.logs.reading(Owner(account)), self.profiles.reading(account))
            if visitor:
                commands.append(self.logs.reading(Owner(visitor, True)))
        *values, stamps = self.server.run([*commands, ("HMGET", self._state, *State._fields)])
        found, held = (value or b"" for value in values), []
        for person in people:
            log, profile = (next(found), next(found)) if person.account else (b"", b"")
            visitors_log = next(found) if person.visitor else b""
            if log or profile or not person.visitor:
                held.append(Held(Owner(person.account), log, profile))
            else:
                held.append(Held(Owner(person.visitor, True), visitors_log))
        return State(*[stamp or b"" for stamp in stamps]), held

    def held_on(self, person: Person) -> Held:
        return self.read([person])[1][0]

    def catch_up(self, state: State) -> bool:
        """Follow the live generation, and the names."""
        if (generation := int(state.generation or 0)) != self.counts.generation:
            self.counts = Counts(self.server, generation)
        return self.catch_up_names(state)

    def catch_up_names(self, state: State) -> bool:
        """False if ids that this process held no longer mean the same."""
        tables = ((self.items, state.items), (self.types, state.types))
        return all([table.mark == mark or table.catch_up() for table, mark in tables])  # noqa: C419

    def clock(self) -> bytes:
        return self.server.call("HGET", self._state, "clock") or b""

    def swap_clock(self, read: bytes, marks: bytes) -> bool:
        return bool(self.server.call(*_SWAP_CLOCK([self._state], read, marks, now_ms())))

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

    def first_arrivals(self) -> Array:
        """By item, the time of the act that arrived first, as of the last rebuild or backup."""
        packed = self.server.call("GET", self.server.key("meta", "first-arrivals"))
        return unpack(packed or b"", np.dtype("<i8"))

    def save_first_arrivals(self, times: Array) -> None:
        packed = times.astype("<i8").tobytes()
        self.server.call("SET", self.server.key("meta", "first-arrivals"), packed)

    def memory(self) -> tuple[int, int]:
        """The bytes that Redis uses, and may use, summed over its nodes."""
        reports = self.server.info("memory").values()
        used, limit = (
            sum(int(r.get(name, 0)) for r in reports) for name in ("used_memory", "maxmemory")
        )
        return used, limit

    def sweeps(self) -> list[list[int]]:
        """The time and the tick of recent sweeps for what is idle."""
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

    def note_first_votes(self, ratings: bytes) -> None:
        self.server.call("HSET", self._state, "first_votes", ratings)

    def first_votes(self) -> bytes:
        """The votes on the rating scale when this generation counted its first ratings."""
        return self.server.call("HGET", self._state, "first_votes") or b""

    def note_erasure(self) -> None:
        self.server.call("HSET", self._state, "erased_at", now_ms())

    def note_scrub(self, began: int) -> None:
        self.server.call("HSET", self._state, "scrubbed_at", began)

    def erasure_times(self) -> tuple[int, int]:
        """Of the latest erasure, and of the latest scrub of its copies; 0 if there was none."""
        erased_at, scrubbed_at = self.server.call("HMGET", self._state, "erased_at", "scrubbed_at")
        return int(erased_at or 0), int(scrubbed_at or 0)

    def last_refresh(self) -> dict[str, int]:
        return dict(orjson.loads(self.server.call("HGET", self._state, "refresh") or b"{}"))

    def record_refresh(self, facts: dict[str, int]) -> None:
        self.server.call("HSET", self._state, "refresh", orjson.dumps(facts))

    def lease(self, name: str, seconds: float) -> Lease:
        return Lease(self.server, name, seconds)
