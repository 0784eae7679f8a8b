"""Applies item and user messages. Every step here is safe to repeat."""

from collections.abc import Container, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple, Protocol, TypeVar

from upwell.ingest.decoding import Decoded
from upwell.ingest.erasing import erase_marked, mark_erased, owners_to_erase
from upwell.ingest.merging import merge, merge_obstacle
from upwell.schema.documents import (
    Version,
    current,
    in_bus_order,
    is_live,
    known_from_events,
    merged,
)
from upwell.schema.layout import first_position
from upwell.schema.messages import Message, now_ms
from upwell.schema.owners import Owner
from upwell.schema.receipts import is_from_file
from upwell.store.marks import NO_MARKS, Erasure, message_print
from upwell.store.store import Store

_PAGE = 500

Key = TypeVar("Key", contravariant=True)
Unstored = dict[int, str]  # the outcome of each message that was not stored, by its place


class _Change(NamedTuple):
    place: int  # in the chunk
    version: Version
    message: Message


class _Documents(Protocol[Key]):
    def read(self, keys: Sequence[Key], /) -> list[bytes]: ...

    def swap(self, keys: Sequence[Key], read: list[bytes], new: list[bytes], /) -> list[int]: ...


def apply_item_changes(store: Store, decoded: Decoded) -> Unstored:
    changes: dict[str, list[_Change]] = {}
    for change in _changes_in(decoded):
        changes.setdefault(change.message["item_id"], []).append(change)
    known = set(store.items.find(list(changes)).tolist())
    by_item = dict(zip(store.items.assign(list(changes)).tolist(), changes.values(), strict=True))
    unstored: Unstored = {}
    for item, document in _merge(store.catalogue, by_item, decoded, known).items():
        if b'"deleted"' in document and not is_live(current(document)):
            since = takewhile(lambda own: not own.message.get("deleted"), reversed(by_item[item]))
            unstored |= {change.place: "deleted" for change in since}
    return unstored


class UserChanges:
    """One chunk of profiles, merges and erasures. A merge that is refused joins the rejects."""

    def __init__(self, store: Store, decoded: Decoded) -> None:
        self._store, self._decoded = store, decoded
        self._first_position = first_position(decoded.chunk.source)
        self._pending: dict[str, list[_Change]] = {}
        accounts = list({Owner(message["user_id"]) for message in decoded.messages})
        marked = store.logs.open(accounts, with_logs=False).marked
        self._marks = {accounts[index].id: marks for index, marks in marked.items()}

    def apply(self) -> Unstored:
        unstored = {}
        for change in _changes_in(self._decoded):
            apply = self._erase if change.message.get("deleted") else self._update
            if not apply(change):
                unstored[change.place] = "too_old"
        self._save(*self._pending)
        return unstored

    def _update(self, change: _Change) -> bool:
        """Returns False if an erasure has overtaken it, or its merge."""
        if (fresh := self._unless_erased(change)) is None:
            return False
        account, visitor = change.message["user_id"], change.message.get("merge_from")
        if visitor:
            self._save(visitor)
            if obstacle := merge_obstacle(self._store, visitor, account):
                self._decoded.rejects[change.place] = f"merge_from: {obstacle}"
                return True
        self._pending.setdefault(account, []).append(fresh)
        return not visitor or merge(self._store, visitor, account, fresh.version[0])

    def _erase(self, change: _Change) -> bool:
        """As of its arrival, whatever time it states. Returns False for a copy of an erasure."""
        store, chunk, user = self._store, self._decoded.chunk, change.message["user_id"]
        offset = chunk.offsets[change.place]
        # A producer's clock may be slow, and would then spare what it means to erase.
        time = now_ms() if chunk.producer_dated else _arrival(chunk.times[change.place])
        position = self._first_position + offset
        self._save(user)
        owners = owners_to_erase(store, change.message, position)
        erasure = Erasure(time, position, of_both=len(owners) > 1)
        for owner in owners:
            marks = mark_erased(store, owner, erasure, change.message.get("updated_at"))
            if not owner.is_visitor:
                self._marks[user] = marks
                self._pending[user] = [change._replace(version=(marks.erasure.time, offset))]
                self._save(user)
            erase_marked(store, owner)
        return bool(owners)

    def _unless_erased(self, change: _Change) -> _Change | None:
        chunk, (time, offset) = self._decoded.chunk, change.version
        marks = self._marks.get(change.message["user_id"], NO_MARKS)
        erasure, updated_at = marks.erasure, change.message.get("updated_at")
        if not marks.was_erased:
            return change
        if erasure.follows(self._first_position + offset):
            return None
        if updated_at is None:
            if is_from_file(chunk.keys[change.place]):
                return None
            if chunk.producer_dated or time >= erasure.time:
                return change._replace(version=(max(time, erasure.time + 1), offset))
        is_copy = message_print(updated_at, erases=False) in marks.forgotten
        return change if time > erasure.time and not is_copy else None

    def _save(self, *users: str) -> None:
        changes = {user: self._pending.pop(user) for user in users if user in self._pending}
        messages = (change.message for own in changes.values() for change in own)
        names = {name for message in messages for name in message.get("attributes") or ()}
        self._store.profiles.note_attributes(names)
        _merge(self._store.profiles, changes, self._decoded)


def _changes_in(decoded: Decoded) -> Iterator[_Change]:
    chunk = decoded.chunk
    for place, message in zip(decoded.indices, decoded.messages, strict=True):
        arrived, stated = _arrival(chunk.times[place]), message.get("updated_at")
        # A time in the future would outrank every change until then, a deletion too.
        time = arrived if stated is None else min(stated, arrived)
        yield _Change(place, (time, chunk.offsets[place]), message)


def _arrival(bus_time: int) -> int:
    return min(bus_time, now_ms()) if bus_time > 0 else now_ms()


def _merge(
    documents: _Documents[Key],
    changes: dict[Key, list[_Change]],
    decoded: Decoded,
    known_items: Container[Key] = (),
) -> dict[Key, bytes]:
    """Returns the new documents. `known_items` had their ids before these changes."""

    def changed(key: Key, document: bytes) -> bytes:
        own = [(change.version, change.message) for change in changes[key]]
        if not document and key in known_items:
            document = known_from_events(min(time for (time, _), _ in own))
        return merged(
            document, in_bus_order(document, own) if decoded.chunk.producer_dated else own
        )

    pending, saved = list(changes), dict[Key, bytes]()
    while pending:
        keys = pending[-_PAGE:]
        read = documents.read(keys)
        new = list(map(changed, keys, read))
        pending[-_PAGE:] = [keys[index] for index in documents.swap(keys, read, new)]
        saved.update(zip(keys, new, strict=True))
    return saved
