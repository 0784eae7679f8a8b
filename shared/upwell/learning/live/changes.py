"""Applies item and user messages. Every step here is safe to repeat."""

from collections.abc import Sequence
from typing import Protocol, TypeVar

from upwell.documents import Version, merged
from upwell.learning.live.accounts import erase, merge, merge_obstacle
from upwell.learning.live.decoding import Decoded
from upwell.messages import ID_FIELDS, Message, now_ms
from upwell.store.store import Store

_PAGE = 500

Key = TypeVar("Key", contravariant=True)
Changes = list[tuple[Version, Message]]


class _Documents(Protocol[Key]):
    def read(self, keys: Sequence[Key], /) -> list[bytes]: ...

    def swap(self, keys: Sequence[Key], read: list[bytes], new: list[bytes], /) -> list[int]: ...


def apply_changes(store: Store, decoded: Decoded) -> list[str]:
    """Returns the users erased. A merge that is refused joins the rejects."""
    erased = []
    chunk, now = decoded.chunk, now_ms()
    changes: dict[str, Changes] = {}
    for index, message in zip(decoded.indices, decoded.messages, strict=True):
        arrived = min(chunk.times[index], now) if chunk.times[index] > 0 else now
        time, name = message.get("updated_at"), message[ID_FIELDS[chunk.kind]]
        erases = chunk.kind == "users" and message.get("deleted")
        # A time in the future would outrank every change until then, a deletion too.
        if time is None or time > arrived or erases:
            time = arrived
        visitor = message.pop("merge_from", None)
        if erases:
            erased += erase(store, name, time)
        elif visitor and (obstacle := merge_obstacle(store, visitor)):
            decoded.rejects[index] = f"merge_from: {obstacle}"
            continue
        elif visitor:
            merge(store, visitor, name, time)
        changes.setdefault(name, []).append(((time, chunk.offsets[index]), message))
    if chunk.kind == "items":
        items = store.items.assign(list(changes)).tolist()
        _merge(store.catalogue, list(zip(items, changes.values(), strict=True)))
    else:
        _merge(store.profiles, list(changes.items()))
    return erased


def _merge(documents: _Documents[Key], pending: list[tuple[Key, Changes]]) -> None:
    while pending:
        page = pending[-_PAGE:]
        keys = [key for key, _ in page]
        read = documents.read(keys)
        new = [merged(old, changes) for old, (_, changes) in zip(read, page, strict=True)]
        pending[-_PAGE:] = [page[index] for index in documents.swap(keys, read, new)]
