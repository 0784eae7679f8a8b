"""Keeps a Scene current from Redis."""

import time
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from upwell.documents import current, is_live
from upwell.learning.taste import Weighting
from upwell.messages import now_ms
from upwell.mirror.popularity import followed
from upwell.mirror.scene import Scene, model_from
from upwell.settings import Settings
from upwell.signals import content
from upwell.signals.base import exercise
from upwell.signals.registry import MODELS, PUBLISHED
from upwell.store.snapshots import Manifest
from upwell.store.store import State, Store

_CONTENT_SECONDS = 0.02  # spent on changed items' text at a time; a bulk import takes many turns


class LoadedModel(NamedTuple):
    name: str
    manifest: Manifest
    model: Any


class Mirror:
    """Belongs to one thread. Only `load_new_models` may be called from another."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self._forget()

    def _forget(self) -> None:
        self.scene = Scene(self.settings, self.store.counts.rows)
        self.versions: dict[str, str] = {}
        self._state: State | None = None
        self._unread_text: dict[int, None] = {}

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
            is_new = name in PUBLISHED and self.versions.get(name) != manifest.version
            if is_new and self.store.items.holds(manifest.items_mark.encode()):
                model = model_from(name, self.store.snapshots.load(manifest))
                if name in MODELS:
                    exercise(model, np.linspace(0, self.scene.catalogue.count, 500, dtype=np.int32))
                loaded.append(LoadedModel(name, manifest, model))
        return loaded

    def install(self, models: Iterable[LoadedModel]) -> None:
        for name, manifest, model in models:
            self.scene.install(name, model)
            self.versions = self.versions | {name: manifest.version}
            if name == "content":
                fitted_at = manifest.facts["catalogue"]
                self._unread_text, _ = self._changed_items(fitted_at, self.scene.catalogue.position)
        self._read_text()

    def _follow(self, state: State) -> None:
        store, position = self.store, int(state.catalogue or 0)
        if not store.catch_up_names(state) or position < self.scene.catalogue.position:
            self._forget()
        scene, count = self.scene, len(store.items.names)
        scene.weighting = Weighting.of(self.settings, store.types.names, state.ratings)
        scene.newcomers.traffic_began = int(state.began or 0)
        scene.make_room(count)
        changed, complete = self._changed_items(scene.catalogue.position, position)
        if changed or not complete:
            scene.catalogue.update(
                store.catalogue.scan(list(changed) if complete else range(count))
            )
        scene.catalogue.position = position
        self._unread_text |= changed
        # Activity that was pooled into one product cannot be moved to another, only read again.
        moved = scene.catalogue.variants.moved
        misplaced = moved and scene.popularity.own[list(moved)].any()
        popularity = followed(
            store, None if misplaced else scene.popularity, int(state.popularity or 0)
        )
        moved.clear()
        if popularity is not scene.popularity:
            scene.use(popularity)

    def share_tries(self) -> None:
        """Add this process's exploration to the others', and read theirs."""
        newcomers = self.scene.newcomers
        unsaved, newcomers.unsaved = newcomers.unsaved, Counter()
        self.store.tries.add(unsaved)
        newcomers.tries = self.store.tries.read(
            newcomers.items(self.scene.catalogue, now_ms()).tolist()
        )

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
                self.scene.content.update(item, fields if is_live(fields) else None)
                del unread[item]
