"""Fixes a message's identity and content at the moment it is handed over."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import orjson
from pydantic import TypeAdapter, ValidationError

from upwell.client.failures import Undelivered
from upwell.errors import InvalidInputError
from upwell.schema.messages import (
    ID_FIELDS,
    MAX_MESSAGE_BYTES,
    SHAPES,
    Kind,
    Message,
    first_problem,
    now_ms,
    owner_of,
)

Messages = Mapping[str, Any] | Iterable[Mapping[str, Any]]

_ADAPTERS: dict[Kind, TypeAdapter[Message]] = {k: TypeAdapter(shape) for k, shape in SHAPES.items()}


class Sealed(NamedTuple):
    key: bytes
    payload: bytes

    def failed(self, error: Exception) -> Undelivered:
        return Undelivered(orjson.loads(self.payload), error)


def one_or_many(messages: Messages) -> Iterable[Mapping[str, Any]]:
    return [messages] if isinstance(messages, Mapping) else messages


def sealed(kind: Kind, messages: Messages, invalid: list[Undelivered]) -> Iterator[Sealed]:
    """Those of a valid shape; the others join `invalid`. Only the server knows the event types."""
    for message in one_or_many(messages):
        try:
            yield _seal(kind, _stamped(kind, dict(message)))
        except InvalidInputError as error:
            invalid.append(Undelivered(message, error))


def _stamped(kind: Kind, message: Message) -> Message:
    if kind != "events":
        if message.get("updated_at") is None:
            message["updated_at"] = now_ms()
    # The caller's own timestamp already identifies an event. A random id beside it would make a
    # backfill that is run twice count twice.
    elif message.get("timestamp") is None:
        message["timestamp"] = now_ms()
        if message.get("event_id") in (None, ""):
            message["event_id"] = secrets.token_urlsafe(12)
    return message


def _seal(kind: Kind, message: Message) -> Sealed:
    try:
        payload = orjson.dumps(message)
        normal = _ADAPTERS[kind].validate_json(payload)
    except orjson.JSONEncodeError as error:
        raise InvalidInputError("", str(error)) from None
    except ValidationError as error:
        raise first_problem(error) from None
    if len(payload) > MAX_MESSAGE_BYTES:
        raise InvalidInputError("", f"a message may hold {MAX_MESSAGE_BYTES:,} bytes at most")
    if not (key := owner_of(normal) if kind == "events" else normal[ID_FIELDS[kind]]):
        raise InvalidInputError("user_id", "one of user_id, anonymous_id, session_id is needed")
    return Sealed(key.encode(), payload)
