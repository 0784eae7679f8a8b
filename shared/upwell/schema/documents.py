"""How item and user messages merge.

A document is the changes that still show, oldest first, each with its version: (time, offset).
Merging is therefore safe to repeat, and gives one result in any order.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from upwell.schema.messages import Message

Version = tuple[int, int]

# Marks a change that says enough of an item to bring it back after a deletion.
DESCRIBED = "described"
# Begins the name of a null field that holds a profile change's `updated_at`, while that is ahead.
_AHEAD = "@"
# The offset of an item's first change, if events had made the item known by then.
_AFTER_EVENTS = -1
_NOT_FIELDS = ("updated_at", "deleted", "merge_from", "visitor_only")


def merged(document: bytes, changes: Iterable[tuple[Version, Message]]) -> bytes:
    layers = {(time, at): fields for time, at, fields in orjson.loads(document or b"[]")}
    is_item = False
    for version, change in changes:
        layers[version], is_item = _layer_of(change), "item_id" in change
        if not (is_item or change.get("deleted")) and (change.get("updated_at") or 0) > version[0]:
            layers[version][f"{_AHEAD}{change['updated_at']}"] = None
    showing: list[Any] = []
    hidden = set[str]() if is_item else _times_passed(layers)
    hidden_attributes: set[str] = set()
    for version, fields in sorted(layers.items(), reverse=True):
        shown = {name: value for name, value in fields.items() if name not in hidden}
        if (attributes := shown.get("attributes")) is not None:
            shown["attributes"] = {
                k: v for k, v in attributes.items() if k not in hidden_attributes
            }
            hidden_attributes.update(attributes)
            if not shown["attributes"]:
                del shown["attributes"]
        hidden.update(name for name in shown if name != "attributes" or attributes is None)
        if shown:
            showing.append([*version, shown])
        if "deleted" in shown:
            break
    if not is_item and "deleted" in showing[0][2]:
        return b""  # an erased account is no account, and its marks refuse the older changes
    # An item's first change stays, even with nothing to show: its time is the item's age.
    if is_item:
        time, offset = min(layers)
        first = [time, _AFTER_EVENTS if any(at == _AFTER_EVENTS for _, at in layers) else offset]
        if first != showing[-1][:2]:
            showing.append([*first, {}])
    return orjson.dumps(showing[::-1])


def times_ahead(profile: bytes) -> list[int]:
    """The future times that changes gave. A copy of such a change would seem newer than it is."""
    names = (name for _, _, fields in orjson.loads(profile or b"[]") for name in fields)
    return [int(name[1:]) for name in names if name[0] == _AHEAD]


def _times_passed(layers: dict[Version, Message]) -> set[str]:
    latest, names = max(layers)[0], (name for fields in layers.values() for name in fields)
    return {name for name in names if name[0] == _AHEAD and int(name[1:]) <= latest}


def in_bus_order(
    document: bytes, changes: Iterable[tuple[Version, Message]]
) -> Iterator[tuple[Version, Message]]:
    """For times that producers set: a change with no `updated_at` follows all those before it."""
    stored, latest = orjson.loads(document or b"[]"), 0
    for (time, offset), change in changes:
        latest = max([latest, time, *(then for then, at, _ in stored if at <= offset)])
        yield (latest if change.get("updated_at") is None else time, offset), change


def _layer_of(change: Message) -> Message:
    if change.get("deleted"):
        return {"deleted": True}
    layer = {name: value for name, value in change.items() if name not in _NOT_FIELDS}
    if "item_id" in change and (change.get("title") or change.get("deleted") is False):
        layer[DESCRIBED] = True
    return layer


def current(document: bytes) -> Message:
    """The fields in force, with `updated_at`. A deleted document has only `deleted` besides."""
    fields: Message = {}
    deleted_at = 0
    for time, _, layer in orjson.loads(document or b"[]"):
        if "deleted" in layer:
            deleted_at = time
        elif layer.pop(DESCRIBED, False) or "user_id" in layer:
            fields.pop("deleted", None)
        if layer.get("attributes") and fields.get("attributes"):
            layer["attributes"] = fields["attributes"] | layer["attributes"]
        fields |= layer
        fields["updated_at"] = time
    if "deleted" in fields:
        return {"deleted": True, "updated_at": deleted_at}
    if attributes := fields.get("attributes"):
        fields["attributes"] = {k: v for k, v in attributes.items() if v is not None} or None
    return {name: value for name, value in fields.items() if value is not None}


def stated(profile: bytes) -> Message:
    """A user's fields, with their attributes beside them."""
    fields = current(profile)
    attributes: Message = fields.pop("attributes", {})
    return attributes | fields


def is_live(fields: Message) -> bool:
    return bool(fields) and "deleted" not in fields


def known_from_events(time: int) -> bytes:
    """The document to start from, for an item whose events came before its first change."""
    return orjson.dumps([[time, _AFTER_EVENTS, {}]])


def first_declaration(document: bytes) -> tuple[int, bool]:
    """When an item was first declared, and whether that was the first that was heard of it."""
    time, offset, _ = document.split(b",", 2)
    return int(time[2:]), int(offset) != _AFTER_EVENTS
