"""How item and user messages merge.

A document is the changes that still show, oldest first, each with its version: (time, offset).
Merging is therefore safe to repeat, and gives one result in any order.
"""

from collections.abc import Iterable
from typing import Any

import orjson

from upwell.messages import Message

Version = tuple[int, int]


def merged(document: bytes, changes: Iterable[tuple[Version, Message]]) -> bytes:
    layers = {(time, at): fields for time, at, fields in orjson.loads(document or b"[]")}
    for version, change in changes:
        fields = {name: value for name, value in change.items() if name != "updated_at"}
        layers[version] = {"deleted": True} if fields.pop("deleted", None) else fields
    showing: list[Any] = []
    hidden: set[str] = set()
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
    return orjson.dumps(showing[::-1])


def current(document: bytes) -> Message:
    """The fields in force, with `updated_at`. A deleted document has only `deleted` besides."""
    fields: Message = {}
    for time, _, layer in orjson.loads(document or b"[]"):
        fields.pop("deleted", None)
        if layer.get("attributes") and fields.get("attributes"):
            layer["attributes"] = fields["attributes"] | layer["attributes"]
        fields |= layer
        fields["updated_at"] = time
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


def first_time(document: bytes) -> int:
    """When the oldest change that still shows was made."""
    return int(document[2 : document.index(b",")])
