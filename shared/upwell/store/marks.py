"""What admission must know of an owner who was trimmed, erased or merged."""

import hashlib
from bisect import bisect
from typing import NamedTuple

import numpy as np
import orjson

from upwell.base.arrays import Array, Mask
from upwell.schema.layout import ALLOWANCES, NEVER, OFFSET_BITS, allowances_of


class Erasure(NamedTuple):
    time: int = NEVER  # everything up to then is gone, and is refused
    position: int = -1  # of its message, on the bus
    of_both: bool = False  # nothing was held under the id, so it is the account's and the visitor's

    def follows(self, position: int) -> bool:
        """Whether it is the message at this position, or a later one of the same partition."""
        return self.position >> OFFSET_BITS == position >> OFFSET_BITS and self.position >= position


class Marks(NamedTuple):
    """Stored under a digest of the id, and only for the owners who differ from the defaults."""

    horizons: tuple[int, ...] = (NEVER,) * ALLOWANCES  # each allowance was trimmed up to this time
    erasure: Erasure = Erasure()  # the latest
    forgotten: frozenset[str] = (
        frozenset()
    )  # the fingerprints of erased events, and `message_print`s
    accounts: tuple[tuple[int, str], ...] = ()  # of a visitor: when it was merged, and into which
    unlinked_at: int | None = None  # of a visitor whose last account was erased: when
    visitors: tuple[str, ...] = ()  # of an account

    @classmethod
    def of(cls, packed: bytes) -> "Marks":
        horizons, erasure, forgotten, accounts, unlinked_at, visitors = orjson.loads(packed)
        return cls(
            tuple(horizons),
            Erasure(*erasure),
            frozenset(forgotten),
            tuple(map(tuple, accounts)),
            unlinked_at,
            tuple(visitors),
        )

    def packed(self) -> bytes:
        """Empty for the defaults."""
        horizons, erasure, forgotten, *links = self
        fields = [horizons, tuple(erasure), sorted(forgotten), *links]
        return b"" if self == NO_MARKS else orjson.dumps(fields)

    @property
    def was_erased(self) -> bool:
        return self.erasure.time > NEVER

    @property
    def bar_nothing(self) -> bool:
        return not (self.was_erased or self.forgotten or max(self.horizons) > NEVER)

    def account_at(self, time: int) -> str | None:
        """Where a visitor's event goes: to the account that last claimed the visitor before it,
        or else the first one. An erased account is "", and None is the visitor itself.
        """
        if not self.accounts or (self.unlinked_at is not None and time > self.unlinked_at):
            return None
        return self.accounts[max(0, bisect(self.accounts, (time, "")) - 1)][1]

    def trimmed(self, records: Array) -> Mask:
        """Which of these records are as old as those that their allowance has dropped."""
        return np.asarray(records["time"] <= np.take(self.horizons, allowances_of(records)))

    def erased(self, records: Array) -> Mask:
        found: Mask = records["time"] <= self.erasure.time
        if self.forgotten:
            found |= np.array([each in self.forgotten for each in _fingerprints(records)], np.bool_)
        return found

    def forgetting(self, records: Array) -> "Marks":
        """Refuse these events from now on, whatever time a copy of one comes with."""
        return self._replace(forgotten=self.forgotten.union(_fingerprints(records)))


NO_MARKS = Marks()


def message_print(updated_at: int | None, *, erases: bool) -> str:
    """What a copy of a user message is known by."""
    return f"{'erasure' if erases else 'change'}@{updated_at}"


def _fingerprints(records: Array) -> list[str]:
    # An identity can be worked back into its item and time, and a cryptographic hash cannot.
    return [
        hashlib.blake2b(identity.to_bytes(8), digest_size=8).hexdigest()
        for identity in records["identity"].tolist()
    ]
