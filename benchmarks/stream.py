"""The standard stream: users in interleaved visits of 8 events, over items with Zipf 0.9."""

from itertools import chain
from typing import NamedTuple

import numpy as np
import orjson

VISIT_LENGTH = 8
OPEN_VISITS = 2_000
TYPES = ("view", "cart", "buy", "share")
TYPE_SHARES = (0.90, 0.05, 0.04, 0.01)
START_MS = 1_790_000_000_000
GAP_MS = 5


class Stream(NamedTuple):
    users: np.ndarray
    items: np.ndarray
    types: np.ndarray  # indices into TYPES
    times: np.ndarray

    def payloads(self):
        pages = (
            zip(*(c[at : at + 100_000].tolist() for c in self), strict=True)
            for at in range(0, len(self.users), 100_000)
        )
        for user, item, kind, time in chain.from_iterable(pages):
            yield b'{"user_id":"u%d","item_id":"i%d","type":"%s","timestamp":%d}' % (
                user,
                item,
                TYPES[kind].encode(),
                time,
            )


def standard_stream(events=2_000_000, users=100_000, items=50_000, seed=0):
    random = np.random.default_rng(seed)
    visits = -(-events // VISIT_LENGTH)
    # A visit's events are scattered over the time that OPEN_VISITS others take to start.
    moments = np.arange(visits)[:, None] + random.random((visits, VISIT_LENGTH)) * OPEN_VISITS
    visit_of_event = np.argsort(moments, axis=None)[:events] // VISIT_LENGTH
    shares = np.arange(1, items + 1) ** -0.9
    return Stream(
        users=random.integers(users, size=visits)[visit_of_event],
        items=random.permutation(items)[random.choice(items, events, p=shares / shares.sum())],
        types=random.choice(len(TYPES), events, p=TYPE_SHARES),
        times=START_MS + np.arange(events) * GAP_MS,
    )


def catalogue(items, seed=0):
    """Item messages with Zipf-distributed words, a category, a brand and a price."""
    random = np.random.default_rng(seed)
    for item in range(items):
        words = [f"w{word}" for word in random.zipf(1.15, 25) % 30_000]
        yield orjson.dumps(
            {
                "item_id": f"i{item}",
                "title": " ".join(words[:5]),
                "description": " ".join(words[5:]),
                "categories": [f"c{random.integers(100)}"],
                "attributes": {
                    "brand": f"b{random.integers(500)}",
                    "price": round(random.lognormal(3, 1), 2),
                },
            }
        )
