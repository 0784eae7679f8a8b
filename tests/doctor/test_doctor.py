"""`upwell doctor`: each finding is caused on real servers, and a healthy stack has none."""

import contextlib
import json
import re
import subprocess
import threading
from pathlib import Path

import orjson
import pytest
import redis
from click.testing import CliRunner
from kafka import KafkaAdminClient

from tests.harness import App, consuming, event, eventually, visit
from tests.running import command, serving
from tests.servers import RedisServer, free_port, redis_cluster
from upwell.doctor import services
from upwell.doctor.examination import examine
from upwell.engine.connection import connect
from upwell.engine.delivery import Delivery
from upwell.feedback.agreement import agree
from upwell.schema.messages import now_ms
from upwell.settings import Settings
from upwell_services.cli.main import main
from upwell_services.cli.shop import Shop

ROOT = Path(__file__).parents[2]
SECRET = "s3cret-word"
HOUR = 3_600_000
MISSING = {"consumer-missing", "worker-missing", "serving-missing"}
UNATTENDED = MISSING | {"models-stale"}  # true of any namespace that a test fills by hand


def found(settings, ignoring=UNATTENDED, wait=0, **changes):
    findings = examine(settings.model_copy(update=changes), wait).findings
    assert all(finding.problem and finding.remedy for finding in findings)
    return {finding.code: finding for finding in findings if finding.code not in ignoring}


def severities(settings, *arguments, **changes):
    return {code: f.severity for code, f in found(settings, *arguments, **changes).items()}


def doctor(*arguments, **variables):
    return CliRunner().invoke(main, ["doctor", *arguments], env=variables, catch_exceptions=False)


def deliver(connection, kind, messages):
    delivery = Delivery(connection, kind)
    delivery.send(list(map(orjson.dumps, messages)))
    delivery.wait()


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path) as server, redis.Redis.from_url(server.url) as client:
        yield Settings(redis_url=server.url), client


def test_a_healthy_stack_has_no_finding_fresh_or_with_data(tmp_path):
    settings, shop = Settings(data_dir=tmp_path), Shop()
    up = command("up", "--data-dir", tmp_path, "--port", free_port())
    (tmp_path / "upwell.toml").write_text(f"probe_port = {free_port()}")  # which they cannot share
    with subprocess.Popen(up, stdout=subprocess.PIPE, text=True, cwd=tmp_path) as process:
        try:
            assert "ready" in process.stdout.readline()
            fresh = doctor("--data-dir", str(tmp_path), "--wait", "120")
            with connect(settings) as connection:
                deliver(connection, "items", [product.listing for product in shop.products])
                deliver(connection, "events", shop.history(until_ms=now_ms()))
                eventually(lambda: "als" in connection.store.snapshots.manifests(), 240)
            filled = doctor("--data-dir", str(tmp_path), "--wait", "120", "--json")
        finally:
            process.terminate()
    assert (fresh.exit_code, fresh.stdout.splitlines()[-1]) == (0, "Faults: 0. Warnings: 0.")
    report = json.loads(filled.stdout)
    assert (filled.exit_code, report["findings"], report["skipped"]) == (0, [], [])


def test_with_no_redis_it_starts_none(tmp_path):
    result = doctor("--data-dir", str(tmp_path))
    assert result.exit_code == 1
    assert "FAULT redis-unreachable" in result.stdout
    assert "Start `upwell up`" in result.stdout
    assert not list(tmp_path.iterdir())


def test_bad_settings_are_a_finding():
    result = doctor("--json", UPWELL_PORT="none")
    (finding,) = json.loads(result.stdout)["findings"]
    assert (result.exit_code, finding["code"]) == (1, "settings-invalid")


def test_wrong_credentials_are_named_and_never_shown(own_redis):
    settings, client = own_redis
    client.config_set("requirepass", "another")
    url = settings.redis_url.get_secret_value().replace("//", f"//:{SECRET}@")
    keys = {"UPWELL_WRITE_KEYS": SECRET, "UPWELL_PUBLISHABLE_KEYS": SECRET}
    result = doctor("--redis-url", url, "--json", **keys)
    report = json.loads(result.stdout)
    assert {f["code"] for f in report["findings"]} == {"redis-refused", "key-exposed"}
    assert not report["healthy"]
    assert "data" in report["skipped"]
    assert SECRET not in result.output


def test_a_denied_command_fails_only_its_checks(own_redis):
    settings, client = own_redis
    reading = ("-@all", "+@read", "+@connection", "+time", "+info", "+acl")
    client.execute_command("ACL", "SETUSER", "default", *reading)
    assert not found(settings)
    client.execute_command("ACL", "SETUSER", "default", "-xrevrange")
    report = examine(settings, 0)
    assert [f.code for f in report.findings if f.code not in MISSING] == ["check-failed"]
    assert {"eviction", "lag", "models"} <= set(report.passed)


def test_it_writes_nothing(own_redis):
    settings, client = own_redis
    examine(settings, 0)
    assert client.dbsize() == 0
    with connect(settings) as connection:
        App(connection).send(visit("ann", "abc"))
    before = client.info("persistence")["rdb_changes_since_last_save"]
    assert set(found(settings, ())) == UNATTENDED
    assert client.info("persistence")["rdb_changes_since_last_save"] == before


def test_eviction_persistence_and_memory(own_redis):
    settings, client = own_redis
    assert not found(settings)
    client.config_set("maxmemory-policy", "volatile-lru", "appendonly", "no")
    assert severities(settings) == {"eviction": "fault", "persistence": "warning"}
    client.config_set("maxmemory-policy", "noeviction")
    client.setrange("ballast", 30_000_000, "x")
    for share, severity in ((0.92, "warning"), (1.1, "fault")):
        client.config_set("maxmemory", int(client.info("memory")["used_memory"] / share))
        assert severities(settings) == {"persistence": "warning", "redis-memory": severity}


def test_a_disk_that_redis_cannot_write(own_redis, tmp_path):
    settings, client = own_redis
    (tmp_path / "dump.rdb").mkdir()
    client.bgsave()
    eventually(lambda: client.info("persistence")["rdb_last_bgsave_status"] == "err")
    assert severities(settings) == {"redis-disk": "fault"}


def test_every_node_of_a_cluster_is_checked(tmp_path):
    with redis_cluster(tmp_path) as nodes, connect(Settings(redis_url=nodes[0].url)) as connection:
        App(connection).send(visit("ann", "abc"))
        with redis.Redis.from_url(nodes[2].url) as client:
            client.config_set("appendonly", "no")
        (finding,) = found(connection.settings).values()
    assert f":{nodes[2].port} keeps no append-only file" in finding.problem


def test_settings_that_conflict_and_an_unfinished_restore(app):
    with contextlib.suppress(KeyError), app.store.restoring():
        raise KeyError
    agree(app.store, app.settings)
    app.send(visit("ann", "ab"))
    weights = app.settings.event_weights | {"view": 2.0}
    assert severities(app.settings, event_weights=weights) == {
        "settings-conflict": "fault",
        "restore-unfinished": "fault",
    }


def test_kafka_is_checked_without_redis_and_no_topic_is_created(kafka_settings, tmp_path):
    for _ in range(2):
        codes = set(found(kafka_settings, redis_url=None, data_dir=tmp_path))
        assert codes == {"redis-unreachable", "topic-missing"}


def test_redis_is_checked_without_kafka(settings, monkeypatch):
    monkeypatch.setattr("upwell.bus.kafka.clients.TIMEOUT_MS", 200)
    down = {"kafka_bootstrap_servers": [f"127.0.0.1:{free_port()}"]}
    report = examine(settings.model_copy(update=down), 0)
    assert {finding.code for finding in report.findings} == MISSING | {"kafka-unreachable"}
    assert report.skipped == ["topics", "dead letters", "lag"]


def test_a_kafka_login_that_is_refused(kafka_settings):
    login = Settings(kafka={"sasl_mechanism": "PLAIN", "username": "u", "password": SECRET}).kafka
    findings = found(kafka_settings, kafka=login)
    assert set(findings) == {"kafka-refused"}
    assert SECRET not in str(findings)


def test_topics_that_would_lose_items(kafka_settings):
    with contextlib.closing(
        KafkaAdminClient(bootstrap_servers=kafka_settings.kafka_bootstrap_servers)
    ) as admin:
        topic = f"{kafka_settings.namespace}.items"
        admin.create_topics(
            {topic: {"num_partitions": 1, "configs": {"cleanup.policy": "compact"}}}
        )
        admin.wait_for_topics([topic])
    with connect(kafka_settings) as connection:
        connection.bus.create_topics()
    assert severities(kafka_settings) == {"topic-compacted": "fault", "topic-retention": "warning"}


def test_lag_and_a_stuck_consumer(any_bus_settings):
    with connect(any_bus_settings) as connection:
        connection.bus.publish("events", [(b"ann", b"{}")] * (services.HIGH_LAG + 1))
        # A new broker has no group coordinator until it is first asked for one.
        eventually(lambda: set(found(any_bus_settings, ())) == MISSING | {"lag"}, 30)
        with connection.store.heartbeats.beating("consumer"):
            eventually(lambda: connection.store.heartbeats.alive("consumer"))
            assert severities(any_bus_settings) == {"consumer-stuck": "fault", "lag": "warning"}


def test_watching_forgives_only_what_clears(app, monkeypatch):
    monkeypatch.setattr(services, "check_services", lambda store: ())
    app.connection.bus.publish("items", [(b"a", b'{"item_id": "a"}')])
    with app.store.heartbeats.beating("consumer"), contextlib.ExitStack() as stack:
        eventually(lambda: app.store.heartbeats.alive("consumer"))
        monkeypatch.setattr(services, "check_models", lambda store, settings: ())
        assert set(found(app.settings, wait=0.3)) == {"consumer-stuck"}
        late = threading.Timer(0.3, stack.enter_context, [consuming(app.settings)])
        late.start()
        assert not found(app.settings, wait=120)
        late.join()


def test_unknown_types_and_other_dead_letters(any_bus_settings):
    with consuming(any_bus_settings) as connection:
        deliver(connection, "events", [event("ann", "a", "Wish"), {"user_id": "ann"}])
        findings = found(any_bus_settings)
    assert set(findings) == {"unknown-types", "dead-letters"}
    assert "'Wish' (1)" in findings["unknown-types"].problem
    assert "item_id" in findings["dead-letters"].problem
    assert set(found(any_bus_settings, event_aliases={"wish": "like"})) == {"dead-letters"}


def test_stale_failed_interrupted_and_endless_refreshes(app, monkeypatch):
    def later():
        with monkeypatch.context() as patch:
            patch.setattr(services, "now_ms", lambda: now_ms() + 2 * HOUR)
            return severities(app.settings, MISSING)

    def failing(error):
        def fit(*_):
            raise error

        monkeypatch.setattr("upwell.algorithms.factor.als.fit", fit)

    app.send(visit("ann", "abc") + visit("bob", "bcd"))
    assert set(found(app.settings, MISSING)) == {"models-stale"}
    app.refresh()
    assert not later()  # old, but nothing has happened since
    app.send(visit("cy", "ad"))
    assert not found(app.settings, MISSING)
    assert later() == {"models-stale": "warning"}
    with app.store.heartbeats.beating("serving", lambda: {"models": {}}):
        eventually(lambda: app.store.heartbeats.alive("serving"))
        assert "models-unserved" in later()
    failing(ValueError)
    app.refresh()
    assert later() == {"refresh-failed": "fault"}
    failing(SystemExit)
    with pytest.raises(SystemExit):
        app.refresh()
    assert later() == {"refresh-interrupted": "warning"}
    with app.store.lease("worker", 60).awaited():
        assert not found(app.settings, MISSING)
        assert later() == {"worker-stuck": "warning"}


@pytest.mark.parametrize(("skew", "side"), [(HOUR, "ahead of"), (-HOUR, "behind")])
def test_this_hosts_clock(settings, monkeypatch, skew, side):
    monkeypatch.setattr("upwell.doctor.clocks.now_ms", lambda: now_ms() + skew)
    assert f"s {side} Redis" in found(settings)["clock-skew"].problem


def test_a_consumers_clock(app, monkeypatch):
    monkeypatch.setattr("upwell.store.logs.now_ms", lambda: now_ms() + HOUR)
    app.send(visit("ann", "ab"))
    assert found(app.settings)["clock-skew"].problem.startswith("A consumer is at least")


def test_an_apps_clock(app):
    app.send([event("ann", f"i{n}", timestamp=now_ms() + 2 * HOUR) for n in range(150)])
    assert "by 120 min" in found(app.settings)["future-events"].problem


def test_ids_that_do_not_match_the_catalogue(app):
    app.send([e for user in "abcdef" for e in visit(user, ["1", "2", "3", "\x1b[2J"])])
    assert not found(app.settings)  # a catalogue is optional
    assert severities(app.settings, require_catalogue=True) == {"catalogue-empty": "fault"}
    app.send([{"item_id": "sku-1"}], "items")
    finding = found(app.settings)["ids-unmatched"]
    assert finding.severity == "warning"
    assert "'sku-1'" in finding.problem
    assert "\x1b" not in finding.problem
    assert severities(app.settings, require_catalogue=True) == {"ids-unmatched": "fault"}
    app.send([{"item_id": item} for item in "123"], "items")
    assert not found(app.settings)


def test_one_user_who_sends_most_of_the_traffic(app):
    items = [f"i{number}" for number in range(1500)]
    app.send([e for user in range(20) for e in visit(f"u{user}", items[:300])])
    assert not found(app.settings)
    app.send(visit("guest", items, minute=1000))
    assert found(app.settings)["dominant-user"].problem.startswith("'guest' sent 1,500 of")


def test_an_id_that_changes_with_every_event(app):
    app.send([event(f"u{number}", "a") for number in range(300)])
    assert set(found(app.settings)) == {"single-event-users"}


def test_the_same_list_for_everyone_and_refused_requests(app):
    app.send([e for user in range(5) for e in visit(f"u{user}", "abcdef"[user:])])
    key = {"Authorization": f"Bearer {SECRET}"}
    with serving(app.settings, read_keys=SECRET, write_keys=SECRET, deadline_seconds=60) as client:
        for number in range(110):
            assert client.get(f"/v1/users/{number}/recommendations", headers=key).is_success
        for _ in range(10):
            client.post("/v1/events", json=event("ann", "a", "wish"), headers=key)
            client.get("/v1/trending")
        expected = {"same-list", "keys-refused", "requests-invalid"}
        eventually(lambda: set(found(app.settings)) == expected, 30)
        for _ in range(30):
            client.get("/v1/users/u3/recommendations", headers=key)
        eventually(lambda: "same-list" not in found(app.settings), 30)


def test_the_runbook_lists_every_finding():
    text = "".join(map(Path.read_text, (ROOT / "shared/upwell/doctor").glob("*.py")))
    codes = set(re.findall(r'(?:fault|warning\)?)\(\s*"([a-z-]+)"', text))
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert len(codes) > 20
    assert not {code for code in codes | MISSING if f"`{code}`" not in runbook}
