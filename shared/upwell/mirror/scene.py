"""Everything that a list is made from, other than the user.

`Mirror` keeps one current from Redis, and `Replay` from a log in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from upwell.arrays import Arrays, Items
from upwell.learning.taste import Weighting
from upwell.mirror.catalogue import Catalogue
from upwell.mirror.popularity import Popularity
from upwell.settings import Settings
from upwell.signals import content, cooccurrence, segment, sessions, trending
from upwell.signals.base import Signal
from upwell.signals.registry import SWITCH, model_module
from upwell.signals.switch import Switch

ReadRows = Callable[[Sequence[int]], list[bytes]]


def model_from(name: str, arrays: Arrays) -> Any:
    return Switch(arrays) if name == SWITCH else model_module(name).Model(arrays)


class Scene:
    def __init__(self, settings: Settings, read_rows: ReadRows | None = None) -> None:
        self._read_rows = read_rows
        self.settings = settings
        self.catalogue = Catalogue(declared_only=settings.require_catalogue)
        self.weighting = Weighting.of(settings, [], b"")
        self.rows: dict[int, bytes] = defaultdict(bytes)  # live, only those that requests need
        self.content = content.Model(content.empty())
        self.signals: dict[str, Signal] = {"content": self.content}
        self.switch = Switch({})
        self.use(Popularity())

    def use(self, popularity: Popularity) -> None:
        self.popularity = popularity
        self.signals |= cooccurrence.signals(self.rows, popularity)
        for module in (trending, sessions, segment):
            self.signals |= module.signals(popularity)

    def fetch_rows(self, items: Items) -> None:
        if self._read_rows and (missing := list(set(items.tolist()).difference(self.rows))):
            self.rows.update(zip(missing, self._read_rows(missing), strict=True))

    def install(self, name: str, model: Any) -> None:
        if name == SWITCH:
            self.switch = model
        else:
            self.signals[name] = model
            self.content = model if name == "content" else self.content

    def make_room(self, item_count: int) -> None:
        self.popularity.make_room(item_count)
        self.catalogue.make_room(item_count)
