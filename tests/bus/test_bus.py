"""Real consumers on real Kafka, and on Redis Streams."""

import contextlib

import orjson
import pytest
from kafka import KafkaConsumer, KafkaProducer

from tests.harness import App, consuming, event, eventually, random_events
from tests.running import service
from upwell.engine.connection import connect
from upwell.engine.delivery import Delivery
from upwell.errors import UnavailableError
from upwell.schema.receipts import Receipt


@contextlib.contextmanager
def producer(connection, **options):
    connection.bus.create_topics()
    servers = connection.settings.kafka_bootstrap_servers
    with contextlib.closing(KafkaProducer(bootstrap_servers=servers, **options)) as client:
        yield client


def handled(connection):
    return sum(connection.store.counts.tally().values())


def test_unkeyed_events_count_once_through_a_rebalance_and_a_kill(kafka_settings, make_app):
    events = random_events(3, 3000, users=30, items=400)
    topic = f"{kafka_settings.namespace}.events"
    with connect(kafka_settings) as connection, producer(connection) as client:

        def send(part):
            for number, message in enumerate(part):
                client.send(topic, orjson.dumps(message), partition=number % 3)
            client.flush()

        with service(kafka_settings, "consumer") as first:
            send(events[:500])
            eventually(lambda: handled(connection) == 500)
            with service(kafka_settings, "consumer") as second:
                for start in range(500, 2500, 100):
                    send(events[start : start + 100])
                    eventually(lambda start=start: handled(connection) >= start)
                eventually(lambda: len(connection.store.heartbeats.alive("consumer")) == 2)
                send(events[2500:3000])
                first.kill()
                send(events[3000:])
                eventually(lambda: handled(connection) == len(events))
        assert second.returncode == 0
        clean = make_app()
        clean.send(events)
        assert connection.store.counts.tally() == clean.store.counts.tally()
        assert App(connection).popularity() == pytest.approx(clean.popularity(), abs=2e-3)


def test_bad_aborted_and_tombstoned_messages(kafka_settings):
    name = kafka_settings.namespace
    with (
        consuming(kafka_settings) as connection,
        producer(
            connection, transactional_id=name, compression_type="zstd", linger_ms=200
        ) as client,
    ):
        client.init_transactions()
        client.begin_transaction()
        for _ in range(50):  # a long batch is unpacked another way than a short one
            client.send(f"{name}.events", orjson.dumps(event("u", "aborted")), partition=0)
        client.flush()
        client.abort_transaction()
        client.begin_transaction()
        for payload in (b"not json", *[orjson.dumps(event("u", "kept"))] * 50):
            client.send(f"{name}.events", payload, partition=0)
        client.send(f"{name}.items", b'{"item_id": "gone"}', b"gone")
        client.send(f"{name}.items", None, b"gone")
        client.commit_transaction()
        eventually(lambda: handled(connection) == 53)
    with connect(kafka_settings) as connection:
        assert App(connection).ids() == ["kept"]
    servers = kafka_settings.kafka_bootstrap_servers
    letters = KafkaConsumer(
        f"{name}.dead-letters",
        bootstrap_servers=servers,
        auto_offset_reset="earliest",
        consumer_timeout_ms=30_000,
    )
    with contextlib.closing(letters):
        letter = orjson.loads(next(letters).value)
    assert (letter["message"], letter["reason"][:12]) == ("not json", "Invalid JSON")


def test_moving_from_streams_to_kafka_skips_and_doubles_nothing(settings, kafka_settings):
    for own, items in ((settings, "abc"), (kafka_settings, "ad")):
        with consuming(own) as connection:
            delivery = Delivery(connection, "events")
            delivery.send([orjson.dumps(event(f"u{item}", item)) for item in items])
            delivery.wait()
            counted = App(connection).popularity()
    assert counted == dict.fromkeys("abcd", 1)


def test_a_delivery_reports_its_own_duplicates(any_bus_settings):
    payloads = [orjson.dumps(event("u", f"i{n}"), option=orjson.OPT_INDENT_2) for n in range(2500)]
    with consuming(any_bus_settings) as connection:
        again = Receipt(duplicates=100, rejected=1)
        for sent, expected in ((payloads[:100], Receipt()), ([*payloads, b"{}"], again)):
            delivery = Delivery(connection, "events")
            delivery.send(sent)
            assert delivery.wait() == expected


def test_the_stream_pushes_back_and_is_trimmed_behind_what_is_applied(settings, monkeypatch):
    monkeypatch.setattr("upwell.bus.streams.MAX_BACKLOG", 2)
    messages = [(b"u", orjson.dumps(event("u", item))) for item in "abc"]
    with connect(settings) as connection:
        server = connection.store.server
        connection.bus.publish("events", messages)
        with pytest.raises(UnavailableError, match="behind"):
            connection.bus.publish("events", messages)
        with consuming(settings):
            eventually(lambda: server.call("XLEN", server.key("bus", "events")) == 0)
        assert len(App(connection).stored()) == 3
        assert connection.bus.publish("events", messages) == {"events:redis:0": 6}
