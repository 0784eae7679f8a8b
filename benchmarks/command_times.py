"""Seconds for every command that ends by itself, start-up included, on a small and a large input.

In the large one, a user has 100,000 events and an item is in half of all events. Each command but
the doctor starts the private Redis for itself. `evaluate` refreshes the models once.
"""

import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import orjson

from benchmarks.commands import answers
from benchmarks.common import deliver
from benchmarks.stream import catalogue, standard_stream
from tests.harness import eventually
from tests.running import command
from tests.servers import free_port
from upwell.engine.connection import connect
from upwell.files.writer import write_file
from upwell.schema.messages import KINDS, with_readable_times
from upwell.settings import Settings

SIZES = {
    "small": {"events": 2_000, "users": 100, "items": 100, "heaviest": 100},
    "large": {"events": 250_000, "users": 5_000, "items": 10_000, "heaviest": 100_000},
}
FORMATS = ("csv", "jsonl", "parquet")


def seconds_of(arguments, folder, statuses=(0,), **settings):
    variables = {f"UPWELL_{name.upper()}": value for name, value in settings.items()}
    began = time.perf_counter()
    ended = subprocess.run(
        command(*arguments.split()), cwd=folder, env=os.environ | variables, capture_output=True
    )
    if ended.returncode not in statuses:
        raise RuntimeError(f"upwell {arguments}: {ended.stderr.decode()}")
    return time.perf_counter() - began


def write_inputs(folder, events, users, items, heaviest):
    """User u0 is the heavy one, and item i0 the hot one."""
    stream, random = standard_stream(events, users, items, seed=1), np.random.default_rng(1)
    stream.users[random.choice(events, heaviest, replace=False)] = 0
    stream.items[random.choice(events, events // 2, replace=False)] = 0
    messages = {
        "events": [with_readable_times(orjson.loads(each)) for each in stream.payloads()],
        "items": list(map(orjson.loads, catalogue(items))),
        "users": [
            {"user_id": f"u{n}", "attributes": {"age": 18 + n % 60}, "interests": [f"c{n % 100}"]}
            for n in range(users)
        ],
    }
    for kind in KINDS:
        for form in FORMATS:
            write_file(kind, messages[kind], folder / f"{kind}.{form}")
    calls = (
        {"type": "track", "event": "Product Viewed", "userId": event["user_id"]}
        | {"properties": {"product_id": event["item_id"]}}
        for event in messages["events"][: events // 10]
    )
    (folder / "segment.jsonl").write_bytes(b"\n".join(map(orjson.dumps, calls)))


def commands():
    """In an order in which each finds what it needs. Each format has a data folder of its own."""
    for form, data in zip(FORMATS, ("from-csv", "from-jsonl", "upwell-data"), strict=True):
        for kind in ("items", "users", "events"):
            yield f"import {kind} {form}", f"import {kind} {kind}.{form} --data-dir {data}"
    yield "import events --dry-run", "import events events.csv --dry-run"
    for kind in KINDS:
        for form in FORMATS:
            yield f"export {kind} {form}", f"export {kind} exported.{form}"
    yield "worker --once", "worker --once"
    yield "recommend", "recommend u1"
    yield "recommend, heaviest user", "recommend u0"
    yield "recommend --all", "recommend --all lists.csv"
    yield "evaluate", "evaluate events.parquet --items items.parquet --start 0.9 --refresh-every 1"
    yield "bridge --dry-run", "bridge --dry-run segment.jsonl --mapping segment"
    yield "backup", "backup backup.gz"
    yield "restore", "restore backup.gz --data-dir restored"
    yield "rebuild", "rebuild"


def examined_with_dead_letters(folder, letters):
    """The doctor's seconds beside `upwell up`, whose consumer has refused that many events."""
    port = free_port()
    wishes = (b'{"user_id":"w%d","item_id":"i1","type":"wish"}' % n for n in range(letters))
    with subprocess.Popen(
        command("up", "--port", port),
        cwd=folder,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            eventually(lambda: answers(port, "/readyz"))
            with connect(Settings(data_dir=folder / "upwell-data")) as connection:
                deliver(connection, "events", wishes)
            return seconds_of("doctor", folder, statuses=(0, 1), port=str(port))
        finally:
            process.terminate()


def measure_on(size):
    with tempfile.TemporaryDirectory() as name:
        write_inputs(folder := Path(name), **size)
        return {label: seconds_of(arguments, folder) for label, arguments in commands()} | {
            "doctor": examined_with_dead_letters(folder, size["users"]),
            "dead-letters": seconds_of("dead-letters", folder),
            "dead-letters --replay": seconds_of(
                "dead-letters --replay", folder, event_aliases='{"wish": "like"}'
            ),
        }


def measure():
    return {name: measure_on(size) for name, size in SIZES.items()}
