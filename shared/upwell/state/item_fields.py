"""The fields that filters can test, for every item. Memory follows the values that items hold."""

import difflib
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from upwell.base.arrays import grown
from upwell.errors import InvalidInputError
from upwell.schema.conditions import ITEM_TIMES, OWN_FIELDS, attribute_field
from upwell.schema.messages import Message
from upwell.state.columns import Column

_RARE = 64  # a field is rare while it has at most so many values, or one for so many items
_RETIRED_NAMES = 10_000
_NAMES_COMPARED, _NAMES_SHOWN = 1000, 20


@dataclass(slots=True, weakref_slot=True)
class _Shape:
    """The names of an item's fields, shared with the items that have the same."""

    names: tuple[str, ...]


class ItemFields:
    """A column is as long as the catalogue, so a rare field gets one only when it is asked for."""

    def __init__(self) -> None:
        self._columns = {name: Column(0) for name in OWN_FIELDS}
        self._rare: dict[str, dict[int, Any]] = {}
        self._retired = OrderedDict[int, None]()  # hashes of the names that no item has any more
        self._shapes = np.zeros(0, object)  # by item
        self._known_shapes = WeakValueDictionary[tuple[str, ...], _Shape]()

    def __contains__(self, name: str) -> bool:
        return name in self._columns or name in self._rare or hash(name) in self._retired

    def unknown(
        self, name: str, option: str, may_name: Callable[[str], bool] | None = None
    ) -> InvalidInputError:
        """The error for a field that no item has had, with a hint."""
        shown = name[:100]
        names = list(islice(filter(may_name, chain(self._columns, self._rare)), _NAMES_COMPARED))
        if close := difflib.get_close_matches(shown, names, 1):
            hint = f"did you mean {close[0]!r}?"
        else:
            hint = f"there are {', '.join(names[:_NAMES_SHOWN]) or 'none'}"
        return InvalidInputError(option, f"no item has the field {shown!r}; {hint}")

    def column(self, name: str) -> Column:
        """An empty one if no item has the field."""
        if name in self._columns:
            return self._columns[name]
        column = Column(len(self._shapes))
        if name in self._rare:
            for item, value in self._rare.pop(name).items():
                column.set(item, value)
            self._columns[name] = column
        return column

    def make_room(self, capacity: int) -> None:
        self._shapes = grown(self._shapes, capacity)
        for column in self._columns.values():
            column.make_room(capacity)

    def set(self, item: int, document: Message) -> None:
        values = _by_field(document)
        if old := self._shapes[item]:
            for name in old.names:
                if name not in values:
                    self._clear(item, name)
        for name, value in values.items():
            if column := self._columns.get(name):
                column.set(item, value)
                continue
            holders = self._rare.setdefault(name, {})
            holders[item] = value
            weight = len(holders) * (len(value) if isinstance(value, list) else 1)
            if weight > max(_RARE, len(self._shapes) // _RARE):
                self.column(name)
        names = tuple(values)
        if (shape := self._known_shapes.get(names)) is None:
            shape = self._known_shapes[names] = _Shape(names)
        self._shapes[item] = shape

    def _clear(self, item: int, name: str) -> None:
        if column := self._columns.get(name):
            column.set(item, None)
            if not column.count and name not in OWN_FIELDS:
                self._retire(name)
        elif holders := self._rare.get(name):
            holders.pop(item, None)
            if not holders:
                self._retire(name)

    def _retire(self, name: str) -> None:
        """A filter on it is still no mistake."""
        self._columns.pop(name, None)
        self._rare.pop(name, None)
        self._retired[hash(name)] = None
        self._retired.move_to_end(hash(name))
        if len(self._retired) > _RETIRED_NAMES:
            self._retired.popitem(last=False)


def _by_field(document: Message) -> Message:
    attributes = document.get("attributes", {})
    values = {attribute_field(name): value for name, value in attributes.items()}
    for name in OWN_FIELDS:
        if name in document:
            values[name] = document[name]
        elif name in attributes and name not in ITEM_TIMES:
            values[name] = attributes[name]
    return values
