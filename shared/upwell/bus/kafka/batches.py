"""Reads the records of one of kafka-python's batches, within limits on its size."""

from itertools import repeat
from typing import Any

import numpy as np
from kafka.record.default_records import DefaultRecordBatch

from upwell.base.arrays import Array, kernel
from upwell.bus.kafka.codecs import inflated

# Offset, time, key, payload, and whether the producer set the time.
Row = tuple[int, int, bytes | None, bytes | None, bool]

MAX_BATCH_RECORDS = 250_000  # a row takes some twenty times the memory of the shortest record
_SHORTEST_RECORD = 7  # bytes
_FEW_RECORDS = 8  # kafka-python unpacks so short a batch as quickly
_FEW_BYTES = 64 * 1024  # but it makes an object of each header


def compile_kernels() -> None:
    _locate(np.frombuffer(b"", np.uint8), 0)


def end_of(batch: Any) -> int:
    """The offset after its last record. In the formats before 2, a batch has that record's."""
    return int(batch.next_offset if batch.magic == 2 else batch.base_offset + 1)


def inflate(batch: Any) -> int:
    """Decompresses it in place, and returns its size. Its checksum cannot be checked after."""
    if batch.magic == 2 and batch.records_count > MAX_BATCH_RECORDS:
        raise ValueError(
            f"it holds over {MAX_BATCH_RECORDS:,} records; lower its producer's batch.size"
        )
    if codec := batch.compression_type:
        if batch.magic == 2:
            batch._buffer, batch._pos = inflated(codec, bytes(batch._buffer[batch._pos :])), 0
        else:
            key_at = batch.KEY_OFFSET_V1 if batch.magic else batch.KEY_OFFSET_V0
            batch._buffer = memoryview(inflated(codec, batch._read_key_value(key_at)[1]))
    batch._decompressed = True
    return len(batch._buffer)


def is_plain(batch: Any) -> bool:
    """Uncompressed and short, so that kafka-python unpacks it as cheaply."""
    return not batch.compression_type and _is_short(batch)


def _is_short(batch: Any) -> bool:
    if batch.magic < 2:
        return True
    return bool(batch.records_count <= _FEW_RECORDS and len(batch._buffer) < _FEW_BYTES)


def row_of(record: Any) -> Row:
    producer_dated = record.timestamp_type != DefaultRecordBatch.LOG_APPEND_TIME
    return record.offset, record.timestamp or 0, record.key, record.value, producer_dated


def rows_of(batch: Any) -> list[Row]:
    """Of a batch that `inflate` has been given."""
    return list(map(row_of, batch)) if _is_short(batch) else rows_in_bulk(batch)


def rows_in_bulk(batch: Any) -> list[Row]:
    data = bytes(batch._buffer[batch._pos :])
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
