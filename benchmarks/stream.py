"""The standard stream: users in interleaved visits of 8 events, over items with Zipf 0.9."""

from typing import NamedTuple

import numpy as np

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
        for user, item, kind, time in zip(*(column.tolist() for column in self), strict=True):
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
