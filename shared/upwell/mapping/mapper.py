"""Applies a mapping to messages. The result depends on nothing but the message and its place."""

import contextlib
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import orjson
from xxhash import xxh3_128_hexdigest

from upwell.config.mappings import Mapping, Output
from upwell.config.paths import STATED_NULL, compiled, is_true, with_stated_nulls
from upwell.errors import InvalidInputError
from upwell.mapping.connect import unwrapped
from upwell.schema.fields import LIST_FIELDS
from upwell.schema.messages import ID_FIELDS, KINDS, Kind, Message, MessageParser, owner_of, rfc3339
from upwell.settings import Settings

MAX_PARTS = 10_000  # elements of an array, records of a message, or lines of a record

Scope = dict[str, Any]  # what paths see: a record, and the names that start with _


class Received(NamedTuple):
    """A Kafka record, or a webhook's body, which has only a payload."""

    payload: bytes | None  # None is a tombstone
    key: bytes | None = None
    topic: str | None = None
    partition: int = 0
    offset: int = 0
    time: int | None = None  # epoch milliseconds


class Mapped(NamedTuple):
    kind: Kind
    key: bytes
    payload: bytes


@dataclass
class Outcome:
    messages: list[Mapped] = field(default_factory=list)
    unmapped: list[str] = field(default_factory=list)  # the names of records that became nothing
    filtered: int = 0
    rejects: list[tuple[Received, str]] = field(default_factory=list)  # with the first reason


class Mapper:
    def __init__(self, mapping: Mapping, settings: Settings) -> None:
        self._mapping = mapping
        self._outputs = mapping.outputs()
        self._parsers = {kind: MessageParser(kind, settings) for kind in KINDS}

    def map(self, batch: Iterable[Received]) -> Outcome:
        """Never raises. The good records and lines of a message are taken beside the bad."""
        outcome = Outcome()
        for received in batch:
            for document, own in self._documents(received, outcome):
                problems: list[str] = []
                with _noting(problems):
                    self._map_document(document, own, outcome, problems)
                if problems:
                    outcome.rejects.append((own, problems[0]))
        return outcome

    def _documents(self, received: Received, outcome: Outcome) -> list[tuple[Any, Received]]:
        """Each element of an array is a message of its own."""
        problems: list[str] = []
        with _noting(problems):
            try:
                parsed = None if received.payload is None else orjson.loads(received.payload)
            except orjson.JSONDecodeError as error:
                raise InvalidInputError("", f"Invalid JSON: {error}") from None
            if not isinstance(parsed, list):
                return [(parsed, received)]
            elements = _parts("", parsed)
            return [(each, received._replace(payload=orjson.dumps(each))) for each in elements]
        outcome.rejects.append((received, problems[0]))
        return []

    def _map_document(
        self, document: Any, received: Received, outcome: Outcome, problems: list[str]
    ) -> None:
        key = _key(received.key)
        if self._mapping.format == "connect":
            document, key = unwrapped(document), unwrapped(key)
        tombstone = document is None and key is not None
        if not (tombstone or isinstance(document, dict)):
            raise InvalidInputError("", "a message must be a JSON object")
        time = rfc3339(received.time) if received.time else None
        shared = {"_parent": document, "_key": key, "_time": time, "_tombstone": tombstone}
        records = [document or {}]
        if self._mapping.split and not tombstone:
            records = _parts("split", _at("split", self._mapping.split, document))
        # A record's time tells a recreated topic's offsets from the old one's.
        identity = xxh3_128_hexdigest(repr(received[2:]).encode() + (received.payload or b""))
        for number, record in enumerate(records):
            with _noting(problems):
                if not isinstance(record, dict):
                    raise InvalidInputError("split", "each record must be a JSON object")
                self._map_record(record | shared, f"{identity}-{number}", outcome, problems)

    def _map_record(
        self, scope: Scope, identity: str, outcome: Outcome, problems: list[str]
    ) -> None:
        mapping, tombstone = self._mapping, scope["_tombstone"]
        if not (tombstone or _passes("where", mapping.where, scope)):
            outcome.filtered += 1
            return
        name = "(tombstone)" if tombstone else self._name(scope)
        scope["_type"] = mapping.types.get(name) if mapping.types else name
        wanted = [
            (kind, output)
            for kind, output in self._outputs.items()
            if (output.get("deleted") if tombstone else kind != "events" or scope["_type"])
            and _passes(f"{kind}.where", output.get("where"), scope)
        ]
        if not wanted:
            outcome.unmapped.append(name)
        for kind, output in wanted:
            lines, repeats = [None], Counter[str]()
            if (each := output.get("each")) and not tombstone:
                lines = _parts(f"{kind}.each", _at(f"{kind}.each", each, scope))
                outcome.filtered += not lines
            for line in lines:
                with _noting(problems):
                    own = scope | {"_line": line}
                    if kind == "events":
                        message = _event(output, own, identity, repeats)
                    else:
                        message = _change(kind, output, own)
                    outcome.messages.append(self._checked(kind, message))

    def _name(self, scope: Scope) -> str:
        if not self._mapping.name:
            return "(unnamed)"
        name = _at("name", self._mapping.name, scope)
        if not isinstance(name, str | int) or name == "":
            raise InvalidInputError("name", f"`{self._mapping.name}` finds no event name")
        return str(name)

    def _checked(self, kind: Kind, message: Message) -> Mapped:
        parsed = self._parsers[kind].parse(payload := orjson.dumps(message))
        key = owner_of(parsed) if kind == "events" else parsed[ID_FIELDS[kind]]
        return Mapped(kind, key.encode(), payload)


def _event(output: Output, scope: Scope, identity: str, repeats: Counter[str]) -> Message:
    event = _fields(output, scope) | {"type": scope["_type"]}
    # With a time of its own and no id, it is the same event as that row of an imported file.
    if "timestamp" not in event:
        event["event_id"] = event.get("event_id") or identity
        if scope["_time"]:
            event["timestamp"] = scope["_time"]
    # Two sizes of one product are two lines of an order, and neither is a copy of the other.
    item = str(event.get("item_id"))
    repeats[item] += 1
    if repeats[item] > 1:
        event["event_id"] = f"{event.get('event_id') or event['timestamp']}#{repeats[item]}"
    return event


def _change(kind: Kind, output: Output, scope: Scope) -> Message:
    change = _fields(output, scope, with_stated_nulls(scope))
    if time := change.pop("updated_at", None) or scope["_time"]:
        change["updated_at"] = time
    deleted, visitor_only = change.pop("deleted", None), change.pop("visitor_only", None)
    if deleted not in (None, False):
        kept = (ID_FIELDS[kind], "updated_at")
        deletion = {name: change[name] for name in kept if name in change} | {"deleted": deleted}
        return deletion | {"visitor_only": visitor_only} if visitor_only else deletion
    for name in LIST_FIELDS:
        if not isinstance(change.get(name), list | None):
            change[name] = [change[name]] if change[name] != "" else None
    return change


def _fields(output: Output, scope: Scope, stated: Scope | None = None) -> Message:
    paths = {name: path for name, path in output.items() if name not in ("where", "each")}
    return _values(paths, scope, stated)


def _values(paths: dict[str, Any], scope: Scope, stated: Scope | None) -> Message:
    """A path that finds nothing sets nothing. With `stated`, one that finds a null clears."""
    values: Message = {}
    for name, path in paths.items():
        if isinstance(path, dict):
            if table := _values(path, scope, stated):
                values[name] = table
        elif path and (value := _at(name, path, scope)) is not None:
            values[name] = value
        elif path and stated:
            with contextlib.suppress(InvalidInputError):
                if _at(name, path, stated) == STATED_NULL:
                    values[name] = None
    return values


def _at(name: str, expression: Any, scope: Any) -> Any:
    try:
        return compiled(expression)(scope)
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidInputError(name, str(error)[:300]) from None


def _passes(name: str, condition: Any, scope: Scope) -> bool:
    return not condition or is_true(_at(name, condition, scope))


def _parts(name: str, found: Any) -> list[Any]:
    if not isinstance(found, list):
        raise InvalidInputError(name, "the path finds no list")
    if len(found) > MAX_PARTS:
        raise InvalidInputError(name, f"a list may hold {MAX_PARTS:,} elements at most")
    return found


def _key(raw: bytes | None) -> Any:
    """An object if the key is one, and else its text."""
    if raw is None:
        return None
    if raw.startswith(b"{"):
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(raw)
    return raw.decode(errors="replace")


@contextlib.contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        problems.append(str(error))
    except Exception as error:  # whatever a message holds, the ones behind it must flow
        problems.append(f"The message cannot be mapped: {error!r}")
