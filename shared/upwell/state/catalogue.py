"""The catalogue's columns, and which items a condition lets into a list."""

from array import array
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np

from upwell.base.arrays import Array, Items, Mask, grown
from upwell.errors import InvalidInputError
from upwell.schema.comparing import Value, id_of
from upwell.schema.conditions import ITEM_ID, ITEM_TIMES, Condition, Test
from upwell.schema.documents import current, first_declaration, is_live
from upwell.schema.messages import milliseconds_of
from upwell.state.columns import Column, Probe, Rows
from upwell.state.first_acts import birth_times
from upwell.state.item_fields import ItemFields
from upwell.state.matching import Matcher, probe_of
from upwell.state.variants import Variants

BORN = "$born"  # published_at, else the first that was heard of the item
_LONGEST_TIME = 64  # characters
_NEVER = np.iinfo(np.int64).max
_CACHE_BYTES, _CACHED = 32 << 20, 512
_UNDECLARED, _AVAILABLE, _UNAVAILABLE, _DELETED = range(4)


@dataclass
class Selection:
    """Shared between requests: put back whatever you change."""

    items: Mask
    products: Mask  # those with a selected variant; with no groups, the same array
    version: int


class Catalogue:
    def __init__(self, first_acts: Callable[[int], Array], *, declared_only: bool) -> None:
        """`first_acts` gives so many rows of `FirstActs.times`."""
        self.stamp = b""  # on the feed
        self.count = 0
        self.variants = Variants()
        self.fields = ItemFields()
        self.declared_at = np.zeros(0, np.int64)
        self._declared_first = np.zeros(0, np.bool_)  # before any event on the item
        self._first_acts = first_acts
        self._listable = np.array([not declared_only, True, False, False])
        self._status = np.zeros(0, np.uint8)
        self._published, self._expires = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._selections: dict[Hashable, Selection] = {}  # by the matcher's key
        self._selected_at = self._valid_until = 0
        self.declarations = 0  # changes when the set of new items may have
        self._changes: deque[Items] = deque(maxlen=64)
        self.version = 0

    def make_room(self, count: int) -> None:
        if count <= self.count:
            return
        if count > len(self._status):
            self._status = grown(self._status, count)
            capacity = len(self._status)
            self._published = grown(self._published, capacity, -_NEVER)
            self._expires = grown(self._expires, capacity, _NEVER)
            self.declared_at = grown(self.declared_at, capacity)
            self._declared_first = grown(self._declared_first, capacity)
            self.variants.make_room(capacity)
            self.fields.make_room(capacity)
            self._selections.clear()
        self._changed(np.arange(self.count, count, dtype=np.int32))
        self.count = count

    def update(self, documents: Iterable[tuple[int, bytes]]) -> None:
        had_groups, changed = len(self.variants.products), array("i")
        for item, document in documents:
            changed.extend(self._set(item, document))
        if len(self.variants.products) != had_groups:
            self._selections.clear()
        self._changed(np.unique(changed))

    def matcher(self, condition: Condition) -> Matcher:
        """For a condition whose values are `as_stored`."""
        # A digest, so that the cache of selections holds none of a filter's values.
        key, capacity = blake2b(repr(condition).encode()).digest(), len(self._status)
        return Matcher(key, lambda: probe_of(condition, self._probe, capacity), capacity)

    def selection(self, now: int, condition: Matcher | None = None) -> Selection:
        """The items that may be listed now, and that meet the condition."""
        if now >= self._valid_until:
            self._selections.clear()
            times = np.concatenate([self._published, self._expires])
            self._valid_until = int(np.min(times, where=times > now, initial=_NEVER))
        self._selected_at = now
        key = condition.key if condition else None
        found = self._selections.pop(key, None)
        if found is None or self.version - found.version > len(self._changes):
            found = self._selected(now, condition)
        elif found.version != self.version:
            rows = np.concatenate(list(self._changes)[found.version - self.version :])
            found.items[rows] = chosen = self.passes(now, condition, rows)
            if found.products is not found.items:
                found.products[rows] = False
                found.products[self.variants.products[rows[chosen]]] = True
            found.version = self.version
        self._selections[key] = found  # the least recently used comes first
        if len(self._selections) > min(_CACHED, 4 + _CACHE_BYTES // (len(self._status) + 1)):
            del self._selections[next(iter(self._selections))]
        return found

    def has_selection(self, condition: Matcher) -> bool:
        return condition.key in self._selections

    def passes(self, now: int, condition: Matcher | None, rows: Rows) -> Mask:
        found = self._listable.take(self._status[rows])
        found &= (self._published[rows] <= now) & (now < self._expires[rows])
        return found & condition.meets(rows) if condition else found

    def withheld(self, now: int, items: Items) -> Mask:
        """Which are deleted or not yet published, so that a web page may learn nothing of them."""
        return np.asarray((self._status[items] == _DELETED) | (now < self._published[items]))

    def born(self, rows: Rows) -> Array:
        published, acted = self._published[rows], self._first_acts(len(self._status))[rows]
        heard_of = birth_times(acted, self.declared_at[rows], self._declared_first[rows])
        return np.where(published > -_NEVER, published, heard_of)

    def column(self, field: str, option: str) -> Column:
        if field not in self.fields:
            raise self.fields.unknown(field, option)
        return self.fields.column(field)

    def obstacle(self, now: int, item: int) -> str | None:
        """Why an item is in no list at all, if it is not."""
        if not self._listable[status := self._status[item]]:
            return ("undeclared", "", "unavailable", "deleted")[status]
        if now < self._published[item]:
            return "unpublished"
        return "expired" if now >= self._expires[item] else None

    def _probe(self, test: Test) -> Probe:
        values = tuple(test.values)
        if test.field == BORN:
            return lambda rows: self.born(rows) >= values[0]
        if test.field == ITEM_ID:
            is_wanted, named = test.operator in ("eq", "in"), np.zeros(len(self._status), np.bool_)
            named[np.array(values, np.intp)] = True
            return lambda rows: named[rows] == is_wanted
        return self.fields.column(test.field).probe(test.operator, values)

    def _selected(self, now: int, condition: Matcher | None) -> Selection:
        if condition:
            items = condition.meets(slice(None)) & self.selection(now).items
        else:
            items = self.passes(now, None, slice(None))
            items[self.count :] = False
        products = items
        if len(self.variants.products):
            products = np.zeros_like(items)
            products[self.variants.products[items]] = True
        return Selection(items, products, self.version)

    def _changed(self, items: Items) -> None:
        self._changes.append(items)
        self.version += 1

    def _set(self, item: int, document: bytes) -> list[int]:
        fields = current(document)
        available = _AVAILABLE if fields.get("available", True) else _UNAVAILABLE
        self._status[item] = available if is_live(fields) else _DELETED
        declared_at, is_first = first_declaration(document)
        if self.declared_at[item] != declared_at:
            self.declared_at[item], self._declared_first[item] = declared_at, is_first
            self.declarations += 1
        self._published[item] = fields.get("published_at", -_NEVER)
        self._expires[item] = fields.get("expires_at", _NEVER)
        if "published_at" in fields or "expires_at" in fields:
            ahead = [
                t for t in (self._published[item], self._expires[item]) if t > self._selected_at
            ]
            self._valid_until = min([self._valid_until, *ahead])
        self.fields.set(item, fields)
        return self.variants.set(item, fields.get("group_id"), len(self._status))


def as_stored(
    test: Test, values: tuple[Value, ...], ids: dict[str, int], option: str
) -> tuple[Value, ...]:
    """A comparison's values as the catalogue holds them: dense ids, and epoch milliseconds."""
    if test.field == ITEM_ID:
        return tuple(ids[name] for name in map(id_of, values) if name in ids)
    if test.field in ITEM_TIMES and test.operator != "exists":
        return tuple(_milliseconds(value, option) for value in values)
    return values


def _milliseconds(value: Value, option: str) -> int:
    if len(str(value)) <= _LONGEST_TIME:
        with suppress(InvalidInputError):
            return milliseconds_of(value)
    # The value is not repeated, since it may have come from a private field.
    raise InvalidInputError(
        option, "a time is RFC 3339 with a zone, or epoch seconds or milliseconds"
    )
