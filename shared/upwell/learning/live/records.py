"""Turns validated events into log records."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import orjson
from xxhash import xxh3_64_intdigest, xxh32_intdigest

from upwell.arrays import Array, Items
from upwell.documents import current
from upwell.learning.segments import joined, segments_of
from upwell.messages import Message, now_ms, owner_of
from upwell.store import layout

_IN_RECORD = frozenset({"user_id", "item_id", "type", "timestamp", "value"})
_BUILT_IN_CODES = {name: code for code, name in enumerate(layout.BUILT_IN_TYPES)}
_UNSTAMPED = np.iinfo(np.int64).min


Assign = Callable[[Sequence[str]], Items]  # from names to dense ids


class Arrivals(NamedTuple):
    """A batch of events, in the order given."""

    users: list[str]  # distinct
    owners: Items  # for each event, its index in `users`
    records: Array  # RECORD, with no tick yet
    claimed_times: Array  # before the cap at bus time
    notes: dict[int, bytes]  # a JSON line for each NOTED event


def nameless_event_id(bus_time: int, position: int) -> str:
    """The id of an event with neither id nor timestamp, which is an event of its own."""
    return f"bus-{bus_time}-{position}"


def to_records(
    events: list[Message], positions: Array, bus_times: Array, item_ids: Assign, type_ids: Assign
) -> Arrivals:
    records = np.zeros(len(events), layout.RECORD)
    records["position"] = positions
    records["item"] = item_ids([event["item_id"] for event in events])
    records["type"] = _type_codes(type_ids, [event["type"] for event in events])
    values = np.array([event.get("value", np.nan) for event in events], np.float64)
    records["value"] = values

    # A producer may set a Kafka record's time, so that is capped too.
    now = now_ms()
    arrived = np.where(bus_times > 0, np.minimum(bus_times, now), now)
    stamps = [_UNSTAMPED if (t := event.get("timestamp")) is None else t for event in events]
    claimed = np.array(stamps, np.int64)
    unstamped = claimed == _UNSTAMPED
    claimed[unstamped] = arrived[unstamped]
    records["time"] = np.minimum(claimed, arrived)
    records["flags"] = np.where(unstamped | (claimed > arrived), 0, layout.STAMPED)

    identities = claimed.astype(np.uint64)
    inexact = ~np.isnan(values) & (records["value"] != values)
    unusual = unstamped | inexact | (claimed > arrived)
    unusual |= ~np.fromiter(map(_IN_RECORD.issuperset, events), np.bool_, len(events))
    notes, indices = {}, np.flatnonzero(unusual)
    flags, sessions, hashed = [], [], []
    facts = (indices, arrived[indices], bus_times[indices], positions[indices], inexact[indices])
    for index, arrival, bus_time, position, needs_value in zip(
        *(f.tolist() for f in facts), strict=True
    ):
        event = events[index]
        note = {k: v for k, v in event.items() if k not in _IN_RECORD and v is not None and v != {}}
        flag, session = 0, note.get("session_id")
        if not event.get("user_id"):
            by_anonymous_id = note.pop("anonymous_id", None) or not note.pop("session_id")
            flag = layout.BY_ANONYMOUS_ID if by_anonymous_id else layout.BY_SESSION_ID
        event_id, timestamp = note.get("event_id"), event.get("timestamp")
        if timestamp is not None and timestamp > arrival:
            note["timestamp"] = timestamp
        elif timestamp is None and not event_id:
            flag |= layout.NAMELESS
            event_id = nameless_event_id(bus_time, position)
            if bus_time != arrival:
                note["event_id"] = event_id
        if needs_value:
            note["value"] = event["value"]
        if note:
            flag |= layout.NOTED
            notes[index] = orjson.dumps(note, option=orjson.OPT_APPEND_NEWLINE)
        flags.append(flag)
        sessions.append(xxh32_intdigest(session.encode()) if session else 0)
        hashed.append(xxh3_64_intdigest(event_id.encode()) if event_id else timestamp % 2**64)
    records["flags"][indices] |= np.array(flags, np.uint16)
    records["session"][indices] = sessions
    identities[indices] = np.array(hashed, np.uint64)
    subject = records["item"].astype(np.uint64) << np.uint64(16) | records["type"]
    records["identity"] = scrambled(scrambled(identities) + subject)

    users: dict[str, int] = {}
    owners = [users.setdefault(e.get("user_id") or owner_of(e), len(users)) for e in events]
    return Arrivals(list(users), np.array(owners, np.int32), records, claimed, notes)


def add_segments(arrivals: Arrivals, events: list[Message], profiles: list[bytes]) -> None:
    """Note what is known now of each event's circumstances. `profiles` are its users' documents."""
    own = [
        segments_of(current(document).get("attributes")) if document else ()
        for document in profiles
    ]
    packed = np.array([joined((), segments) if segments else 0 for segments in own], np.uint64)
    packed = packed[arrivals.owners]
    owners = arrivals.owners.tolist()
    for index in arrivals.notes:
        if context := events[index].get("context"):
            packed[index] = joined(segments_of(context), own[owners[index]])
    arrivals.records["segments"] = packed


def _type_codes(type_ids: Assign, names: list[str]) -> list[int]:
    configured = sorted(set(names).difference(_BUILT_IN_CODES))
    codes = (type_ids(configured) + len(_BUILT_IN_CODES)).tolist()
    return list(
        map((_BUILT_IN_CODES | dict(zip(configured, codes, strict=True))).__getitem__, names)
    )


def scrambled(keys: Array) -> Array:
    """The SplitMix64 finaliser: a bijection in which every bit moves every other."""
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(keys ^ (keys >> np.uint64(31)))
