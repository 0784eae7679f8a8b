"""Kafka as it is deployed: TLS, SASL and ACLs, and topics that refuse, lose or keep too much."""

import base64
import contextlib
import logging
import random
import socket
import threading
import uuid
from functools import partialmethod
from types import SimpleNamespace

import orjson
import pytest
from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import (
    ACL,
    ACLOperation,
    ACLPermissionType,
    ConfigResource,
    ConfigResourceType,
    ResourcePattern,
    ResourceType,
)

from tests.harness import eventually
from tests.servers import KafkaBroker, free_port, self_signed
from upwell.bus.base import Chunk, MessagesTooLargeError
from upwell.bus.dead_letters import dead_letter
from upwell.bus.kafka.bus import KafkaBus
from upwell.bus.kafka.codecs import MAX_BATCH_BYTES
from upwell.doctor.kafka import WatchedTopics
from upwell.errors import UnavailableError, UpwellError
from upwell.schema.messages import now_ms
from upwell.settings import Settings
from upwell_services.serving.writes import Writes

SECRET = "s3cret-word"
DAY_MS = 86_400_000
AS_IN_0_1 = {"cleanup.policy": "delete", "message.timestamp.type": "LogAppendTime"}
RETENTION_IN_0_1 = {"events": 7 * DAY_MS, "users": -1, "dead-letters": 30 * DAY_MS}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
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
        settings = Settings(kafka_bootstrap_servers=[broker.bootstrap], namespace=name)
        yield SimpleNamespace(
            settings=settings,
            bus=bus,
            admin=admin,
            applied=applied,
            name=name,
            topic=f"{name}.events",
        )


def create(own, name, settings, partitions=1):
    topic, configs = f"{own.name}.{name}", {key: str(value) for key, value in settings.items()}
    own.admin.create_topics({topic: {"num_partitions": partitions, "configs": configs}})
    own.admin.wait_for_topics([topic])


def create_as_in_0_1(own, **more_on_users):
    for name, retention in RETENTION_IN_0_1.items():
        more = more_on_users if name == "users" else {}
        create(own, name, AS_IN_0_1 | {"retention.ms": retention} | more)


def longest_stay(own, name):
    resource = ConfigResource(ConfigResourceType.TOPIC, f"{own.name}.{name}")
    settings = own.admin.describe_configs([resource], config_filter="all")["topic"][resource.name]
    retention, rolling = (int(settings[key]["value"]) for key in ("retention.ms", "segment.ms"))
    return float("inf") if retention < 0 else retention + rolling


def as_guest(own, broker, *operations):
    """The settings of an account that may do only this to the test's topics and group."""
    resources = [
        (ResourceType.TOPIC, f"{own.name}.{name}") for name in ("items", *RETENTION_IN_0_1)
    ]
    resources.append((ResourceType.GROUP, f"{own.name}.consumer"))
    own.admin.create_acls(
        [
            ACL(
                "User:guest", "*", ACLOperation[name], ACLPermissionType.ALLOW, ResourcePattern(*at)
            )
            for name in operations
            for at in resources
        ]
    )
    login = {"sasl_mechanism": "PLAIN", "username": "guest", "password": SECRET}
    login |= {"ca_file": broker.certificate, "cert_file": broker.certificate}
    settings = Settings(kafka_bootstrap_servers=[broker.secured], namespace=own.name, kafka=login)

    def is_granted():
        with (
            contextlib.suppress(UpwellError),
            contextlib.closing(WatchedTopics(settings)) as topics,
        ):
            return topics.layout()

    eventually(is_granted)
    return settings


def findings(settings):
    """The doctor's, as (code, topic)."""
    found = set()
    with (
        contextlib.closing(WatchedTopics(settings)) as topics,
        contextlib.suppress(PermissionError),
    ):
        for finding in topics.check_configuration():
            found.add((finding.code, finding.problem.split()[0].rpartition(".")[2]))
    return found


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def letter_for(payload, offset=0):
    chunk = Chunk("events", "events:id:3", offset, offset + 1, [offset], [1], [b"key"], [payload])
    return dead_letter(chunk, 0, "it is bad")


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
    create(own, "users", {"message.timestamp.type": "CreateTime"})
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


def test_a_compacted_topic_takes_letters_under_keys_of_their_own(own, broker):
    create(own, "dead-letters", {"cleanup.policy": "compact"})
    own.bus.bury(letters := [letter_for(b"bad", offset) for offset in range(3)])
    assert list(own.bus.dead_letters()) == letters
    options = {"auto_offset_reset": "earliest", "bootstrap_servers": broker.bootstrap}
    with contextlib.closing(KafkaConsumer(f"{own.name}.dead-letters", **options)) as consumer:
        assert len({next(consumer).key for _ in letters}) == 3


def test_a_letter_is_cut_to_fit_its_topic(own):
    create(own, "dead-letters", {"max.message.bytes": 2000})
    payloads = [b"short", noise(100_000), noise(50_000).hex().encode()]
    own.bus.bury([letter_for(payload, offset) for offset, payload in enumerate(payloads)])
    short, binary, text = sorted(losses(own.bus), key=lambda letter: letter["offset"])
    assert "truncated" not in short
    for letter, kept, whole in (
        (binary, base64.b64decode(binary["message_base64"]), payloads[1]),
        (text, text["message"].encode(), payloads[2]),
    ):
        assert (letter["truncated"], letter["reason"]) == (True, "it is bad")
        assert len(kept) > 100
        assert whole.startswith(kept)


def test_a_letter_that_can_never_be_written_is_logged_by_its_place(own, broker, caplog):
    create(own, "dead-letters", {"max.message.bytes": 100})
    own.bus.bury([letter_for(b"private", 41)])
    assert f"{own.name}.dead-letters. Raise its max.message.bytes" in caplog.text
    assert "kind=events partition=3 offset=41" in caplog.text
    with contextlib.closing(KafkaBus(as_guest(own, broker, "READ"))) as bus:
        bus.bury([letter_for(b"private", 42)])
    assert "ACLs that docs/production.md lists. No dead letter was kept" in caplog.text
    assert "offset=42" in caplog.text
    assert "private" not in caplog.text


@pytest.mark.parametrize(("kind", "partitions"), [("events", 1), ("items", 3)])
def test_batches_are_split_in_order_around_what_can_never_fit(own, kind, partitions):
    create(own, kind, {"max.message.bytes": 10_000}, partitions)
    messages = [(b"%d" % (n % 7), b"%d %03d " % (n % 7, n) + noise(300, n)) for n in range(300)]
    sent = [*messages[:100], (b"a", noise(20_000)), *messages[100:], (b"b", noise(2 << 20))]
    advice = rf"{own.name}\.{kind}\. Raise its max\.message\.bytes"
    with pytest.raises(MessagesTooLargeError, match=advice) as caught:
        own.bus.publish(kind, sent)
    assert caught.value.refused == {sent[100], sent[301]}
    assert sum(caught.value.offsets.values()) == 300
    with reading(own.bus, own.applied) as take:
        by_key = sorted(take(300), key=lambda payload: payload[0])
    assert by_key == sorted(payload for _, payload in messages)
    assert findings(own.settings) >= {("topic-message-size", kind)}


def test_a_message_that_cannot_fit_fails_only_its_own_request(own):
    create(own, "items", {"max.message.bytes": 2000})
    together = [("items", [(b"key", payload)]) for payload in (b"a", noise(5000), b"b")]
    before, refused, after = Writes._publish(SimpleNamespace(_connection=own), together)
    assert isinstance(refused, MessagesTooLargeError)
    assert list(before.values()) == list(after.values()) == [2]


def test_a_refused_time_names_the_topic_and_the_setting(own, monkeypatch):
    create(own, "events", {"message.timestamp.after.max.ms": 1000})
    own.bus.create_topics()
    fast_clock = partialmethod(KafkaProducer.send, timestamp_ms=now_ms() + DAY_MS)
    monkeypatch.setattr(KafkaProducer, "send", fast_clock)
    with pytest.raises(UpwellError, match=rf"{own.topic}.*message\.timestamp\.type") as caught:
        publish(own.bus, b"a", b"b")
    assert caught.type is UpwellError


def test_silent_bootstrap_brokers_are_passed_over(own, broker):
    own.bus.create_topics()
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(5)]
        ports = [free_port(), *(listener.getsockname()[1] for listener in listeners)]
        others = [f"127.0.0.1:{port}" for port in ports]
        settings = Settings(kafka_bootstrap_servers=[*others, broker.bootstrap], namespace=own.name)
        for _ in range(2):
            publish(stack.enter_context(contextlib.closing(KafkaBus(settings))), b"a")
        settings = as_guest(own, broker, "DESCRIBE")
        settings.kafka_bootstrap_servers.extend(others)
        wrong = settings.kafka.model_copy(update={"username": "nobody"})
        with (
            contextlib.closing(KafkaBus(settings.model_copy(update={"kafka": wrong}))) as bus,
            pytest.raises(UpwellError, match="username and password"),
        ):
            eventually(lambda: published(bus, b"b"), 60)


def send_as_batches(broker, topic, payloads, partition=0):
    options = {"compression_type": "zstd", "max_request_size": 2 * MAX_BATCH_BYTES}
    with contextlib.closing(KafkaProducer(bootstrap_servers=broker.bootstrap, **options)) as client:
        for payload in payloads:
            client.send(topic, payload, partition=partition).get(60)


def test_a_batch_that_inflates_too_far_is_reported_and_passed(own, broker):
    own.bus.create_topics()
    send_as_batches(broker, f"{own.name}.dead-letters", [bytes(MAX_BATCH_BYTES)])
    assert losses(own.bus) == []
    send_as_batches(broker, own.topic, [b"a", bytes(MAX_BATCH_BYTES), b"b"])
    with reading(own.bus, own.applied) as take:
        assert take(2) == [b"a", b"b"]
    (loss,) = losses(own.bus)
    assert (loss["offset"], loss["missing_until"]) == (1, 2)
    assert "inflates to over 32 MiB" in loss["reason"]


def test_a_poll_inflates_a_bounded_amount_over_all_partitions(own, broker, monkeypatch):
    monkeypatch.setattr("upwell.bus.kafka.unpacking.POLL_BYTES", 250_000)
    create(own, "events", {}, partitions=3)
    for partition in range(3):
        send_as_batches(broker, own.topic, [bytes(100_000)] * 8, partition)
    counts, offsets = [], {}
    with contextlib.closing(own.bus.reader(lambda sources: dict.fromkeys(sources, 0))) as reader:

        def poll():
            with contextlib.suppress(UnavailableError):
                chunks = reader.poll(0.05)
                counts.append(sum(len(chunk.offsets) for chunk in chunks))
                for chunk in chunks:
                    offsets.setdefault(chunk.source, []).extend(chunk.offsets)
            return sum(counts) >= 24

        eventually(poll, 60)
    assert max(counts) == 3
    assert list(offsets.values()) == [list(range(8))] * 3


def test_new_topics_forget_erased_users_within_30_days(own):
    own.bus.create_topics()
    assert all(longest_stay(own, name) < 30 * DAY_MS for name in RETENTION_IN_0_1)
    assert longest_stay(own, "events") < longest_stay(own, "users") < longest_stay(own, "items")
    assert findings(own.settings) == set()


def test_topics_from_0_1_get_a_limit_once_their_users_are_applied(own):
    create_as_in_0_1(own)
    publish(own.bus, b"profile", kind="users")
    assert findings(own.settings) == {("topic-keeps-erased", n) for n in ("users", "dead-letters")}
    read = {}
    with reading(own.bus, read) as take:
        take(1, lambda: longest_stay(own, "dead-letters") < 30 * DAY_MS)
        assert longest_stay(own, "users") == float("inf")
        publish(own.bus, b"too new to wait for", kind="users")
        own.applied.update(read)
        take(0, lambda: longest_stay(own, "users") < 30 * DAY_MS)
    assert findings(own.settings) == set()


@pytest.mark.parametrize("choice", [{"retention.ms": 90 * DAY_MS}, {"retention.bytes": 1 << 40}])
def test_an_operators_users_topic_is_left_alone_and_named(own, choice):
    create_as_in_0_1(own, **choice)
    with reading(own.bus, own.applied) as take:
        take(0, lambda: longest_stay(own, "dead-letters") < 30 * DAY_MS)
    assert longest_stay(own, "users") > 90 * DAY_MS
    assert findings(own.settings) == {("topic-keeps-erased", "users")}


def test_a_consumer_that_may_not_alter_a_topic_says_so_and_reads_on(own, broker, caplog):
    create_as_in_0_1(own)
    publish(own.bus, b"a")
    guest = as_guest(own, broker, "DESCRIBE_CONFIGS", "READ")
    with contextlib.closing(KafkaBus(guest)) as bus, reading(bus, {}) as take:
        assert take(1, lambda: f"leaves {own.name}.users, set retention" in caplog.text) == [b"a"]
    assert longest_stay(own, "users") == float("inf")


def test_the_doctor_finds_old_messages_where_it_may_not_read_the_settings(own, broker):
    create(own, "users", {"retention.ms": -1})
    publish(own.bus, b"recent")
    with contextlib.closing(KafkaProducer(bootstrap_servers=broker.bootstrap)) as producer:
        producer.send(f"{own.name}.users", b"old", timestamp_ms=now_ms() - 31 * DAY_MS).get(60)
    assert findings(as_guest(own, broker, "DESCRIBE")) == {("topic-keeps-erased", "users")}


def test_the_doctor_finds_topics_that_lose_events_or_erasures(own):
    create(own, "events", {"cleanup.policy": "compact,delete", "retention.ms": 7 * DAY_MS})
    create(own, "users", {"retention.ms": DAY_MS})
    own.bus.create_topics()
    assert findings(own.settings) == {("topic-compacted", "events"), ("topic-retention", "users")}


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
