"""The bridge on a real Kafka, and the webhooks on both buses."""

import contextlib
import sys
import threading

import httpx
import orjson
import psutil
import pytest
from click.testing import CliRunner
from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from tests.harness import consuming, eventually
from tests.running import service, serving
from tests.servers import free_port
from upwell.engine.connection import connect
from upwell.engine.export import stored
from upwell.errors import UnavailableError
from upwell.metrics.prometheus import exposition
from upwell.settings import Settings
from upwell_services.bridge.service import bridge
from upwell_services.cli.main import main

CLICKS = {"name": "action", "types": {"opened": "view"}}
CLICKS |= {"events": {"user_id": "who", "item_id": "what"}}


def click(number, action="opened"):
    """No id and no time, so only its place in the topic tells it from a copy."""
    return orjson.dumps({"action": action, "who": f"u{number % 50}", "what": f"i{number % 70}"})


class Shop:
    """An app's own topics."""

    def __init__(self, settings):
        self.clicks, self.rows = (f"shop-{settings.namespace}.{name}" for name in "ab")
        self.client = {"bootstrap.servers": settings.kafka_bootstrap_servers[0]}
        self.group = f"{settings.namespace}.bridge"
        self.mappings = {
            "clicks": CLICKS | {"topics": [self.clicks]},
            "rows": {"preset": "debezium", "topics": [self.rows]},
        }
        self._admin = AdminClient(self.client)
        topics = [NewTopic(self.clicks, 2), NewTopic(self.rows, 1)]
        for created in self._admin.create_topics(topics).values():
            created.result()
        self._producer = Producer(self.client | {"compression.type": "zstd"})

    def send(self, topic, payloads, key=None):
        for number, payload in enumerate(payloads):
            partition = number % 2 if topic == self.clicks else 0
            self._producer.produce(topic, payload, key, partition=partition)
        assert self._producer.flush(60) == 0

    def send_and_abort(self, payload):
        producer = Producer(self.client | {"transactional.id": self.clicks})
        producer.init_transactions(60)
        producer.begin_transaction()
        producer.produce(self.clicks, payload, partition=0)
        producer.flush(60)
        producer.abort_transaction(60)
        # The broker writes the marker later, and it must not land behind the next messages.
        with contextlib.closing(Consumer(self.client | {"group.id": "watcher"})) as consumer:
            partition = TopicPartition(self.clicks, 0)
            eventually(lambda: consumer.get_watermark_offsets(partition, 60) == (0, 2))

    def rewind(self, partition):
        """Kafka refuses until the killed member has left the group."""
        with (
            contextlib.closing(Consumer(self.client | {"group.id": self.group})) as consumer,
            contextlib.suppress(KafkaException),
        ):
            start = TopicPartition(self.clicks, partition, 0)
            return not consumer.commit(offsets=[start], asynchronous=False)[0].error

    def committed(self):
        with contextlib.closing(Consumer(self.client | {"group.id": self.group})) as consumer:
            found = consumer.committed([TopicPartition(self.clicks, n) for n in (0, 1)], 60)
        return sum(max(0, each.offset) for each in found)


def is_drained(connection):
    return not any(connection.bus.backlog(connection.store.counts.all_applied()).values())


def is_ready(port):
    with contextlib.suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}/readyz").is_success


def test_the_bridge_loses_and_doubles_nothing_through_a_kill(kafka_settings, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shop, port = Shop(kafka_settings), free_port()
    shop.send_and_abort(click(1))
    shop.send(shop.clicks, [b"\xff not JSON", click(0, "scrolled"), *map(click, range(100))])
    for item in (1, 2):
        row = orjson.dumps({"op": "c", "after": {"id": item, "name": "Tent"}})
        shop.send(shop.rows, [row, None][:item], orjson.dumps({"id": item}))
    offsets = 2 + 102  # the aborted message and its marker take one each

    def bridging():
        return service(kafka_settings, "bridge", mappings=shop.mappings, probe_port=port)

    with connect(kafka_settings) as connection:
        store, bus = connection.store, connection.bus
        with bridging() as process:
            eventually(lambda: process.poll() is not None or is_ready(port))
            assert process.poll() is None
            eventually(lambda: shop.committed() == offsets)
            eventually(lambda: store.metrics.totals().get("unmapped:clicks:scrolled"))
            assert store.heartbeats.alive("bridge")
            sockets = psutil.Process(process.pid).net_connections()
            assert [each.laddr.port for each in sockets if each.status == "LISTEN"] == [port]
            before = sum(bus.backlog({}).values())
            shop.send(shop.clicks, map(click, range(3000)))
            eventually(lambda: sum(bus.backlog({}).values()) > before + 3)
            process.kill()
        # One partition resumes where the kill left it, and the other is read twice in full.
        eventually(lambda: shop.rewind(0))
        shop.send(shop.clicks, map(click, range(100)))
        with bridging() as process, consuming(kafka_settings):
            eventually(lambda: shop.committed() == offsets + 3100)
            process.terminate()
            assert process.wait(60) == 0
            eventually(lambda: is_drained(connection))
        assert len(list(stored(store, "events"))) == 3200
        deleted = {item["item_id"]: "deleted" in item for item in stored(store, "items")}
        assert deleted == {"1": False, "2": True}
        letter, again = map(orjson.loads, bus.dead_letters())
        assert letter == again
        assert (letter["mapping"], letter["topic"]) == ("clicks", shop.clicks)
        assert letter["reason"].startswith("Invalid JSON")
        metrics = exposition(store.metrics.totals(), {}).decode()
        assert 'upwell_unmapped_total{mapping="clicks",name="scrolled"} 1.0' in metrics
    assert not list(tmp_path.iterdir())


def test_nothing_is_committed_while_the_bus_refuses(kafka_settings, monkeypatch):
    shop, stop, attempts = Shop(kafka_settings), threading.Event(), []
    shop.send(shop.clicks, map(click, range(4)))

    def refuse(kind, messages):
        attempts.append(messages)
        if len(attempts) == 2:
            stop.set()
        raise UnavailableError("Kafka is down")

    with connect(Settings(**dict(kafka_settings) | {"mappings": shop.mappings})) as connection:
        monkeypatch.setattr(connection.bus, "publish", refuse)
        bridge(connection, stop, threading.Event())
    assert attempts[0] == attempts[1]
    assert shop.committed() == 0


@pytest.mark.parametrize(
    ("topics", "problem"),
    [([], "No mapping names a topic"), (["a"], "UPWELL_KAFKA_BOOTSTRAP_SERVERS")],
)
def test_the_bridge_says_what_it_lacks(topics, problem, monkeypatch):
    monkeypatch.setattr("upwell.base.running.stop_on_signals", lambda: None)
    monkeypatch.setattr("upwell_services.log_format.start_logging", lambda _: None)
    mappings = {"UPWELL_MAPPINGS": orjson.dumps({"own": CLICKS | {"topics": topics}}).decode()}
    assert problem in CliRunner().invoke(main, ["bridge"], env=mappings).stderr
    monkeypatch.setitem(sys.modules, "faust", None)
    assert "upwell[bridge]" in CliRunner().invoke(main, ["bridge"], env=mappings).stderr


def test_webhooks_take_a_write_key_in_three_ways_and_count_a_retry_once(any_bus_settings):
    events = [{"name": "view_item", "params": {"items": [{"item_id": "tent"}, {}]}}]
    body, url = {"client_id": "1.2", "events": [*events, {"name": "scroll"}]}, "/v1/webhooks/web"
    own = {"mappings": {"web": {"preset": "ga4"}}, "write_keys": "w+1", "read_keys": "r"}
    bearer = {"Authorization": "Bearer w+1"}
    with consuming(any_bus_settings) as connection, serving(any_bus_settings, **own) as api:
        for key in ({"headers": bearer}, {"auth": ("w+1", "")}, {"params": {"api_secret": "w+1"}}):
            response = api.post(url, json=body, **key)
            assert response.status_code == 202
        assert response.json() == {
            "accepted": 1,
            "filtered": 0,
            "unmapped": 1,
            "rejected": 1,
            "reasons": ["item_id: Field required"],
        }
        refusals = [
            api.post(url, json=body),
            api.post(url, json=body, headers={"Authorization": "Basic ?x"}),
            api.post("/v1/events?api_secret=w%2B1", json=[]),
            api.post(url, json=body, params={"api_secret": "r"}),
            api.post("/v1/webhooks/other", json=body, headers=bearer),
            api.post(url, content=b"{", headers=bearer),
        ]
        assert [each.status_code for each in refusals] == [401, 401, 401, 403, 404, 422]
        eventually(lambda: is_drained(connection))
        assert [event["item_id"] for event in stored(connection.store, "events")] == ["tent"]
        assert len(list(connection.bus.dead_letters())) == 4
        eventually(lambda: connection.store.metrics.totals().get("unmapped:web:scroll") == 3)
