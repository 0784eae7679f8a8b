"""Unpacks the record batches that kafka-python fetches, into `Row`s.

Its own unpacking takes a quarter of a consumer's time, and stalls on a batch that it cannot decode
without saying where that ends. It still checks, decompresses and skips aborted transactions.
"""

from collections.abc import Callable, Iterator
from itertools import repeat
from typing import Any

import numpy as np
from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord, DefaultRecordBatch

from upwell.arrays import Array, kernel

# Offset, time, key, payload, and whether the producer set the time.
Row = tuple[int, int, bytes | None, bytes | None, bool]

_SHORTEST_RECORD = 7  # bytes
_FEW = 8  # records; kafka-python unpacks so short a batch as quickly


def unpack_in_bulk(consumer: Any, note_loss: Callable[[Any, int, int, str], None]) -> None:
    """The consumer's polls then return `Row`s. `note_loss` is told of each unreadable batch."""

    class Records(Fetcher.PartitionRecords):  # type: ignore[misc]
        next_fetch_offset: int

        def _maybe_skip_record(self, row: Row) -> bool:
            return bool(row[0] < self.fetch_offset)

        def _unpack_records(self, partition: Any, records: Any, *rest: Any) -> Iterator[Row]:
            batches = _Batches(records)
            try:
                for record in super()._unpack_records(partition, batches, *rest):
                    for row in _rows_in(record):
                        self.next_fetch_offset = row[0] + 1
                        yield row
            except MemoryError:
                raise
            except Exception as error:  # each codec has errors of its own
                start = self.next_fetch_offset
                self.next_fetch_offset = end = max(start + 1, batches.end_of_current())
                note_loss(partition, start, end, f"Their record batch cannot be decoded: {error}")
                self.drain()

    consumer._fetcher.PartitionRecords = Records
    _locate(np.frombuffer(b"", np.uint8), 0)  # compiled now, not while a session runs out


class _Batches:
    def __init__(self, records: Any) -> None:
        self._records = records
        self._current: Any = None

    def next_batch(self) -> Any:
        self._current = None
        self._current = self._records.next_batch()
        # The old formats, and a transaction's marker, count no more than one record.
        is_long = getattr(self._current, "records_count", 0) > _FEW
        return _Whole(self._current) if is_long else self._current

    def end_of_current(self) -> int:
        return int(getattr(self._current, "next_offset", 0))


class _Whole:
    """A batch that passes through kafka-python as one record, whose value is all its rows."""

    def __init__(self, batch: Any) -> None:
        self._batch = batch

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        rows = rows_of(self._batch)
        yield DefaultRecord(0, rows[-1][0], 0, 0, None, rows, [])


def _rows_in(record: Any) -> list[Row]:
    if isinstance(record.value, list):
        return record.value
    producer_dated = record.timestamp_type != DefaultRecordBatch.LOG_APPEND_TIME
    return [(record.offset, record.timestamp or 0, record.key, record.value, producer_dated)]


def rows_of(batch: Any) -> list[Row]:
    batch._maybe_uncompress()
    data = bytes(memoryview(batch._buffer)[batch._pos :])
    times, offsets, *spans = _locate(np.frombuffer(data, np.uint8), batch.records_count)
    times += batch.first_timestamp
    producer_dated = batch.timestamp_type != batch.LOG_APPEND_TIME
    if not producer_dated:
        times[:] = batch.max_timestamp
    keys, payloads = (
        [data[start:end] if start else None for start, end in zip(*span, strict=True)]
        for span in np.reshape(spans, (2, 2, -1)).tolist()
    )
    offsets += batch.base_offset
    return list(zip(offsets.tolist(), times.tolist(), keys, payloads, repeat(producer_dated)))


@kernel
def _varint(data: Array, at: int) -> tuple[int, int]:
    """A zigzag number, and where it ends."""
    bits = np.uint64(0)
    for place in range(at, min(at + 10, len(data))):
        bits |= np.uint64(data[place] & 127) << np.uint64(7 * (place - at))
        if data[place] < 128:
            return int(np.int64(bits >> np.uint64(1)) ^ -np.int64(bits & np.uint64(1))), place + 1
    raise ValueError("a number is cut short")


@kernel
def _locate(data: Array, count: int) -> Array:
    """By record: its time and offset in the batch, and the spans of its key and its value.

    A null spans 0 to 0. A record is: length, attributes, time, offset, key, value, headers.
    """
    if not 0 <= count <= len(data) // _SHORTEST_RECORD:
        raise ValueError("it counts more records than it holds")
    found, end = np.zeros((6, count), np.int64), 0
    for record in range(count):
        length, at = _varint(data, end)
        if not 0 < length <= len(data) - at:
            raise ValueError("a record is cut short")
        end = at + length
        found[0, record], at = _varint(data, at + 1)
        found[1, record], at = _varint(data, at)
        for row in (2, 4):
            length, at = _varint(data, at)
            if length >= end - at:
                raise ValueError("a key or value is longer than its record")
            if length >= 0:
                found[row, record], found[row + 1, record], at = at, at + length, at + length
    if end != len(data):
        raise ValueError("it holds more than its records")
    return found
