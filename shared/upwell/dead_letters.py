"""Sends dead letters again, once the settings accept them."""

import base64
from collections.abc import Iterable

import orjson

from upwell.errors import InvalidInputError
from upwell.messages import KINDS, Kind, Message, MessageParser, with_readable_times
from upwell.settings import Settings


def revived(letters: Iterable[Message], settings: Settings) -> tuple[dict[Kind, list[bytes]], int]:
    """The messages that are valid now, by kind, and how many letters are not.

    Each is dated when it first reached the bus, so that sending it twice changes nothing.
    """
    parsers = {kind: MessageParser(kind, settings) for kind in KINDS}
    payloads: dict[Kind, list[bytes]] = {kind: [] for kind in KINDS}
    still_bad = 0
    for letter in letters:
        original = letter.get("message", "").encode() or base64.b64decode(
            letter.get("message_base64", "")
        )
        try:
            message = parsers[kind := letter["kind"]].parse(original)
        except (InvalidInputError, KeyError):
            still_bad += 1
            continue
        if kind == "users" and (message.get("merge_from") or message.get("deleted")):
            still_bad += 1  # these act as of their arrival, which is no longer the right time
            continue
        if kind != "events":
            message["updated_at"] = message.get("updated_at") or letter["bus_time"]
        elif message.get("timestamp") is None:
            name = "letter-{bus_time}-{partition}-{offset}".format_map(letter)
            message |= {
                "timestamp": letter["bus_time"],
                "event_id": message.get("event_id") or name,
            }
        payloads[kind].append(orjson.dumps(with_readable_times(message)))
    return payloads, still_bad
