"""The bulk unpacking of Kafka's record batches, against kafka-python's own."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from upwell.bus.kafka_batches import rows_of

CONTENT = st.none() | st.binary(max_size=200)
HEADERS = st.lists(st.tuples(st.text(max_size=3), CONTENT), max_size=2)
RECORDS = st.lists(
    st.tuples(st.integers(1, 300), st.integers(0, 2**45), CONTENT, CONTENT, HEADERS), min_size=1
)
ATTRIBUTES = 22  # the place of the byte that holds the codec and the kind of time


def built(records, codec=0):
    builder, offset = DefaultRecordBatchBuilder(2, codec, 0, -1, -1, -1, 1 << 20), 0
    for gap, *record in records:
        builder.append(offset := offset + gap, *record)
    return builder.build()


@given(RECORDS, st.integers(0, 4), st.booleans())
def test_rows_are_those_that_the_library_reads(records, codec, stamped_by_the_broker):
    packed = built(records, codec)
    packed[:8] = (2**40).to_bytes(8)
    packed[ATTRIBUTES] |= DefaultRecordBatch.TIMESTAMP_TYPE_MASK * stamped_by_the_broker
    expected = [
        (record.offset, record.timestamp, record.key, record.value, not stamped_by_the_broker)
        for record in DefaultRecordBatch(packed)
    ]
    assert rows_of(DefaultRecordBatch(packed)) == expected


@settings(max_examples=500)
@given(st.integers(57, 120), st.binary(max_size=12))
def test_a_damaged_batch_is_refused_or_read_within_its_bytes(place, damage):
    packed = built([(1, 5, b"key", b"some value", [])] * 4)
    packed[place : place + 4] = damage
    with contextlib.suppress(ValueError):
        batch = DefaultRecordBatch(packed)
        rows = rows_of(batch)
        assert len(rows) == batch.records_count
        assert all(part in packed for row in rows for part in row[2:4] if part)
