"""Gives Gorse the standard stream and one cycle, unless it holds just that already.

`python -m benchmarks.gorse.stock` does so ahead of the speed benchmark.
"""

import zlib
from itertools import starmap

from benchmarks.gorse.client import connected, feedback
from benchmarks.gorse.options import NEIGHBOURS, Options, settings
from benchmarks.gorse.sides import events_of
from benchmarks.stream import standard_stream

FASTEST = settings(Options((NEIGHBOURS,), context_size=1, cache_size=20))
_LABEL = "0-label"  # a user with no events, first by id, whose comment says what is held


def label(gorse, comment):
    gorse.call("POST", "user", json={"UserId": _LABEL, "Comment": comment})


def checksum(stream):
    return str(zlib.crc32(b"".join(column.tobytes() for column in stream)))


def stock(gorse, stream):
    gorse.serve_with(FASTEST)
    first = gorse.call("GET", "users", params={"n": 1})["Users"]
    if [user["Comment"] for user in first] != [checksum(stream)]:
        gorse.purge()
        gorse.send(starmap(feedback, events_of(stream)))
        gorse.refresh(FASTEST)
        label(gorse, checksum(stream))


if __name__ == "__main__":
    with connected() as running:
        stock(running, standard_stream())
