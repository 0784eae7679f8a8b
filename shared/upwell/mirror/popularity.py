"""Each item's decayed activity, on a ladder of half-lives."""

import numpy as np

from upwell.arrays import Array, Arrays, grown, kernel
from upwell.errors import UnavailableError
from upwell.mirror.recent import Recent
from upwell.mirror.variants import Variants
from upwell.mirror.windows import ARRAYS, Windows
from upwell.store.feeds import number_of
from upwell.store.layout import ACT, ERASED, unpack
from upwell.store.store import Store

HALF_LIVES = np.array([2.0**p for p in (5, 7, 9, 11, 13, 15, 17, 20, 23, 26)] + [np.inf])  # ticks
FIRST_TICK, LAST_TICK, FIRST_TIME = range(3)
_MAX_DOUBLINGS = 800  # a float64 holds 1,023
SNAPSHOT = "popularity"


class Popularity:
    """Forward decay: an act adds weight * 2^((tick - landmark) / half-life), so nothing is
    rewritten as time passes. `values * decay()` is the activity as of now.
    """

    def __init__(
        self, arrays: Arrays | None = None, stamp: bytes = b"", *, windows: bool = False
    ) -> None:
        arrays = arrays or {}
        self.values = arrays.get("values", np.zeros((0, len(HALF_LIVES))))  # (items, half-lives)
        self._landmarks = arrays.get("landmarks", np.zeros(len(HALF_LIVES)))
        self._totals = self.values.sum(axis=0)
        self.dates = arrays.get(
            "dates", np.zeros((0, 3), np.int64)
        )  # by item; 0 until its first act
        self.now, self.time = arrays.get("now", np.zeros(2, np.int64)).tolist()  # of the latest act
        self.recent = Recent(arrays.get("recent"))
        self.windows = Windows(arrays) if windows else None  # large, and seldom asked for
        self.own = self.values[:, -1].copy()  # all-time, by item even where variants are pooled
        self._variants = Variants()
        self.stamp = stamp  # on the feed
        self.erasures = 0  # seen by this copy

    def arrays(self) -> Arrays:
        return {
            "values": self.values,
            "landmarks": self._landmarks,
            "dates": self.dates,
            "now": np.array([self.now, self.time]),
            "recent": self.recent.held(),
        } | (self.windows.arrays() if self.windows else {})

    def make_room(self, item_count: int) -> None:
        self.values = grown(self.values, item_count)
        self.dates = grown(self.dates, item_count)
        self.own = grown(self.own, item_count)
        self.recent.make_room(item_count)

    def pool(self, variants: Variants) -> None:
        """From now on, count variants towards their products. Only for a copy that is not saved."""
        self._variants = variants
        if len(products := variants.products[: len(self.values)]):
            items = np.flatnonzero(
                (products != np.arange(len(products))) & (self.own[: len(products)] != 0)
            )
            np.add.at(self.values, products[items], self.values[items])
            self.values[items] = 0
            for item in items[np.argsort(-self.dates[items, FIRST_TICK])].tolist():
                own, shared = self.dates[item], self.dates[products[item]]
                last = max(own[LAST_TICK], shared[LAST_TICK])
                if not 0 < shared[FIRST_TICK] <= own[FIRST_TICK]:
                    shared[:] = own
                shared[LAST_TICK] = last
            acts = self.recent.held().view(ACT)
            acts["item"] = variants.products[acts["item"]]
            self.recent = Recent(acts.view(np.uint8))
            self.recent.make_room(len(self.values))

    def add(self, acts: Array) -> None:
        if (erasures := acts["type"] == ERASED).any():
            start = 0
            for end in np.flatnonzero(erasures).tolist():
                self.add(acts[start:end])
                self.recent.forget(acts["user"][end])
                start, self.erasures = end + 1, self.erasures + 1
            acts = acts[start:]
        if not len(acts):
            return
        self.make_room(int(acts["item"].max()) + 1)
        if self.windows:
            self.windows.add(acts)
        np.add.at(self.own, acts["item"], acts["weight"].astype(np.float64))
        if len(self._variants.products):
            acts["item"] = self._variants.products[acts["item"]]
        self.now = max(self.now, int(acts["tick"].max()))
        self.time = max(self.time, int(acts["time"].max()))
        _add(self.values, self.dates, self._totals, self._landmarks, self.now, acts)
        self.recent.add(acts)

    def shares(self) -> Array:
        """`values * shares()` is each item's share of all activity."""
        return np.asarray(1 / np.maximum(self._totals, 1e-300))

    def decay(self) -> Array:
        return np.asarray(np.exp2((self._landmarks - self.now) / HALF_LIVES))


def followed(
    store: Store, popularity: Popularity | None, stamp: bytes, *, windows: bool = False
) -> Popularity:
    """Popularity at or past this stamp of the feed: the given one, if it can catch up."""
    if popularity and (popularity.windows or not windows) and _follow(store, popularity, stamp):
        return popularity
    manifest = store.snapshots.manifests().get(SNAPSHOT)
    saved = manifest.facts["stamp"].encode() if manifest else b""
    popularity = Popularity(
        store.snapshots.load(manifest, () if windows else ARRAYS) if manifest else None,
        saved,
        windows=windows,
    )
    if number_of(saved) <= number_of(stamp) and not _follow(store, popularity, stamp):
        raise UnavailableError("the popularity feed moved on while it was being read")
    return popularity


def _follow(store: Store, popularity: Popularity, stamp: bytes) -> bool:
    while popularity.stamp != stamp:
        if not (found := store.popularity_feed.after(popularity.stamp, stamp)):
            return False
        popularity.add(unpack(found[0], ACT))
        popularity.stamp = found[1]
    return True


@kernel
def _add(
    values: Array, dates: Array, totals: Array, landmarks: Array, now: int, acts: Array
) -> None:
    for rung in range(len(HALF_LIVES)):
        doublings = (now - landmarks[rung]) / HALF_LIVES[rung]
        if doublings > _MAX_DOUBLINGS:
            landmarks[rung], factor = now, np.exp2(-doublings)
            totals[rung] *= factor
            for item in range(len(values)):
                value = values[item, rung] * factor
                values[item, rung] = value if value > 1e-290 else 0  # denormals are slow
    for act in acts:
        own, tick = dates[act["item"]], max(act["tick"], 1)
        if own[FIRST_TICK] == 0 or tick < own[FIRST_TICK]:
            own[FIRST_TICK], own[FIRST_TIME] = tick, act["time"]
        own[LAST_TICK] = max(own[LAST_TICK], tick)
        for rung in range(len(HALF_LIVES)):
            gain = act["weight"] * np.exp2((act["tick"] - landmarks[rung]) / HALF_LIVES[rung])
            totals[rung] += gain
            total = values[act["item"], rung] + gain
            # Taking back all of a float32 weight may leave a trace of it.
            values[act["item"], rung] = total if abs(total) > 1e-6 * abs(gain) else 0
