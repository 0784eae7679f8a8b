"""Keeps a Scene current from Redis."""

from collections import Counter
from collections.abc import Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from upwell.algorithms.base import exercise
from upwell.algorithms.content import content
from upwell.algorithms.registry import SWITCH, published
from upwell.base.paging import pages_of
from upwell.engine.sharing import shared
from upwell.errors import NotReadyError
from upwell.feedback.taste import Weighting
from upwell.ranking.scene import Scene, model_from
from upwell.schema.documents import current, is_live
from upwell.schema.messages import now_ms
from upwell.schema.owners import Owner
from upwell.settings import Settings
from upwell.state.popularity import followed
from upwell.state.windows import Windows
from upwell.store.snapshots import Manifest
from upwell.store.store import Held, Person, State, Store

_LAST_SEEN_BYTES = 2 << 20
_TEXTS_AT_ONCE = 512


class LoadedModel(NamedTuple):
    name: str
    manifest: Manifest
    model: Any


class _LastSeen:
    """The people served lately, in two turns so that forgetting the older costs nothing."""

    def __init__(self) -> None:
        self._newer: dict[Person, Held] = {}
        self._older = self._newer.copy()
        self._bytes = 0

    def get(self, person: Person) -> Held:
        found = self._newer.get(person) or self._older.get(person)
        return found or Held(Owner(person.account or person.visitor, not person.account))

    def update(self, people: list[Person], held: list[Held]) -> None:
        if self._bytes > _LAST_SEEN_BYTES:
            self._newer, self._older, self._bytes = {}, self._newer, 0
        self._newer.update(zip(people, held, strict=True))
        self._bytes += sum(len(log) + len(profile) + 400 for _, log, profile in held)


class Mirror:
    """Belongs to one thread. Only `load_new_models` may be called from another."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.store = store
        self.settings = settings
        self.may_degrade = self._wants_windows = False
        self._forget()

    def _forget(self) -> None:
        self.scene = Scene(self.settings, lambda items: self.store.counts.rows(items))
        self.scene.has_user_attribute = self._has_user_attribute
        self.scene.item_ids = lambda: self.store.items.ids
        self._user_attributes: set[str] = set()
        self.versions: dict[str, str] = {}
        self._last_seen = _LastSeen()
        self._state: State | None = None
        self._unread_text: dict[int, None] = {}

    def read(self, people: list[Person]) -> list[Held]:
        """Catch up, and return what is held on these people; offline, as it was last seen."""
        if self.scene.offline:
            return list(map(self._last_seen.get, people))
        state, held = self.store.read(people)
        self.catch_up(state)
        if self.may_degrade:
            self._last_seen.update(people, held)
        return held

    def catch_up(self, state: State) -> None:
        """Reflect everything that was applied before `state` was read."""
        if state != self._state:
            self._follow(state)
            self._state = state
        if self._unread_text:
            self._read_text()

    def load_new_models(self, store: Store | None = None) -> list[LoadedModel]:
        """The slow half of a model swap, which may use a more patient connection."""
        store, loaded = store or self.store, []
        wanted, folder = published(self.settings), self.settings.shared_dir
        for name, manifest in store.snapshots.manifests().items():
            is_new = name in wanted and self.versions.get(name) != manifest.version
            if is_new and store.items.holds(manifest.items_mark.encode()):
                load = partial(store.snapshots.load, manifest, gently=name in self.versions)
                arrays = load() if folder is None else shared(load, name, manifest, folder)
                model = model_from(name, arrays)
                if name != SWITCH and model is not None:
                    exercise(model, np.linspace(0, self.scene.catalogue.count, 500, dtype=np.int32))
                loaded.append(LoadedModel(name, manifest, model))
        return loaded

    def install(self, models: Iterable[LoadedModel]) -> None:
        for name, manifest, model in models:
            self.scene.install(name, model)
            self.versions = self.versions | {name: manifest.version}
            if name == "content":
                fitted_at = manifest.facts["catalogue"].encode()
                self._unread_text, _ = self._changed_items(fitted_at, self.scene.catalogue.stamp)
        self._read_text()

    def _follow(self, state: State) -> None:
        store = self.store
        if not store.catch_up(state):
            self._forget()
        scene, count = self.scene, len(store.items.names)
        scene.weighting = Weighting.of(
            self.settings, store.types.names, state.ratings, state.learning
        )
        scene.newcomers.traffic_began = int(state.began or 0)
        # Redis may fail at any read, so the catalogue in use is never left half informed.
        changed, complete = dict.fromkeys(range(count)[-content.OVERLAY_ROWS :]), False
        if scene.catalogue.count:
            changed, complete = self._changed_items(scene.catalogue.stamp, state.catalogue)
        catalogue = scene.catalogue if complete else scene.blank_catalogue()
        documents = store.catalogue.scan(list(changed) if complete else range(count))
        if complete:
            documents = iter(list(documents))
        catalogue.make_room(count)
        if changed or not complete:
            catalogue.update(documents)
        catalogue.stamp, scene.catalogue = state.catalogue, catalogue
        scene.make_room(count)
        self._unread_text |= changed
        # Activity that was pooled into one product cannot be moved to another, only read again.
        moved = scene.catalogue.variants.moved
        misplaced = not complete or (moved and scene.popularity.own[list(moved)].any())
        erasures = scene.popularity.erasures
        popularity = followed(
            store,
            None if misplaced else scene.popularity,
            state.popularity,
            windows=self._wants_windows,
        )
        moved.clear()
        if popularity is not scene.popularity or popularity.erasures > erasures:
            self._last_seen = _LastSeen()  # it may hold someone who has been erased
        if popularity is not scene.popularity:
            scene.use(popularity)

    def windows(self) -> Windows:
        """Loaded when first asked for, and kept current from then on."""
        if not self.scene.popularity.windows:
            if self.scene.offline:
                raise NotReadyError("window and type need Redis, which does not answer")
            self._wants_windows, self._state = True, None
            self.catch_up(self.store.state())
        assert self.scene.popularity.windows
        return self.scene.popularity.windows

    def share_tries(self) -> None:
        """Add this process's exploration to the others', and read theirs."""
        newcomers = self.scene.newcomers
        unsaved, newcomers.unsaved = newcomers.unsaved, Counter()
        self.store.tries.add(unsaved)
        newcomers.tries = self.store.tries.read(
            newcomers.items(self.scene.catalogue, now_ms()).tolist()
        )

    def _has_user_attribute(self, name: str) -> bool:
        """Only a yes is kept, since a no may change with the next profile."""
        if name not in self._user_attributes and self.store.profiles.has_attribute(name):
            self._user_attributes.add(name)
        return name in self._user_attributes

    def _changed_items(self, since: bytes, until: bytes) -> tuple[dict[int, None], bool]:
        """The items changed between two stamps, and whether the feed still had them all."""
        changed: dict[int, None] = {}
        while since != until:
            if not (found := self.store.catalogue_feed.after(since, until)):
                return changed, False
            changed |= dict.fromkeys(np.frombuffer(found[0], "<i4").tolist())
            since = found[1]
        return changed, True

    def _read_text(self) -> None:
        """Let the content model know the latest changed items, ahead of the next refresh."""
        unread = self._unread_text = dict.fromkeys(list(self._unread_text)[-content.OVERLAY_ROWS :])
        for items in pages_of(list(unread), _TEXTS_AT_ONCE):
            documents = map(current, self.store.catalogue.read(items))
            self.scene.content.update(items, [own if is_live(own) else {} for own in documents])
            for item in items:
                del unread[item]
