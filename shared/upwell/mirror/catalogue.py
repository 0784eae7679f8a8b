"""The catalogue's columns, and which items may be listed."""

from collections.abc import Iterable
from functools import partial

import numpy as np

from upwell.arrays import Mask, grown
from upwell.documents import current, is_live
from upwell.messages import Message

_NEVER = np.iinfo(np.int64).max
_CACHED_MASKS = 64


class Catalogue:
    def __init__(self, *, declared_only: bool) -> None:
        self.position = 0  # on the feed
        self.count = 0
        self._undeclared_are_listed = not declared_only
        self._listed = np.zeros(0, np.bool_)
        self._published = np.zeros(0, np.int64)
        self._expires = np.zeros(0, np.int64)
        self._categories = np.zeros(0, np.int32)  # codes of whole lists
        self._codes: dict[tuple[str, ...], int] = {(): 0}
        self._masks: dict[tuple[str, ...], Mask] = {}
        self._masks_expire = 0

    def make_room(self, count: int) -> None:
        if count > self.count:
            self.count = count
            self._listed = grown(self._listed, count, self._undeclared_are_listed)
            self._published = grown(self._published, count, -_NEVER)
            self._expires = grown(self._expires, count, _NEVER)
            self._categories = grown(self._categories, count)
            self._masks.clear()

    def update(self, documents: Iterable[tuple[int, bytes]]) -> None:
        for item, document in documents:
            self._set(item, current(document))
        self._masks.clear()

    def eligible(self, now: int, categories: tuple[str, ...]) -> Mask:
        """The items that may be listed, within any of `categories` if some are given.

        The mask is shared between calls: put back whatever you change.
        """
        if now >= self._masks_expire or len(self._masks) > _CACHED_MASKS:
            self._masks.clear()
        if (mask := self._masks.get(categories)) is None:
            mask = self._within(now, categories) if categories else self._on_sale(now)
            self._masks[categories] = mask
        return mask

    def _on_sale(self, now: int) -> Mask:
        published, expires = self._published[: self.count], self._expires[: self.count]
        first = partial(np.min, initial=_NEVER)
        waiting, current = published > now, expires > now
        self._masks_expire = min(first(published, where=waiting), first(expires, where=current))
        return np.asarray(self._listed[: self.count] & ~waiting & current)

    def _within(self, now: int, categories: tuple[str, ...]) -> Mask:
        wanted = set(categories)
        matches = np.array([not wanted.isdisjoint(listed) for listed in self._codes])
        return np.asarray(matches[self._categories[: self.count]] & self.eligible(now, ()))

    def _set(self, item: int, fields: Message) -> None:
        self._listed[item] = is_live(fields) and fields.get("available", True)
        self._published[item] = fields.get("published_at", -_NEVER)
        self._expires[item] = fields.get("expires_at", _NEVER)
        categories = tuple(fields.get("categories", ()))
        self._categories[item] = self._codes.setdefault(categories, len(self._codes))
