"""Gives aiokafka the consumer's limits on record batches, and a way past an unreadable one."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from aiokafka.consumer import fetcher
from kafka.record import MemoryRecords
from kafka.record.default_records import DefaultRecord

from upwell.bus.kafka.batches import compile_kernels, end_of, inflate, rows_of
from upwell.bus.kafka.unpacking import Allowance


class Unreadable(bytes):
    """The payload that stands for a whole batch, at its last offset. It holds the reason."""


def unpack_within(allowance: Allowance) -> None:
    """Applies to every aiokafka consumer of this process."""
    fetcher.MemoryRecords = partial(_Batches, allowance=allowance)
    compile_kernels()  # now, not while a session runs out


class _Batches:
    """Those of one fetch. They end early when the allowance is spent, and are fetched again."""

    def __init__(self, fetched: bytes, allowance: Allowance) -> None:
        self._records = MemoryRecords(fetched)
        self._allowance = allowance
        self._is_accepted = False

    def size_in_bytes(self) -> int:
        return int(self._records.size_in_bytes())

    def has_next(self) -> bool:
        # aiokafka first asks as the fetch arrives, and takes a no for an error.
        must_wait = self._is_accepted and self._allowance.is_spent
        self._is_accepted = True
        return self._records.has_next() and not must_wait

    def next_batch(self) -> Any:
        batch = self._records.next_batch()
        is_marker = batch.magic == 2 and batch.is_control_batch
        return batch if is_marker else _Batch(batch, self._allowance)


class _Batch:
    is_control_batch = False

    def __init__(self, batch: Any, allowance: Allowance) -> None:
        self._batch = batch
        self._allowance = allowance
        self.base_offset, self.next_offset = batch.base_offset, end_of(batch)
        self.producer_id = batch.producer_id if batch.magic == 2 else None
        self.is_transactional = batch.magic == 2 and batch.is_transactional

    def validate_crc(self) -> bool:
        """Left until it is read, where a failure need not end the bridge."""
        return True

    def __iter__(self) -> Iterator[Any]:
        try:
            if not self._batch.validate_crc():
                raise ValueError("its checksum is wrong")
            self._allowance.spent_bytes += inflate(self._batch)
            rows = rows_of(self._batch)
        except MemoryError:
            raise
        except Exception as error:  # each codec has errors of its own
            self._allowance.spend_all()  # it may have cost as much
            last = self.next_offset - 1
            reason = f"Offsets {self.base_offset} to {last} cannot be decoded: {error}"
            rows = [(last, 0, None, Unreadable(reason.encode()), False)]
        for offset, time, key, payload, producer_dated in rows:
            yield DefaultRecord(0, offset, time, int(not producer_dated), key, payload, [])
