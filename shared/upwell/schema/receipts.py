"""Receipts: a sender publishes under a key of its own, and learns what became of its messages."""

import secrets
from collections import Counter
from typing import NamedTuple

RECEIPT_KEY = b"upwell-receipt:"  # messages under such a key have their outcomes tallied
_FROM_FILE = "file-"
_LONGEST = 32


class Receipt(NamedTuple):
    """How many messages met each outcome other than being stored."""

    duplicates: int = 0
    too_old: int = 0  # from before their user's history was trimmed or erased
    rejected: int = 0  # by the consumer; the dead letters say why
    deleted: int = 0  # changes to an item that stays deleted
    trimmed: int = 0  # not messages, but the older events that they pushed out


def new_receipt(*, from_file: bool = False) -> str:
    return (_FROM_FILE if from_file else "") + secrets.token_hex(8)


def key_of(receipt: str) -> bytes:
    return RECEIPT_KEY + receipt.encode()


def is_from_file(key: bytes | None) -> bool:
    """A file's row may be of any age, so its arrival does not show that it is new."""
    return (key or b"").startswith(key_of(_FROM_FILE))


class Tallies(Counter[tuple[str, str]]):
    """Counts by receipt and outcome. The receipt '' is the namespace's running total."""

    def note(self, key: bytes | None, outcome: str, count: int = 1) -> None:
        self["", outcome] += count
        if key and key.startswith(RECEIPT_KEY):
            receipt = key[len(RECEIPT_KEY) :][:_LONGEST].decode(errors="replace")
            self[receipt or "-", outcome] += count
