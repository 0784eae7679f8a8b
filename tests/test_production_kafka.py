"""Kafka as it is deployed: TLS, SASL and ACLs, and topics that lose what Redis needs."""

import contextlib
import logging
import shutil
import threading
import uuid
from types import SimpleNamespace

import orjson
import pytest
from kafka import KafkaAdminClient, KafkaProducer, TopicPartition

from tests.harness import eventually
from tests.servers import KafkaBroker, free_port, self_signed
from upwell.bus.kafka import KafkaBus
from upwell.errors import UnavailableError, UpwellError
from upwell.settings import Settings

SECRET = "s3cret-word"


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    if not shutil.which("java"):
        pytest.skip("Java is missing, so no Kafka broker can run")
    folder, address = tmp_path_factory.mktemp("secured"), f"127.0.0.1:{free_port()}"
    certificate = self_signed(folder, "broker")
    login = "org.apache.kafka.common.security.plain.PlainLoginModule required"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": certificate,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": certificate,
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.name.sasl_ssl.plain.sasl.jaas.config": (
            f'{login} user_upwell="{SECRET}" user_guest="{SECRET}";'
        ),
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:upwell",
    }
    with KafkaBroker(folder, {"SASL_SSL": address}, properties) as started:
        started.secured, started.certificate = address, certificate
        yield started


def open_bus(address, namespace, applied=dict, **security):
    own = {"kafka_bootstrap_servers": [address], "kafka_partitions": 1, "namespace": namespace}
    return contextlib.closing(KafkaBus(Settings(**own, kafka=security), applied))


@contextlib.contextmanager
def reading(bus, applied):
    """Yields `take(n)`, the next n payloads. `applied` stands for Redis's offsets."""
    reader = bus.reader(lambda sources: {source: applied.get(source, 0) for source in sources})

    def take(count, until=lambda: True):
        taken = []

        def poll():
            with contextlib.suppress(UnavailableError):
                for chunk in reader.poll(0.05):
                    assert chunk.start == applied.get(chunk.source, 0)
                    applied[chunk.source] = chunk.end
                    taken.extend(chunk.payloads)
                reader.commit()
            return len(taken) >= count and until()

        eventually(poll, 60)
        return taken

    with contextlib.closing(reader):
        yield take


def publish(bus, *payloads, kind="events"):
    return bus.publish(kind, [(b"key", payload) for payload in payloads])


def published(bus, payload):
    with contextlib.suppress(UnavailableError):
        return publish(bus, payload)


def losses(bus):
    return [orjson.loads(letter) for letter in bus.dead_letters()]


@pytest.fixture
def own(broker):
    name, applied = f"test-{uuid.uuid4().hex[:12]}", {}
    with (
        open_bus(broker.bootstrap, name, applied.copy) as bus,
        KafkaAdminClient(bootstrap_servers=broker.bootstrap) as admin,
    ):
        yield SimpleNamespace(
            bus=bus, admin=admin, applied=applied, name=name, topic=f"{name}.events"
        )


def test_tls_and_sasl(broker, tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    good = {"ca_file": broker.certificate, "sasl_mechanism": "PLAIN"}
    good |= {"username": "upwell", "password": SECRET, "cert_file": broker.certificate}
    with open_bus(broker.secured, "secured", **good) as bus:
        eventually(lambda: published(bus, b"a"))
        with reading(bus, {}) as take:
            assert set(take(1)) == {b"a"}
    for change, cause in (
        ({"password": f"not-{SECRET}"}, "Invalid username or password|hangs up at login"),
        ({"sasl_mechanism": "SCRAM-SHA-512"}, "UnsupportedSaslMechanism|hangs up at login"),
        ({"ca_file": self_signed(tmp_path, "other")}, "certificate verify failed"),
        ({"cert_file": None}, "TLS with Kafka failed"),
        ({"username": "guest"}, "TopicAuthorizationFailed.*secured.events"),
    ):
        with (
            open_bus(broker.secured, "secured", **good | change) as bus,
            pytest.raises(UpwellError, match=cause) as caught,
        ):
            eventually(lambda bus=bus: published(bus, b"b"), 60)
        assert caught.type is UpwellError
        assert SECRET not in str(caught.value)
    assert SECRET not in caplog.text


def test_deleted_and_undecodable_offsets_are_named_and_passed(own, broker, caplog):
    for batch in ([b"a", b"b"], [b"c"], [b"d", b"e", b"f"]):
        publish(own.bus, *batch)
    (segment,) = (broker.folder / "data" / f"{own.topic}-0").glob("*.log")
    with segment.open("r+b") as file:
        file.seek(-2, 2)
        file.write(b"??")
    own.admin.delete_records({TopicPartition(own.topic, 0): 2})
    with reading(own.bus, own.applied) as take:
        assert take(1, lambda: not any(own.bus.backlog(own.applied).values())) == [b"c"]
        publish(own.bus, b"g")
        assert take(1) == [b"g"]
    assert [(loss["offset"], loss["missing_until"]) for loss in losses(own.bus)] == [(0, 2), (3, 6)]
    assert "events partition 0: offsets 0 to 1" in caplog.text
    assert "events partition 0: offsets 3 to 5" in caplog.text


def test_a_recreated_topic_and_added_partitions_are_followed(own, broker):
    with reading(own.bus, own.applied) as take:
        (old,) = publish(own.bus, b"a", b"b")
        take(2)
        own.admin.delete_topics([own.topic])
        eventually(lambda: own.topic not in own.admin.list_topics())
        published = publish(own.bus, b"c", b"d", b"e")
        assert take(3) == [b"c", b"d", b"e"]
        assert own.applied == {old: 2} | published
        own.admin.create_partitions({own.topic: 2})
        eventually(lambda: len(own.bus.backlog({})) == 4)
        for key in range(8):
            own.bus.publish("events", [(b"%d" % key, b"f")])
        assert take(8) == [b"f"] * 8
        assert len(own.applied) == 3
    loss = losses(own.bus)[0]
    assert (loss["topic_id"], loss["offset"]) == (old.split(":")[1], 2)


def test_a_topic_recreated_while_no_reader_ran_is_named(own):
    own.applied["events:former-id:4"] = 70
    publish(own.bus, b"a")
    with reading(own.bus, own.applied) as take:
        assert take(1) == [b"a"]
    (loss,) = losses(own.bus)
    assert "partition 4: offsets 70 to its end" in loss["reason"]


def test_messages_at_offsets_that_kafka_lost_become_dead_letters(own):
    (source,) = publish(own.bus, b"a")
    own.applied[source] = 3
    with reading(own.bus, own.applied) as take:
        take(0, lambda: losses(own.bus))
        publish(own.bus, b"b", b"c", b"d")
        assert take(1) == [b"d"]
    loss, *reused = losses(own.bus)
    assert (loss["offset"], loss["missing_until"]) == (1, 3)
    assert [letter["message"] for letter in reused] == ["b", "c"]


@pytest.mark.parametrize("count", [1, 50])  # a long batch is unpacked another way
def test_a_chunk_says_whether_producers_set_its_times(own, count):
    configs = {"message.timestamp.type": "CreateTime"}
    own.admin.create_topics({f"{own.name}.users": {"num_partitions": 1, "configs": configs}})
    for kind in ("items", "users"):
        publish(own.bus, *[b"a"] * count, kind=kind)
    dated = {}
    with contextlib.closing(own.bus.reader(lambda sources: dict.fromkeys(sources, 0))) as reader:

        def poll():
            with contextlib.suppress(UnavailableError):
                dated.update({c.kind: c.part(0, 1).producer_dated for c in reader.poll(0.05)})
            return len(dated) == 2

        eventually(poll, 60)
    assert dated == {"items": False, "users": True}


def test_a_replay_reads_items_and_users_first(own, broker):
    publish(own.bus, b"event")
    # More than one fetch holds, and a transaction marker at the end.
    large = [b"item" + b"." * 400_000] * 8
    options = {"bootstrap_servers": broker.bootstrap, "transactional_id": own.name}
    with contextlib.closing(KafkaProducer(**options)) as producer:
        producer.init_transactions()
        producer.begin_transaction()
        for payload in large:
            producer.send(f"{own.name}.items", payload)
        producer.commit_transaction()
    publish(own.bus, b"user", kind="users")
    eventually(lambda: sorted(own.bus.backlog({}).values()) == [1, 1, 9])
    with reading(own.bus, own.applied) as take:
        assert take(10).index(b"event") == 9
    assert not any(own.bus.backlog(own.applied).values())
    assert sum(own.bus.backlog({}).values()) == 11


def test_writes_are_refused_while_the_broker_is_gone_and_all_recovers(own, broker):
    with reading(own.bus, own.applied) as take:
        publish(own.bus, b"a")
        take(1)
        broker.kill()
        with pytest.raises(UnavailableError):
            publish(own.bus, b"refused")
        threads = set(threading.enumerate())
        with open_bus(broker.bootstrap, own.name) as cold, pytest.raises(UnavailableError):
            publish(cold, b"refused")
        assert set(threading.enumerate()) <= threads
        broker.start()

        eventually(lambda: published(own.bus, b"b"))
        assert set(take(1)) == {b"b"}
