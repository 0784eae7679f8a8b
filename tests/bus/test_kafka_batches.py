"""The unpacking of Kafka's record batches: against kafka-python's own, and at its limits."""

import contextlib
import tracemalloc
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka import codec as codecs
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder
from kafka.record.legacy_records import LegacyRecordBatch, LegacyRecordBatchBuilder

from upwell.bus.kafka.batches import inflate, rows_in_bulk, rows_of
from upwell.bus.kafka.codecs import inflated

CONTENT = st.none() | st.binary(max_size=200)
HEADERS = st.lists(st.tuples(st.text(max_size=3), CONTENT), max_size=2)
RECORDS = st.lists(
    st.tuples(st.integers(1, 300), st.integers(0, 2**45), CONTENT, CONTENT, HEADERS), min_size=1
)
ATTRIBUTES = 22  # the place of the byte that holds the codec and the kind of time
LIMIT = 1 << 20
ENCODERS = {
    "gzip": (1, codecs.gzip_encode),
    "snappy-blocks": (2, codecs.snappy_encode),
    "snappy": (2, partial(codecs.snappy_encode, xerial_compatible=False)),
    "lz4": (3, codecs.lz4_encode),
    "zstd": (4, codecs.zstd_encode),
}


@pytest.fixture
def low_limit(monkeypatch):
    monkeypatch.setattr("upwell.bus.kafka.codecs.MAX_BATCH_BYTES", LIMIT)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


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
    for read in (rows_of, rows_in_bulk):
        inflate(batch := DefaultRecordBatch(packed))
        assert read(batch) == expected


@settings(max_examples=500)
@given(st.integers(57, 120), st.binary(max_size=12))
def test_a_damaged_batch_is_refused_or_read_within_its_bytes(place, damage):
    packed = built([(1, 5, b"key", b"some value", [])] * 4)
    packed[place : place + 4] = damage
    with contextlib.suppress(ValueError):
        batch = DefaultRecordBatch(packed)
        rows = rows_in_bulk(batch)
        assert len(rows) == batch.records_count
        assert all(part in packed for row in rows for part in row[2:4] if part)


@pytest.mark.usefixtures("low_limit")
@pytest.mark.parametrize(("codec", "encode"), ENCODERS.values(), ids=ENCODERS)
def test_every_codec_stops_at_the_limit(codec, encode):
    def refuse(packed):
        with pytest.raises(ValueError, match="inflates to over"):
            inflated(codec, packed)

    assert inflated(codec, encode(bytes(LIMIT))) == bytes(LIMIT)
    refuse(encode(bytes(LIMIT + 1)))
    assert peak_bytes(partial(refuse, encode(bytes(20 * LIMIT)))) < 4 * LIMIT


@pytest.mark.usefixtures("low_limit")
@pytest.mark.parametrize("name", ["gzip", "lz4", "zstd"])
def test_frames_share_the_limit_and_must_be_whole(name):
    codec, encode = ENCODERS[name]
    assert inflated(codec, encode(b"a") + encode(b"b")) == b"ab"
    for packed, fault in (
        (encode(bytes(LIMIT // 2)) * 3, "inflates to over"),
        (encode(b"a") * 1001, "frames"),
        (encode(bytes(range(200)))[:-9], "cut short"),
    ):
        with pytest.raises(ValueError, match=fault):
            inflated(codec, packed)


@pytest.mark.usefixtures("low_limit")
@pytest.mark.parametrize("magic", [0, 1])
def test_the_older_formats_have_the_same_limit(magic):
    def batch_of(payload):
        builder = LegacyRecordBatchBuilder(magic, 1, 1 << 30)
        builder.append(0, 5, b"key", payload)
        return LegacyRecordBatch(builder.build(), magic)

    inflate(batch := batch_of(b"small"))
    assert [row[2:4] for row in rows_of(batch)] == [(b"key", b"small")]
    with pytest.raises(ValueError, match="inflates to over"):
        inflate(batch_of(bytes(LIMIT)))


def test_countless_records_or_headers_take_no_memory(monkeypatch):
    monkeypatch.setattr("upwell.bus.kafka.batches.MAX_BATCH_RECORDS", 20)
    with pytest.raises(ValueError, match="over 20 records"):
        inflate(DefaultRecordBatch(built([(1, 5, None, None, [])] * 21)))
    packed = built([(1, 5, None, b"a", [("", None)] * 100_000)], codec=1)
    inflate(batch := DefaultRecordBatch(packed))
    rows_in_bulk(batch)  # compiles
    assert peak_bytes(partial(rows_of, batch)) < LIMIT
