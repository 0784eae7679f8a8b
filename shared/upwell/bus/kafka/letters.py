"""Writes dead letters to a topic however it is set up, so that none stalls a partition."""

import logging
from collections.abc import Sequence
from typing import Any

import orjson
from xxhash import xxh3_128_hexdigest

from upwell.bus.kafka.errors import reported, size_advice
from upwell.bus.kafka.topics import Layout
from upwell.bus.kafka.writer import Writer
from upwell.errors import UnavailableError, UpwellError
from upwell.schema.messages import DEAD_LETTERS

log = logging.getLogger(__name__)

_CONTENT = ("message", "message_base64", "key", "key_base64", "reason")
_PLACE = ("kind", "topic", "partition", "offset")


def write_letters(writer: Writer, layout: Layout, letters: Sequence[bytes]) -> None:
    """Cuts those that are too large. Those that Kafka will never take are named in the log."""
    topic = layout[DEAD_LETTERS].name
    while letters:
        # A compacted topic demands a key, and keeps only one message for each.
        keyed = [(xxh3_128_hexdigest(letter).encode(), letter) for letter in letters]
        try:
            with reported(topic):
                too_large = writer.write(layout, DEAD_LETTERS, keyed, 0).too_large
        except UnavailableError:
            raise
        except UpwellError as refusal:
            _log_unwritten(letters, str(refusal))
            return
        cuts = {letters[at]: _cut(letters[at]) for at in too_large}
        if hopeless := [letter for letter, cut in cuts.items() if cut is None]:
            _log_unwritten(hopeless, size_advice(topic))
        letters = [cut for cut in cuts.values() if cut is not None]


def _cut(letter: bytes) -> bytes | None:
    """With its longest text cut to a quarter, or None if no text is left."""
    fields = orjson.loads(letter)
    longest = max(_CONTENT, key=lambda name: len(fields.get(name, "")))
    if not (text := fields.get(longest)):
        return None
    kept = len(text) // 16 * 4  # base64 decodes in fours
    return orjson.dumps(fields | {longest: text[:kept], "truncated": True})


def _log_unwritten(letters: Sequence[bytes], cause: str) -> None:
    """By place alone: a log outlives an erasure, so it must not hold the message."""
    places = "; ".join(_place(orjson.loads(letter)) for letter in letters)
    log.error("%s No dead letter was kept for: %s", cause, places)


def _place(fields: dict[str, Any]) -> str:
    return " ".join(f"{name}={fields[name]}" for name in _PLACE if name in fields)
