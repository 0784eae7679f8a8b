"""No record batch, and no message that the bus refuses, stalls the bridge or fills its memory."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import orjson
from kafka import KafkaAdminClient, KafkaProducer
from kafka.record.default_records import DefaultRecordBatchBuilder

from tests.harness import eventually
from upwell.bus.kafka.codecs import MAX_BATCH_BYTES
from upwell.bus.kafka.unpacking import POLL_BYTES, Allowance
from upwell.engine.connection import connect
from upwell.settings import Settings
from upwell_services.bridge.service import bridge
from upwell_services.bridge.unpacking import _Batches


def product(number, title="Tent"):
    return orjson.dumps({"id": number, "name": title})


def test_the_bridge_passes_what_it_can_never_read_or_write(kafka_settings):
    servers, name = kafka_settings.kafka_bootstrap_servers, kafka_settings.namespace
    source, items = f"shop-{name}", f"{name}.items"
    with KafkaAdminClient(bootstrap_servers=servers) as admin:
        small = {"num_partitions": 1, "configs": {"max.message.bytes": "500"}}
        admin.create_topics({source: {"num_partitions": 1}, items: small})
        admin.wait_for_topics([source, items])
    options = {"compression_type": "zstd", "max_request_size": 2 * MAX_BATCH_BYTES}
    long_title = random.Random(0).randbytes(450).hex()
    with contextlib.closing(KafkaProducer(bootstrap_servers=servers, **options)) as producer:
        for payload in (product(1), bytes(MAX_BATCH_BYTES), product(2, long_title), product(3)):
            producer.send(source, payload).get(60)

    mappings = {"products": {"topics": [source], "items": {"item_id": "id", "title": "name"}}}
    stop = threading.Event()
    with (
        connect(Settings(**dict(kafka_settings) | {"mappings": mappings})) as connection,
        ThreadPoolExecutor(1) as runner,
    ):
        bus = connection.bus
        running = runner.submit(bridge, connection, stop, threading.Event())
        try:
            totals = connection.store.metrics.totals
            eventually(lambda: running.done() or totals().get("mapped:products:accepted") == 2, 60)
        finally:
            stop.set()
        running.result()
        reasons = {each["offset"]: each["reason"] for each in map(orjson.loads, bus.dead_letters())}
    assert reasons.keys() == {1, 2}
    assert "inflates to over 32 MiB" in reasons[1]
    assert f"{items}. Raise its max.message.bytes" in reasons[2]


def test_a_fetch_is_left_once_the_allowance_is_spent():
    builder = DefaultRecordBatchBuilder(2, 4, 0, -1, -1, -1, MAX_BATCH_BYTES)
    builder.append(0, 5, None, bytes(POLL_BYTES // 2), [])
    batches, records = _Batches(bytes(builder.build()) * 5, Allowance()), []
    while batches.has_next():
        records += batches.next_batch()
    assert len(records) == 2
