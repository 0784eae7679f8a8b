"""Writes and reads dead letters, and sends them again once the settings accept them."""

import base64
from collections.abc import Iterable
from typing import Required

import orjson
from pydantic import TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from upwell.bus.base import Chunk
from upwell.errors import InvalidInputError
from upwell.schema.messages import (
    KINDS,
    MAX_MESSAGE_BYTES,
    Kind,
    Message,
    MessageParser,
    with_readable_times,
)
from upwell.settings import Settings

WITHHELD = "withheld, since it names a user who has been erased"
_SHOWN_CHARACTERS = 2000


@with_config(extra="allow")
class _Letter(TypedDict, total=False):
    reason: Required[str]
    kind: str
    bus_time: int
    message: str
    message_base64: str


_LETTER = TypeAdapter(_Letter)


def dead_letter(chunk: Chunk, index: int, reason: str) -> bytes:
    """The message and why it was refused. Its kind, partition and offset identify it."""
    letter = {
        "reason": reason[:1000],
        "kind": chunk.kind,
        "partition": int(chunk.source.rpartition(":")[2]),
        "offset": chunk.offsets[index],
        "bus_time": chunk.times[index],
    }
    for name, content, limit in (
        ("key", chunk.keys[index], 4096),
        ("message", chunk.payloads[index], MAX_MESSAGE_BYTES),
    ):
        if content is None:
            continue
        if len(content) > limit:
            content, letter["truncated"] = content[:limit], True
        text = content.decode(errors="replace")
        if text.encode() == content and len(orjson.dumps(text)) <= 2 * limit:
            letter[name] = text
        else:
            letter[f"{name}_base64"] = base64.b64encode(content).decode()
    return orjson.dumps(letter)


def opened(letter: bytes) -> Message:
    try:
        return dict(_LETTER.validate_json(letter))
    except ValidationError:  # anyone may write to a topic
        return {"reason": "not one of Upwell's letters"}


def shortened(letter: Message) -> Message:
    cut = {
        name: text[:_SHOWN_CHARACTERS]
        for name, text in letter.items()
        if isinstance(text, str) and len(text) > _SHOWN_CHARACTERS
    }
    return letter | cut | {"truncated": True} if cut else letter


def revived(letters: Iterable[Message], settings: Settings) -> tuple[dict[Kind, list[bytes]], int]:
    """The messages that are valid now, by kind, and how many letters are not."""
    parsers = {kind: MessageParser(kind, settings) for kind in KINDS}
    payloads: dict[Kind, list[bytes]] = {kind: [] for kind in KINDS}
    still_bad = 0
    for letter in letters:
        if letter["reason"] == WITHHELD:
            continue
        try:
            message = _message_in(letter, parsers[letter["kind"]])
        except (InvalidInputError, KeyError, ValueError):
            still_bad += 1
        else:
            payloads[letter["kind"]].append(orjson.dumps(with_readable_times(message)))
    return payloads, still_bad


def _message_in(letter: Message, parser: MessageParser) -> Message:
    """Dated when it first reached the bus, so that sending it twice changes nothing."""
    original = letter.get("message", "").encode() or base64.b64decode(letter["message_base64"])
    message, time = parser.parse(original), letter["bus_time"]
    if letter["kind"] == "users" and (message.get("merge_from") or message.get("deleted")):
        raise ValueError("these act as of their arrival, which is no longer the right time")
    if letter["kind"] != "events":
        return message | {"updated_at": message.get("updated_at") or time}
    if message.get("timestamp") is None:
        name = "letter-{bus_time}-{partition}-{offset}".format_map(letter)
        return message | {"timestamp": time, "event_id": message.get("event_id") or name}
    return message
