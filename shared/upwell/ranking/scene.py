"""Everything that a list is made from, other than the user.

`Mirror` keeps one current from Redis, and `Replay` from a log in memory.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from upwell.algorithms.base import Signal
from upwell.algorithms.content import content
from upwell.algorithms.popularity import segment, trending
from upwell.algorithms.registry import (
    METHODS,
    SWITCH,
    enabled,
    is_nothing,
    live_module,
    model_module,
)
from upwell.algorithms.session import cooccurrence, personal, sessions
from upwell.base.arrays import Array, Arrays
from upwell.feedback.taste import Weighting
from upwell.ranking.switch import Switch
from upwell.settings import Settings
from upwell.state.catalogue import Catalogue
from upwell.state.newcomers import Newcomers
from upwell.state.popularity import Popularity

ReadRows = Callable[[Sequence[int]], list[bytes]]


_VARIANTS_READ = 8  # the most popular of a product


def model_from(name: str, arrays: Arrays) -> Any:
    """None for a method that had nothing to learn from."""
    if is_nothing(arrays):
        return None
    return Switch(arrays) if name == SWITCH else model_module(name).Model(arrays)


class Scene:
    def __init__(self, settings: Settings, read_rows: ReadRows | None = None) -> None:
        self._read_rows = read_rows
        self.offline = False  # Redis is not to be asked
        # Set by the scene's keeper, since only it knows the profiles and the ids.
        self.has_user_attribute: Callable[[str], bool] = lambda _name: True
        self.item_ids: Callable[[], dict[str, int]] = dict
        self._settings = settings
        self.catalogue = self.blank_catalogue()
        self.weighting = Weighting.of(settings, [], b"")
        self.rows: dict[int, bytes] = defaultdict(bytes)  # live, only those that requests need
        self.content = content.Model(content.empty())
        self.signals: dict[str, Signal] = {
            "content": self.content,
            "interests": personal.Interests(lambda: self.content),
            "again": personal.Again(),
        }
        self.newcomers = Newcomers()
        self.switch = Switch({})
        self.use(Popularity())
        self.lacking: set[str] = set()  # the methods that found nothing to work from
        self.settings = settings

    @property
    def settings(self) -> Settings:
        return self._settings

    @settings.setter
    def settings(self, settings: Settings) -> None:
        self._settings, self.methods = settings, enabled(settings)
        for name in self.methods:
            if METHODS[name].live:
                self.install(name, live_module(name).signal(self))

    def blank_catalogue(self) -> Catalogue:
        return Catalogue(self._first_acts, declared_only=self.settings.require_catalogue)

    def use(self, popularity: Popularity) -> None:
        self.popularity = popularity
        popularity.make_room(self.catalogue.count)
        popularity.pool(self.catalogue.variants)
        self.signals |= cooccurrence.signals(self._rows_of, popularity, self.catalogue.variants)
        for module in (trending, sessions, segment):
            self.signals |= module.signals(popularity)

    def fetch_rows(self, products: list[int]) -> None:
        """A product's row is those of its variants, end to end."""
        if self.offline or not (
            self._read_rows and (missing := list(set(products).difference(self.rows)))
        ):
            return
        if not (members := self.catalogue.variants.members):
            self.rows.update(zip(missing, self._read_rows(missing), strict=True))
            return
        own = self.popularity.own
        variants = [
            sorted(members.get(p, [p]), key=lambda item: -own[item])[:_VARIANTS_READ]
            for p in missing
        ]
        rows = iter(self._read_rows([item for items in variants for item in items]))
        self.rows.update(
            {
                p: b"".join(next(rows) for _ in items)
                for p, items in zip(missing, variants, strict=True)
            }
        )

    def _rows_of(self, products: list[int]) -> list[bytes]:
        if not all(map(self.rows.__contains__, products)):
            self.fetch_rows(products)
        return [self.rows[product] for product in products]

    def _first_acts(self, count: int) -> Array:
        self.popularity.make_room(count)
        return self.popularity.first_acts.times[:count]

    def install(self, name: str, model: Any) -> None:
        if name == SWITCH:
            self.switch = model
        elif model is None:
            self.signals.pop(name, None)
            self.lacking.add(name)
        else:
            self.signals[name] = model
            self.content = model if name == "content" else self.content

    def make_room(self, item_count: int) -> None:
        self.popularity.make_room(item_count)
        self.catalogue.make_room(item_count)
