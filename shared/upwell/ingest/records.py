"""Turns validated events into log records."""

from collections.abc import Callable, Iterable, Sequence
from itertools import compress
from typing import NamedTuple, Protocol

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from upwell.base.arrays import Array, Items, Mask, scrambled
from upwell.feedback.segments import joined, segments_of
from upwell.schema import layout
from upwell.schema.documents import current
from upwell.schema.messages import Message, now_ms, owner_of
from upwell.schema.owners import Owner

_PLAIN = frozenset({"user_id", "item_id", "type", "timestamp", "value"})
_IN_RECORD = _PLAIN | {"page_trust"}
_BUILT_IN_CODES = {name: code for code, name in enumerate(layout.BUILT_IN_TYPES)}
_UNSTAMPED = np.iinfo(np.int64).min


class IdTable(Protocol):
    def assign(self, names: Sequence[str]) -> Items:
        """The dense id of each name; new names are added."""

    def find(self, names: Sequence[str]) -> Items:
        """The dense id of each name, or NO_ITEM."""


class Arrivals(NamedTuple):
    """A batch of events, in the order given."""

    owners: list[Owner]  # distinct
    owner_numbers: Items  # for each event, its index in `owners`
    records: Array  # RECORD, with no tick yet
    claimed_times: Array  # before the cap at bus time
    notes: dict[int, bytes]  # a JSON line for each NOTED event


def nameless_event_id(bus_time: int, position: int) -> str:
    """The id of an event with neither id nor timestamp, which is an event of its own."""
    return f"bus-{bus_time}-{position}"


def note_of(fields: Message) -> bytes:
    return orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)


def visitor_field(flags: int) -> str:
    """The field under which a visitor sent an event."""
    return "anonymous_id" if flags & layout.BY_ANONYMOUS_ID else "session_id"


def to_records(
    events: list[Message], positions: Array, bus_times: Array, items: IdTable, types: IdTable
) -> Arrivals:
    records = np.zeros(len(events), layout.RECORD)
    records["position"] = positions
    records["type"] = _type_codes(types.assign, [event["type"] for event in events])
    values = np.array([event.get("value", np.nan) for event in events], np.float64)
    records["value"] = values
    is_plain = np.fromiter(map(_PLAIN.issuperset, events), np.bool_, len(events))
    trust = [event.get("page_trust") for event in compress(events, (~is_plain).tolist())]
    records["flags"][~is_plain] = list(map(layout.PAGE_TRUST.__getitem__, trust))
    item_names = [event["item_id"] for event in events]
    records["item"] = _item_ids(items, item_names, may_introduce(records))

    # A producer may set a Kafka record's time, so that is capped too.
    now = now_ms()
    arrived = np.where(bus_times > 0, np.minimum(bus_times, now), now)
    stamps = [_UNSTAMPED if (t := event.get("timestamp")) is None else t for event in events]
    claimed = np.array(stamps, np.int64)
    unstamped = claimed == _UNSTAMPED
    claimed[unstamped] = arrived[unstamped]
    records["time"] = np.minimum(claimed, arrived)
    records["flags"][~unstamped & (claimed <= arrived)] |= layout.STAMPED

    inexact = ~np.isnan(values) & (records["value"] != values)
    unknown = records["item"] == layout.NO_ITEM
    indices = np.flatnonzero(~is_plain | unstamped | inexact | unknown | (claimed > arrived))
    facts = (np.arange(len(events)), arrived, bus_times, positions, inexact, unknown)
    notes, flags, sessions, event_ids = {}, [], [], {}
    for index, arrival, bus_time, position, needs_value, needs_item in zip(
        *(fact[indices].tolist() for fact in facts), strict=True
    ):
        event = events[index]
        note = {k: v for k, v in event.items() if k not in _IN_RECORD and v is not None and v != {}}
        flag, session, timestamp = 0, note.get("session_id"), event.get("timestamp")
        if not event.get("user_id"):
            by_anonymous_id = note.pop("anonymous_id", None) or not note.pop("session_id")
            flag = layout.BY_ANONYMOUS_ID if by_anonymous_id else layout.BY_SESSION_ID
        if "event_id" in note:
            flag, event_ids[index] = flag | layout.NAMED, note["event_id"]
        elif timestamp is None:
            flag, event_ids[index] = flag | layout.NAMELESS, nameless_event_id(bus_time, position)
            if bus_time != arrival:
                note["event_id"] = event_ids[index]
        if timestamp is not None and timestamp > arrival:
            note["timestamp"] = timestamp
        if needs_value:
            note["value"] = event["value"]
        if needs_item:
            note["item_id"] = event["item_id"]
        if note:
            flag, notes[index] = flag | layout.NOTED, note_of(note)
        flags.append(flag)
        sessions.append(xxh32_intdigest(session.encode()) if session else 0)
    records["flags"][indices] |= np.array(flags, np.uint16)
    records["session"][indices] = sessions
    records["identity"] = _identities(records, item_names, claimed, values, event_ids)
    return Arrivals(*_owners(events), records, claimed, notes)


def may_introduce(records: Array) -> Mask:
    """Which events may give an unknown item its dense id, and so a place in lists and in memory.

    The others are kept in their owner's log all the same, with the item's name in their note.
    """
    trusted = records["flags"] & layout.FROM_PAGE == 0
    return np.asarray(trusted & (records["type"] != layout.IMPRESSION))


def add_segments(arrivals: Arrivals, events: list[Message], profiles: list[bytes]) -> None:
    """Note what is known now of each event's circumstances. `profiles` are its owners'."""
    own = [
        segments_of(current(document).get("attributes")) if document else ()
        for document in profiles
    ]
    packed = np.array([joined((), segments) if segments else 0 for segments in own], np.uint64)
    packed = packed[arrivals.owner_numbers]
    owners = arrivals.owner_numbers.tolist()
    for index in arrivals.notes:
        if context := events[index].get("context"):
            packed[index] = joined(segments_of(context), own[owners[index]])
    arrivals.records["segments"] = packed


def _item_ids(items: IdTable, names: list[str], introducing: Mask) -> Items:
    if introducing.all():
        return items.assign(names)
    items.assign(list(compress(names, introducing.tolist())))
    return items.find(names)


def _type_codes(type_ids: Callable[[list[str]], Items], names: list[str]) -> list[int]:
    configured = sorted(set(names).difference(_BUILT_IN_CODES))
    codes = (type_ids(configured) + len(_BUILT_IN_CODES)).tolist()
    return list(
        map((_BUILT_IN_CODES | dict(zip(configured, codes, strict=True))).__getitem__, names)
    )


def _owners(events: list[Message]) -> tuple[list[Owner], Items]:
    # An account goes by its bare id here, since making an Owner for each event is slow.
    numbers: dict[str | tuple[str], int] = {}
    found = [numbers.setdefault(e.get("user_id") or (owner_of(e),), len(numbers)) for e in events]
    owners = [Owner(key) if isinstance(key, str) else Owner(*key, True) for key in numbers]
    return owners, np.array(found, np.int32)


def _identities(
    records: Array, item_names: list[str], claimed: Array, values: Array, event_ids: dict[int, str]
) -> Array:
    """A hash of the item, the type, and the event's id or else its time, session and value.

    The item goes by its name, since it may have no dense id yet when a first copy comes.
    """
    value_bits = np.nan_to_num(values + 0.0, nan=np.inf).view(np.uint64)  # -0 is 0
    which = scrambled(scrambled(claimed.astype(np.uint64)) + records["session"]) + value_bits
    which[list(event_ids)] = _hashes(event_ids.values())
    which = scrambled(scrambled(which) + records["type"]) + _hashes(item_names)
    return np.asarray(scrambled(which))


def _hashes(texts: Iterable[str]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, texts)), np.uint64)
