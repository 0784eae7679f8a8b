"""Upwell's parts in this process, on real servers, for tests that need no HTTP."""

import contextlib
import threading
import time
from collections import Counter

import numpy as np
import orjson

from upwell.bus.base import Chunk, source_name
from upwell.engine.connection import connect
from upwell.engine.export import everything_on, stored
from upwell.engine.mirror import Mirror
from upwell.engine.recommender import recommend
from upwell.ingest.ingest import Ingest
from upwell.schema.layout import PAIR, RELATION_BITS, ROW_HEADER, unpack
from upwell.schema.messages import now_ms
from upwell.schema.queries import Query
from upwell.schema.receipts import Receipt, key_of, new_receipt
from upwell.store.store import Person
from upwell.training.refresh import refresh
from upwell_services.consumer.service import consume

START = 1_700_000_000_000
MINUTE = 60_000
DAY = 1440 * MINUTE
BROWSER_PATIENCE_MS = 60_000


def event(user, item, kind="view", minute=0, **more):
    time = START + round(minute * MINUTE)
    return {"user_id": user, "item_id": item, "type": kind, "timestamp": time} | more


def anonymous(visitor, item, kind="view", **more):
    return {"anonymous_id": visitor, "item_id": item, "type": kind} | more


def visit(user, items, kind="view", minute=0):
    return [event(user, item, kind, minute + 2 * step) for step, item in enumerate(items)]


def random_events(seed, count, users=20, items=25):
    """Every kind of event, with baskets, repeats and copies, in no order."""
    random = np.random.default_rng(seed)
    kinds = ["view"] * 6 + ["buy"] * 3 + ["like", "return", "dislike", "impression", "rate"]
    events = []
    for number in range(count):
        kind = kinds[random.integers(len(kinds))]
        # Distinct instants: events that tie are ordered by arrival, which a test cannot fix.
        minute = int(random.integers(count // 20 + 1)) + number / MINUTE
        user, item = f"u{random.integers(users)}", f"i{random.integers(items)}"
        events.append(event(user, item, kind, minute, value=int(random.integers(1, 6))))
    events += events[: count // 10]
    return [events[index] for index in random.permutation(len(events))]


def places(app, shard="*"):
    """The shard and name of each of the namespace's keys."""
    name = app.settings.namespace
    keys = app.store.server.call("KEYS", f"{name}:{{{name}:{shard}[.}}]*")
    tagged = (key.decode().split(f"{{{name}:", 1)[1].split("}:", 1) for key in sorted(keys))
    return [(tag.partition(".")[0], own) for tag, own in tagged]


def everything_in_redis(app):
    """The bytes of every key and value of the namespace."""
    call = app.store.server.call
    call("CONFIG", "SET", "rdbcompression", "no")
    return b"".join(key + call("DUMP", key) for key in call("KEYS", f"{app.settings.namespace}:*"))


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def consuming(settings):
    stop = threading.Event()
    with connect(settings) as connection:
        thread = threading.Thread(target=consume, args=(connection, stop))
        thread.start()
        try:
            yield connection
        finally:
            stop.set()
            thread.join()


class App:
    """Applies batches by hand, so that a test decides what each holds."""

    def __init__(self, connection):
        self.connection = connection
        self.settings, self.store = connection.settings, connection.store
        self.letters = []
        self.ingest = Ingest(self.store, self.settings, self.letters.extend)
        self.mirror = Mirror(type(self.store)(self.store.server), self.settings)
        self.offsets = Counter()

    def chunk(self, kind, messages, partition=0, keys=None):
        payloads = [orjson.dumps(m) if isinstance(m, dict) else m for m in messages]
        start = self.offsets[kind, partition]
        end = self.offsets[kind, partition] = start + len(payloads)
        times, keys = [now_ms()] * len(payloads), keys or [None] * len(payloads)
        return Chunk(
            kind,
            source_name(kind, "test", partition),
            start,
            end,
            range(start, end),
            times,
            keys,
            payloads,
        )

    def apply(self, *chunks):
        self.ingest.apply(self.ingest.decoded(list(chunks)))

    def send(self, messages, kind="events", *, from_file=False):
        """Returns what became of them."""
        receipt = new_receipt(from_file=from_file)
        self.apply(self.chunk(kind, messages, keys=[key_of(receipt)] * len(messages)))
        return Receipt(**self.store.counts.take_tallies([receipt])[0])

    def change_user(self, user, **fields):
        """In a millisecond of its own, since that is what orders it against events."""
        time.sleep(0.002)
        receipt = self.send([{"user_id": user} | fields], "users")
        time.sleep(0.002)
        return receipt

    def held(self, account="", visitor=""):
        """The items of one person's stored events."""
        events = everything_on(self.store, Person(account, visitor))["events"]
        return sorted(own["item_id"] for own in events)

    def refresh(self):
        lease = self.store.lease("worker", 60)
        assert lease.take()
        with lease.kept():
            failed = refresh(self.store, self.settings, lease)
        self.mirror.catch_up(self.store.state())
        self.mirror.install(self.mirror.load_new_models())
        return failed

    def ask(self, user=None, **options):
        (answer,) = recommend(self.mirror, [Query(**options | {"user_id": user})])
        if isinstance(answer, Exception):
            raise answer
        return answer

    def ids(self, user=None, **options):
        return [item["item_id"] for item in self.ask(user, **options)["items"]]

    def stored(self, kind="events"):
        return list(stored(self.store, kind))

    def popularity(self):
        """All-time activity by item, with no zeros."""
        self.mirror.catch_up(self.store.state())
        totals = self.mirror.scene.popularity.values[:, -1].tolist()
        named = zip(self.mirror.store.items.names, totals, strict=False)
        return {name: total for name, total in named if abs(total) > 1e-3}

    def pairs(self):
        """Undecayed weight by (item, neighbour, relation), with no zeros, from uncompacted rows."""
        self.store.catch_up(self.store.state())
        names, totals = self.store.items.names, Counter()
        for name, row in zip(names, self.store.counts.rows(range(len(names))), strict=True):
            for key, _, heat in unpack(row, PAIR).tolist():
                assert key != ROW_HEADER
                totals[name, names[key >> RELATION_BITS], key & 3] += heat
        return {key: total for key, total in totals.items() if abs(total) > 1e-3}
