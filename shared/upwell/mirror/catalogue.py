"""The catalogue's columns, and which items a condition lets into a list."""

import difflib
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from upwell.arrays import Array, Items, Mask, grown
from upwell.conditions import Condition, Reference, Test, tests_in
from upwell.documents import current, first_time, is_live
from upwell.errors import InvalidInputError
from upwell.messages import milliseconds_of
from upwell.mirror.columns import Column, Rows
from upwell.mirror.variants import Variants

MAX_FIELDS = 1000
BORN = "$born"  # published_at, else the first that was heard of the item
ITEM_ID = "item_id"  # compared as dense ids
_OWN_FIELDS = ("categories", "tags", "group_id", "published_at", "expires_at")
_LONGEST_LIST = 100  # a longer attribute is a vector, not something to filter by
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
        """`first_acts` gives the time of each of so many items' first act, or 0."""
        self.stamp = b""  # on the feed
        self.count = 0
        self.variants = Variants()
        self.declared_at = np.zeros(0, np.int64)
        self._first_acts = first_acts
        self._listable = np.array([not declared_only, True, False, False])
        self._status = np.zeros(0, np.uint8)
        self._published, self._expires = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self._shapes = np.zeros(0, object)  # the names of the fields that each item has
        self._known_shapes: dict[tuple[str, ...], tuple[str, ...]] = {}
        self._columns = {name: Column() for name in _OWN_FIELDS}
        self._selections: dict[Condition | None, Selection] = {}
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
            self._shapes = grown(self._shapes, capacity)
            self.variants.make_room(capacity)
            for column in self._columns.values():
                column.make_room(capacity)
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

    def selection(self, now: int, condition: Condition | None = None) -> Selection:
        """The items that may be listed now, and that meet the condition."""
        if now >= self._valid_until:
            self._selections.clear()
            times = np.concatenate([self._published, self._expires])
            self._valid_until = int(np.min(times, where=times > now, initial=_NEVER))
        self._selected_at = now
        found = self._selections.pop(condition, None)
        if found is None or self.version - found.version > len(self._changes):
            found = self._selected(now, condition)
        elif found.version != self.version:
            rows = np.concatenate(list(self._changes)[found.version - self.version :])
            found.items[rows] = chosen = self.passes(now, condition, rows)
            if found.products is not found.items:
                found.products[rows] = False
                found.products[self.variants.products[rows[chosen]]] = True
            found.version = self.version
        self._selections[condition] = found  # the least recently used comes first
        if len(self._selections) > min(_CACHED, 4 + _CACHE_BYTES // (len(self._status) + 1)):
            del self._selections[next(iter(self._selections))]
        return found

    def has_selection(self, condition: Condition) -> bool:
        return condition in self._selections

    def passes(self, now: int, condition: Condition | None, rows: Rows) -> Mask:
        found = self._listable.take(self._status[rows])
        found &= (self._published[rows] <= now) & (now < self._expires[rows])
        return found & self.meets(condition, rows) if condition else found

    def meets(self, condition: Condition, rows: Rows) -> Mask:
        if isinstance(condition, Test):
            if condition.field == BORN:
                return np.asarray(self.born(rows) >= condition.values[0])
            values = tuple(condition.values)
            if condition.field == ITEM_ID:
                items = np.arange(len(self._status)) if isinstance(rows, slice) else rows
                return np.isin(items, values, invert=condition.operator in ("ne", "not_in"))
            if condition.field.endswith("_at") and condition.field in _OWN_FIELDS:
                values = (
                    values
                    if condition.operator == "exists"
                    else tuple(map(milliseconds_of, values))
                )
            return self._columns[condition.field].test(condition.operator, values, rows)
        parts = [self.meets(part, rows) for part in condition.parts]
        if condition.joiner == "not":
            return ~parts[0]
        if not parts:
            return np.full(len(self._status[rows]), condition.joiner == "and")
        return reduce(np.logical_and if condition.joiner == "and" else np.logical_or, parts)

    def born(self, rows: Rows) -> Array:
        published, acted = self._published[rows], self._first_acts(len(self._status))[rows]
        return np.where(
            published > -_NEVER, published, np.where(acted, acted, self.declared_at[rows])
        )

    def has(self, field: str) -> bool:
        return field in self._columns

    def column(self, field: str, option: str) -> Column:
        if field not in self._columns:
            close = difflib.get_close_matches(field, self._columns, 1)
            hint = (
                f"did you mean {close[0]!r}?"
                if close
                else f"there are {', '.join(list(self._columns)[:20])}"
            )
            raise InvalidInputError(option, f"no item has the field {field[:100]!r}; {hint}")
        return self._columns[field]

    def check(self, condition: Condition, option: str) -> None:
        for test in tests_in(condition):
            if test.field == ITEM_ID:
                if test.operator not in ("eq", "ne", "in", "not_in"):
                    raise InvalidInputError(option, "item_id takes eq, ne, in or not_in")
            elif self.column(test.field, option).only_numbers and test.field not in _OWN_FIELDS:
                given = () if isinstance(test.values, Reference) else test.values
                if test.operator != "exists" and any(isinstance(value, str) for value in given):
                    raise InvalidInputError(option, f"{test.field} holds numbers, not strings")

    def obstacle(self, now: int, item: int) -> str | None:
        """Why an item is in no list at all, if it is not."""
        if not self._listable[status := self._status[item]]:
            return ("undeclared", "", "unavailable", "deleted")[status]
        if now < self._published[item]:
            return "unpublished"
        return "expired" if now >= self._expires[item] else None

    def _selected(self, now: int, condition: Condition | None) -> Selection:
        if condition:
            items = self.meets(condition, slice(None)) & self.selection(now).items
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
        if not self.declared_at[item]:
            self.declared_at[item] = first_time(document)
            self.declarations += 1
        self._published[item] = fields.get("published_at", -_NEVER)
        self._expires[item] = fields.get("expires_at", _NEVER)
        if "published_at" in fields or "expires_at" in fields:
            ahead = [
                t for t in (self._published[item], self._expires[item]) if t > self._selected_at
            ]
            self._valid_until = min([self._valid_until, *ahead])
        values = fields.get("attributes", {}) | {n: fields[n] for n in _OWN_FIELDS if n in fields}
        for name in self._shapes[item] or ():
            if name not in values and name in self._columns:
                self._columns[name].set(item, None)
        for name, value in values.items():
            if name not in self._columns and len(self._columns) < MAX_FIELDS:
                self._columns[name] = Column()
                self._columns[name].make_room(len(self._status))
            if column := self._columns.get(name):
                is_vector = isinstance(value, list) and len(value) > _LONGEST_LIST
                column.set(item, None if is_vector and name not in _OWN_FIELDS else value)
        shape = tuple(values)
        self._shapes[item] = self._known_shapes.setdefault(shape, shape)
        return self.variants.set(item, fields.get("group_id"), len(self._status))
