"""Everything that a list is made from, other than the user's log and the co-occurrence rows."""

import time
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from upwell.documents import current, is_live
from upwell.learning.taste import Weighting
from upwell.mirror.catalogue import Catalogue
from upwell.mirror.popularity import Popularity, followed
from upwell.settings import Settings
from upwell.signals import content, cooccurrence, trending
from upwell.signals.base import Signal, exercise
from upwell.signals.registry import MODELS, model_module
from upwell.store.snapshots import Manifest
from upwell.store.store import State, Store

_CONTENT_SECONDS = 0.02  # spent on changed items' text at a time; a bulk import takes many turns


class LoadedModel(NamedTuple):
    name: str
    manifest: Manifest
    signal: Signal


class Mirror:
    """Belongs to one thread. Only `load_new_models` may be called from another."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self._forget()

    def _forget(self) -> None:
        self._state: State | None = None
        self.catalogue = Catalogue(declared_only=self.settings.require_catalogue)
        self.weighting = Weighting.of(self.settings, [], b"")
        self.versions: dict[str, str] = {}
        self.rows: dict[int, bytes] = {}  # those that the requests in hand need
        self._content = content.Model(content.empty())
        self._unread_text: dict[int, None] = {}
        self.signals: dict[str, Signal] = {"content": self._content}
        self._use(Popularity())

    def catch_up(self, state: State) -> None:
        """Reflect everything that was applied before `state` was read."""
        if state != self._state:
            self._follow(state)
            self._state = state
        if self._unread_text:
            self._read_text()

    def load_new_models(self) -> list[LoadedModel]:
        """The slow half of a model swap."""
        loaded = []
        for name, manifest in self.store.snapshots.manifests().items():
            is_new = name in MODELS and self.versions.get(name) != manifest.version
            if is_new and self.store.items.holds(manifest.items_mark.encode()):
                signal = model_module(name).Model(self.store.snapshots.load(manifest))
                exercise(signal, np.linspace(0, self.catalogue.count, 500, dtype=np.int32))
                loaded.append(LoadedModel(name, manifest, signal))
        return loaded

    def install(self, models: Iterable[LoadedModel]) -> None:
        for name, manifest, signal in models:
            if isinstance(signal, content.Model):
                changed, _ = self._changed_items(
                    manifest.facts["catalogue"], self.catalogue.position
                )
                self._content, self._unread_text = signal, changed
            self.signals[name] = signal
            self.versions = self.versions | {name: manifest.version}
        self._read_text()

    def _use(self, popularity: Popularity) -> None:
        self.popularity = popularity
        self.signals |= trending.signals(popularity) | cooccurrence.signals(self.rows, popularity)

    def _follow(self, state: State) -> None:
        store, position = self.store, int(state.catalogue or 0)
        went_back = self._state is not None and position < int(self._state.catalogue or 0)
        if not store.catch_up_names(state) or went_back:
            self._forget()
        self.weighting = Weighting.of(self.settings, store.types.names, state.ratings)
        popularity = followed(store, self.popularity, int(state.popularity or 0))
        if popularity is not self.popularity:
            self._use(popularity)
        changed, complete = self._changed_items(self.catalogue.position, position)
        count = len(store.items.names)
        self.popularity.make_room(count)
        self.catalogue.make_room(count)
        if not complete:
            self.catalogue.update(store.catalogue.scan(range(count)))
        elif changed:
            self.catalogue.update(store.catalogue.scan(list(changed)))
        self.catalogue.position = position
        self._unread_text |= changed

    def _changed_items(self, since: int, until: int) -> tuple[dict[int, None], bool]:
        """The items changed between two positions, and whether the feed still had them all."""
        changed: dict[int, None] = {}
        while since < until:
            if not (entries := self.store.catalogue_feed.after(since, until)):
                return changed, False
            changed |= dict.fromkeys(np.frombuffer(b"".join(entries), "<i4").tolist())
            since += len(entries)
        return changed, True

    def _read_text(self) -> None:
        """Let the content model know changed items, newest first, ahead of the next refresh."""
        unread, deadline = self._unread_text, time.monotonic() + _CONTENT_SECONDS
        if len(unread) > content.OVERLAY_ROWS:
            unread = self._unread_text = dict.fromkeys(list(unread)[-content.OVERLAY_ROWS :])
        while unread and time.monotonic() < deadline:
            items = [item for item, _ in zip(reversed(unread), range(64), strict=False)]
            for item, document in zip(items, self.store.catalogue.read(items), strict=True):
                fields = current(document)
                self._content.update(item, fields if is_live(fields) else None)
                del unread[item]
