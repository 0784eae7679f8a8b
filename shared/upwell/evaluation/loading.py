"""Does in memory what the consumer does with messages, up to the users' logs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from xxhash import xxh32_intdigest

from upwell.base.arrays import Array, Items, first_equal
from upwell.feedback.eventlog import EventLog, Extras
from upwell.feedback.segments import of_profile
from upwell.feedback.ties import tie_starts
from upwell.ingest.records import add_segments, to_records
from upwell.schema.documents import current, merged
from upwell.schema.layout import NO_ITEM, RECORD, STAMPED, are_shared
from upwell.schema.messages import ID_FIELDS, Kind, MessageParser, now_ms
from upwell.schema.owners import Owner, short_hash, short_hashes
from upwell.settings import Settings
from upwell.state.variants import products_of

Batches = Iterable[list[bytes]]
Name = TypeVar("Name")


class _Table(dict[Name, int]):
    def assign(self, names: Sequence[Name]) -> Items:
        return np.array([self.setdefault(name, len(self)) for name in names], np.int32)

    def find(self, names: Sequence[Name]) -> Items:
        return np.array([self.get(name, NO_ITEM) for name in names], np.int32)


@dataclass(frozen=True)
class Loaded:
    log: EventLog
    item_names: list[str]
    type_names: list[str]
    catalogue: list[bytes]  # the documents of the first items


def load(events: Batches, items: Batches, users: Batches, settings: Settings) -> Loaded:
    """`events` come in time order."""
    item_ids, type_ids, user_ids = _Table[str](), _Table[str](), _Table[Owner]()
    catalogue = _documents("items", items, settings)
    profiles = {Owner(user): own for user, own in _documents("users", users, settings).items()}
    item_ids.assign(list(catalogue))
    parser, count = MessageParser("events", settings), 0
    parts, owner_parts = [np.empty(0, RECORD)], [np.empty(0, np.int32)]
    extras = Extras({short_hash(*user): document for user, document in profiles.items()})
    for payloads in events:
        messages = list(map(parser.parse, payloads))
        positions, count = np.arange(count, count + len(messages)), count + len(messages)
        bus_times = np.full(len(messages), now_ms())
        arrivals = to_records(messages, positions, bus_times, item_ids, type_ids)
        add_segments(arrivals, messages, [profiles.get(user, b"") for user in arrivals.owners])
        for index in arrivals.notes:
            if "tag" in (context := messages[index].get("context") or {}):
                user = short_hash(*arrivals.owners[arrivals.owner_numbers[index]])
                extras.note_tag(user, int(arrivals.records["identity"][index]), context)
        parts.append(arrivals.records)
        owner_parts.append(user_ids.assign(arrivals.owners)[arrivals.owner_numbers])

    records, owners = np.concatenate(parts), np.concatenate(owner_parts)
    copies = first_equal(records["identity"].view(np.int64) + owners)
    kept = np.flatnonzero((copies == np.arange(len(records))) & are_shared(records))
    records, owners = records.take(kept), owners[kept]
    names = list(item_ids)
    order = _item_order(records, names, len(catalogue))
    products = products_of(enumerate(map(current, catalogue.values())), len(names))
    records["item"] = products[np.argsort(order)[records["item"]]]
    segments = np.array([of_profile(profiles.get(user, b"")) for user in user_ids], np.uint64)
    log = EventLog.of(records, owners, short_hashes(user_ids), segments, extras)
    return Loaded(log, [names[item] for item in order], list(type_ids), list(catalogue.values()))


def _item_order(records: Array, names: list[str], declared: int) -> Array:
    """The declared items, then the others as they appear. Within a tie, a hash decides."""
    appears = np.full(len(names), len(records))
    np.minimum.at(appears, records["item"], tie_starts(records["time"], records["flags"] & STAMPED))
    appears[:declared] = np.arange(-declared, 0)
    hashes = np.array([xxh32_intdigest(name.encode()) for name in names], np.int64)
    return np.lexsort((hashes, appears))


def _documents(kind: Kind, batches: Batches, settings: Settings) -> dict[str, bytes]:
    parser, documents = MessageParser(kind, settings), dict[str, bytes]()
    for position, payload in enumerate(payload for batch in batches for payload in batch):
        message = parser.parse(payload)
        name, version = message[ID_FIELDS[kind]], (message.get("updated_at") or 0, position)
        documents[name] = merged(documents.get(name, b""), [(version, message)])
    return documents
