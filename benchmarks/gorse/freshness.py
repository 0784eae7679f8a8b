"""From some users' events to a change in another user's list, with no other traffic.

A watcher has viewed an item of its own; three others then view that item and a brand-new one. The
clock runs until the watcher's list holds the new item. Upwell's watchers take turns. Gorse gets its
best case: a cycle starts at once and rewrites no list that it has, and the first watcher counts.
"""

import time

from benchmarks.gorse.stock import FASTEST

WATCHERS = range(20)


def _watch(side, number, now):
    side.send([(f"watcher{number}", f"anchor{number}", "view", now)])


def _others_act(side, number, now):
    side.send(
        (f"other{number}-{other}", item, "view", now + step)
        for other in range(3)
        for step, item in enumerate((f"anchor{number}", f"anchor{number}-new"))
    )


def _shows(side, number):
    return f"anchor{number}-new" in side.ids(side.personal.format(f"watcher{number}"))


def upwell_seconds(side, now):
    for number in WATCHERS:
        _watch(side, number, now)
        time.sleep(0.1)
        began = time.perf_counter()
        _others_act(side, number, now)
        while not _shows(side, number):
            assert time.perf_counter() < began + 30, "the event never showed"
            time.sleep(0.001)
        yield time.perf_counter() - began


def gorse_seconds(gorse, side, now):
    for number in WATCHERS:
        _watch(side, number, now)
        _others_act(side, number, now)
    began = time.perf_counter()
    with gorse.cycle(FASTEST | {"cache_expire": "1000h"}) as is_done:
        while True:
            done, seconds = is_done(), time.perf_counter() - began
            if any(_shows(side, number) for number in WATCHERS):
                return seconds
            assert not done, "a whole cycle changed no watcher's list"
            time.sleep(seconds / 100)
