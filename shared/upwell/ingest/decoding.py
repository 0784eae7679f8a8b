"""Sorts a chunk of the bus into valid messages and dead letters."""

from bisect import bisect, bisect_left
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import orjson

from upwell.bus.base import Chunk
from upwell.errors import InvalidInputError
from upwell.schema.messages import ID_FIELDS, Message, MessageParser


class Decoded(NamedTuple):
    chunk: Chunk
    messages: list[Message]
    indices: Sequence[int]  # each message's place in the chunk
    rejects: dict[int, str]  # the reason, by place in the chunk

    def fitting(self, count: int, size: int) -> int:
        """How many of the first `count` messages fit in `size` bytes, and at least one."""
        payloads = self.chunk.payloads[:count]
        if sum(map(len, filter(None, payloads))) <= size:
            return count
        return max(1, bisect(list(accumulate(len(each or b"") for each in payloads)), size))

    def part(self, first: int, last: int) -> "Decoded":
        valid = slice(bisect_left(self.indices, first), bisect_left(self.indices, last))
        rejects = {at - first: why for at, why in self.rejects.items() if first <= at < last}
        indices = [at - first for at in self.indices[valid]] if rejects else range(last - first)
        return Decoded(self.chunk.part(first, last), self.messages[valid], indices, rejects)


def decode(chunk: Chunk, parser: MessageParser) -> Decoded:
    messages, rejects, parse = [], {}, parser.parse
    for index, payload in enumerate(chunk.payloads):
        try:
            messages.append(parse(_tombstone(chunk, index) if payload is None else payload))
        except InvalidInputError as error:
            rejects[index] = str(error)
    indices = range(len(chunk.payloads))
    return Decoded(
        chunk, messages, [i for i in indices if i not in rejects] if rejects else indices, rejects
    )


def _tombstone(chunk: Chunk, index: int) -> bytes:
    if chunk.kind == "events":
        raise InvalidInputError("", "the message is empty")
    try:
        key = (chunk.keys[index] or b"").decode()
    except UnicodeDecodeError:
        raise InvalidInputError("", "a tombstone's key must be the id, in UTF-8") from None
    return orjson.dumps({ID_FIELDS[chunk.kind]: key, "deleted": True})
