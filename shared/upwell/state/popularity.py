"""What the feed of acts says: each item's activity and dates, and the latest acts."""

import numpy as np

from upwell.base.arrays import Array, Arrays, Items, grown, kernel
from upwell.errors import UnavailableError
from upwell.schema.layout import ACT, ERASED, unpack
from upwell.state.activity import ALL_TIME, Activity
from upwell.state.first_acts import FirstActs, keep_earliest
from upwell.state.recent import Recent
from upwell.state.variants import Variants
from upwell.state.windows import ARRAYS, Windows
from upwell.store.feeds import number_of
from upwell.store.store import Store

# The columns of `dates`, each 0 until there is such an act. The first three are of any act.
FIRST_TICK, LAST_TICK, FIRST_TIME = range(3)
# The others are of the two earliest users, since one backdated event can move only the first.
_EARLIEST_TICK, SECOND_TICK, _EARLIEST_TIME, SECOND_TIME = range(3, 7)
TOUCHES_KEPT = 1 << 17
SNAPSHOT = "popularity"


class Popularity:
    """It depends on the order of the feed, and not on how that was divided into batches."""

    def __init__(
        self, arrays: Arrays | None = None, stamp: bytes = b"", *, windows: bool = False
    ) -> None:
        arrays = arrays or {}
        self.activity = Activity(arrays)
        self.dates = arrays.get("dates", np.zeros((0, SECOND_TIME + 1), np.int64))
        self.first_acts = FirstActs(arrays.get("first_acts"))
        self.recent = Recent(arrays.get("recent"))
        self.windows = Windows(arrays) if windows else None  # large, and seldom asked for
        self.own = self.values[:, ALL_TIME].copy()  # by item even where variants are pooled
        self._variants = Variants()
        self._touched = np.zeros(TOUCHES_KEPT, np.int32)  # the items of the acts last added
        self.stamp = stamp  # on the feed
        self.added = self.erasures = 0  # acts and erasures seen by this copy

    @property
    def values(self) -> Array:
        """(items, half-lives). The last column is all-time activity; see `Activity` for others."""
        return self.activity.since

    @property
    def now(self) -> int:
        """The latest act's tick."""
        return int(self.activity.now)

    @property
    def time(self) -> int:
        """The latest act's time."""
        return self.activity.present.time

    def arrays(self) -> Arrays:
        return (
            self.activity.arrays()
            | {
                "dates": self.dates,
                "first_acts": self.first_acts.times,
                "recent": self.recent.held(),
            }
            | (self.windows.arrays() if self.windows else {})
        )

    def make_room(self, item_count: int) -> None:
        self.activity.make_room(item_count)
        self.dates = grown(self.dates, item_count)
        self.first_acts.make_room(item_count)
        self.own = grown(self.own, item_count)
        self.recent.make_room(item_count)

    def pool(self, variants: Variants) -> None:
        """From now on, count variants towards their products. Only for a copy that is not saved."""
        self._variants = variants
        if len(products := variants.products[: len(self.values)]):
            items = np.flatnonzero(
                (products != np.arange(len(products))) & (self.own[: len(products)] != 0)
            )
            self.activity.move(items, products[items])
            _pool_dates(self.dates, items, products)
            acts = self.recent.held().view(ACT)
            acts["item"] = variants.products[acts["item"]]
            self.recent = Recent(acts.view(np.uint8))
            self.recent.make_room(len(self.values))

    def add(self, acts: Array) -> None:
        if (erasures := acts["type"] == ERASED).any():
            for run in np.split(acts, np.flatnonzero(np.diff(erasures)) + 1):
                if run[0]["type"] == ERASED:
                    self.recent.forget(run["user"])
                    self.erasures += len(run)
                else:
                    self.add(run)
            return
        if not len(acts):
            return
        self.make_room(int(acts["item"].max()) + 1)
        if self.windows:
            self.windows.add(acts)
        np.add.at(self.own, acts["item"], acts["weight"].astype(np.float64))
        self.first_acts.add(acts)
        if len(self._variants.products):
            acts["item"] = self._variants.products[acts["item"]]
        self.activity.add(acts)
        _note(self.dates, self._touched, self.added, acts)
        self.added += len(acts)
        self.recent.add(acts)

    def items_since(self, added: int) -> Items:
        """The items of the acts added since that count, which is at most TOUCHES_KEPT ago."""
        return self._touched[np.arange(added, self.added) % TOUCHES_KEPT]


def warm() -> None:
    """Compile the kernels that only a late act, a silence, a return or a variant needs."""
    popularity, acts = Popularity(), np.zeros(4, ACT)
    acts["tick"], acts["time"], acts["weight"] = (2, 1, 3, 1), (0, 0, 1 << 40, 0), (1, 1, 1, -1)
    popularity.add(acts[:1])
    popularity.add(acts[::-1].copy())
    _pool_dates(popularity.dates, np.zeros(0, np.int64), np.zeros(0, np.int32))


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
def _span(own: Array, first_tick: int, first_time: int, last_tick: int) -> None:
    if own[FIRST_TICK] == 0 or (first_tick, first_time) < (own[FIRST_TICK], own[FIRST_TIME]):
        own[FIRST_TICK], own[FIRST_TIME] = first_tick, first_time
    own[LAST_TICK] = max(own[LAST_TICK], last_tick)


@kernel
def _note(dates: Array, touched: Items, added: int, acts: Array) -> None:
    for at, act in enumerate(acts):
        touched[(added + at) % TOUCHES_KEPT] = act["item"]
        own, tick = dates[act["item"]], max(act["tick"], 1)
        _span(own, tick, act["time"], tick)
        if act["first"] and act["weight"] > 0:
            keep_earliest(own, _EARLIEST_TICK, SECOND_TICK, tick)
            keep_earliest(own, _EARLIEST_TIME, SECOND_TIME, act["time"] or 1)


@kernel
def _pool_dates(dates: Array, items: Array, products: Items) -> None:
    for item in items:
        own, shared = dates[item], dates[products[item]]
        _span(shared, own[FIRST_TICK], own[FIRST_TIME], own[LAST_TICK])
        for first, last in ((_EARLIEST_TICK, SECOND_TICK), (_EARLIEST_TIME, SECOND_TIME)):
            for column in range(first, last + 1):
                keep_earliest(shared, first, last, own[column])
