"""Redis as it is deployed: Cluster, Sentinel, TLS, passwords, and each supported version."""

import contextlib
import os
import re
import socket
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import orjson
import pytest
from redis.crc import key_slot

from tests.harness import App, consuming, event, eventually, random_events
from tests.servers import (
    RedisServer,
    SentinelServer,
    free_port,
    redis_cluster,
    self_signed,
    tls_options,
)
from upwell.doctor.configuration import check_eviction
from upwell.engine.delivery import Delivery
from upwell.errors import UnavailableError, UpwellError
from upwell.settings import Settings
from upwell.store.checks import check_server
from upwell.store.node import Node
from upwell.store.server import Script, Server

SECRET = "s3cret-word"
ACL = "+@read +@write +@scripting +@connection +time +info +cluster|slots"
# The server on PATH, and any others that REDIS_PROGRAMS lists.
PROGRAMS = [None, *filter(None, os.environ.get("REDIS_PROGRAMS", "").split(os.pathsep))]


def opened(url, **options):
    return contextlib.closing(Server(url, "test", **options))


def refusal(url):
    """The message of an error that services do not wait out."""
    with pytest.raises(UpwellError) as caught, opened(url) as server:
        check_server(server)
    assert caught.type is UpwellError
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


def answer(server, *command):
    with contextlib.suppress(UnavailableError):
        return server.run([command])[0]


@pytest.fixture(scope="module", params=PROGRAMS)
def cluster(request, tmp_path_factory):
    with redis_cluster(tmp_path_factory.mktemp("cluster"), request.param) as nodes:
        yield nodes


@pytest.mark.parametrize("namespace", ["upwell", "shop", "a"])
def test_shards_spread_evenly_over_the_slots(namespace):
    server = Server("redis://127.0.0.1:1", namespace)
    parts = [key_slot(server.key(shard, "any")) // 1024 for shard in range(16)]
    assert parts == list(range(16))


@contextlib.contextmanager
def migrating(url, key):
    """Moves a key's slot to another node. Yields a function that moves one key of it."""
    slot = key_slot(key)
    with opened(url) as server:
        nodes = server.primaries()
        ids = {node: node.run([("CLUSTER", "MYID")])[0] for node in nodes}
        (owner,) = [o[2] for a, z, o, *_ in server.call("CLUSTER", "SLOTS") if a <= slot <= z]
        source, target, other = sorted(nodes, key=lambda node: ids[node] != owner)
        target.run([("CLUSTER", "SETSLOT", slot, "IMPORTING", ids[source])])
        source.run([("CLUSTER", "SETSLOT", slot, "MIGRATING", ids[target])])

        def move(name):
            source.run([("MIGRATE", "127.0.0.1", target.options["port"], name, 0, 60_000)])

        yield move
        while keys := source.run([("CLUSTER", "GETKEYSINSLOT", slot, 1)])[0]:
            move(keys[0])
        for node in (target, source, other):
            node.run([("CLUSTER", "SETSLOT", slot, "NODE", ids[target])])
        eventually(lambda: len({str(n.run([("CLUSTER", "SLOTS")])) for n in nodes}) == 1)


@pytest.mark.usefixtures("uncompacted")
def test_slots_migrate_under_load_and_nothing_is_lost_or_doubled(cluster, make_app):
    url, events = cluster[0].url, random_events(5, 1200, users=60, items=80)
    with consuming(Settings(redis_url=url, namespace="load")) as connection:
        server, delivery = connection.store.server, Delivery(connection, "events")
        payloads = list(map(orjson.dumps, events))
        delivery.send(payloads[:200])
        delivery.wait()
        with ThreadPoolExecutor(1) as sender:
            for part, shard in enumerate(("meta", "bus", 0, 7, 12), start=1):
                with migrating(url, server.key(shard, "")):
                    sent = sender.submit(delivery.send, payloads[200 * part : 200 * part + 200])
                sent.result()
        delivery.send(payloads[1200:])
        delivery.wait()
        clustered, clean = App(connection), make_app()
        clean.send(events)
        assert clustered.store.counts.tally() == clean.store.counts.tally()
        assert clustered.popularity() == pytest.approx(clean.popularity(), abs=1e-2)
        assert clustered.pairs().keys() == clean.pairs().keys()
        assert all(node.run([("DBSIZE",)])[0] for node in server.primaries())


def test_a_half_migrated_slot_keeps_order_and_runs_each_write_once(cluster):
    append_to_all = Script("for _, key in ipairs(KEYS) do redis.call('APPEND', key, ARGV[1]) end")
    with opened(cluster[0].url, timeout=1) as server:
        moved, left, absent = (server.key(1, name) for name in ("moved", "left", "absent"))
        server.call(*append_to_all([moved, left], "a"))
        with migrating(cluster[0].url, moved) as move:
            move(moved)
            writes = [("APPEND", key, letter) for letter in "bc" for key in (moved, left)]
            assert server.run([*writes, ("GET", moved)]) == [2, 2, 3, 3, b"abc"]
            assert server.get_many([moved, absent, left]) == [b"abc", None, b"abc"]
            with pytest.raises(UnavailableError, match="migrating"):
                server.run([append_to_all([moved, left], "x"), ("APPEND", left, "y")])
        server.call(*append_to_all([moved, left], "d"))
        assert server.get_many([moved, left]) == [b"abcd", b"abcd"]


def test_the_last_command_runs_after_all_others(cluster):
    slow_clock = Script("""
        for _ = 1, tonumber(ARGV[1]) do redis.call('EXISTS', KEYS[1]) end
        local time = redis.call('TIME')
        return time[1] * 1000000 + time[2]""")
    with opened(cluster[0].url) as server:
        slow = [slow_clock([server.key(shard, "k")], 5000) for shard in range(16)]
        for shard in range(6):
            *others, last = server.run([*slow, slow_clock([server.key(shard, "k")], 0)])
            assert last >= max(others)


def test_eviction_on_any_node_is_refused(cluster):
    with opened(cluster[0].url) as server:
        check_server(server)
        node = server.primaries()[-1]
        node.run([("CONFIG", "SET", "maxmemory-policy", "volatile-lru")])
        message = refusal(cluster[0].url)
        node.run([("CONFIG", "SET", "maxmemory-policy", "noeviction")])
    assert node.address in message
    assert "maxmemory-policy noeviction" in message


def test_a_cluster_replica_takes_over(tmp_path):
    with redis_cluster(tmp_path) as nodes, opened(nodes[0].url) as server:
        options = ("--cluster-enabled", "yes", "--cluster-port", bus_port := free_port())
        with RedisServer(tmp_path / "replica", *options) as replica:
            first = server.primaries()[0]
            (name,) = first.run([("CLUSTER", "MYID")])
            first.run([("CONFIG", "SET", "repl-diskless-sync-delay", 0)])
            first.run([("CLUSTER", "MEET", "127.0.0.1", replica.port, bus_port)])
            direct = Node(first.options | {"port": replica.port})
            eventually(lambda: answer(direct, "CLUSTER", "REPLICATE", name))
            keys = [server.key(shard, "k") for shard in range(16)]
            server.run([("SET", key, key) for key in keys])
            eventually(lambda: direct.run([("DBSIZE",)]) == first.run([("DBSIZE",)]))
            eventually(
                lambda: all(
                    b"slave" in n.run([("CLUSTER", "NODES")])[0] for n in server.primaries()
                )
            )
            nodes[0].kill()
            direct.run([("CLUSTER", "FAILOVER", "TAKEOVER")])
            for key in keys:
                assert eventually(lambda key=key: answer(server, "GET", key)) == key
            direct.close()


def test_eviction_is_refused_where_config_is_disabled(tmp_path):
    options = ("--rename-command", "CONFIG", "", "--maxmemory-policy", "allkeys-lru")
    with RedisServer(tmp_path, *options) as redis:
        assert "allkeys-lru" in refusal(redis.url)


@pytest.fixture
def policy_hidden_from_info(monkeypatch):
    info = Node.info

    def hosted_info(node, section):
        return {k: v for k, v in info(node, section).items() if k != "maxmemory_policy"}

    monkeypatch.setattr(Node, "info", hosted_info)


@pytest.mark.usefixtures("policy_hidden_from_info")
def test_a_policy_hidden_from_info_is_found_through_config(tmp_path, caplog):
    with RedisServer(tmp_path) as redis, opened(redis.url) as server:
        check_server(server)
        assert not caplog.records
        server.call("CONFIG", "SET", "maxmemory-policy", "allkeys-lru")
        assert "allkeys-lru" in refusal(redis.url)


@pytest.mark.usefixtures("policy_hidden_from_info")
@pytest.mark.parametrize(
    "hiding",
    [("--rename-command", "CONFIG", ""), ("--user", "default", "on", "nopass", "~*", *ACL.split())],
)
def test_a_hidden_policy_is_doubted_and_refused_once_it_evicts(tmp_path, caplog, hiding):
    evicting = ("--maxmemory-policy", "allkeys-lru", "--maxmemory", "3mb", "--appendonly", "no")
    with RedisServer(tmp_path, *hiding, *evicting) as redis, opened(redis.url) as server:
        check_server(server)
        assert "hides its maxmemory-policy" in caplog.text
        assert [finding.code for finding in check_eviction(server)] == ["eviction-unknown"]
        for key in range(100):
            server.call("SET", key, b"." * 50_000)
        assert "has evicted" in refusal(redis.url)
        assert next(check_eviction(server)).code == "eviction"


def test_a_tls_cluster_that_announces_addresses_is_verified(tmp_path):
    named = self_signed(tmp_path, "named", "DNS:localhost")
    by_address = self_signed(tmp_path, "by-address")
    misnamed = self_signed(tmp_path, "misnamed", "DNS:other.invalid")
    untrusted = self_signed(tmp_path, "untrusted", "DNS:localhost")
    trusted = tmp_path / "trusted.pem"
    trusted.write_text("".join(each.read_text() for each in (named, by_address, misnamed)))
    with redis_cluster(tmp_path, size=2, certificate=named) as (seed, other):
        url = f"rediss://localhost:{seed.tls_port}?ssl_ca_certs={trusted}"

        def present(certificate):
            files = ("tls-cert-file", str(certificate), "tls-key-file", str(certificate))
            with contextlib.closing(Node({"host": "127.0.0.1", "port": other.port})) as node:
                node.run([("CONFIG", "SET", *files)])

        for certificate in (named, by_address):
            present(certificate)
            with opened(url) as server:
                keys = [server.key(shard, "k") for shard in range(16)]
                server.run([("SET", key, key) for key in keys])
                assert server.get_many(keys) == keys
                assert set(server.info("server")) == {
                    f"127.0.0.1:{node.tls_port}" for node in (seed, other)
                }
        for certificate, cause in ((misnamed, "mismatch"), (untrusted, "self.signed")):
            present(certificate)
            assert re.search(f"{other.tls_port} failed.*{cause}", refusal(url))


def test_a_primary_that_a_sentinel_names_by_address_is_verified(tmp_path):
    named = self_signed(tmp_path, "named", "DNS:localhost")
    primary_port, sentinel_port = free_port(), free_port()
    options = (*tls_options(named, primary_port), "--requirepass", SECRET)
    with RedisServer(tmp_path / "primary", *options):
        watched = SimpleNamespace(port=primary_port)
        secured = (*tls_options(named, sentinel_port), "--tls-replication", "yes")
        query = f"sentinel_password=sentinel-{SECRET}&ssl_ca_certs={named}"
        with (
            SentinelServer(tmp_path / "sentinel", watched, SECRET, *secured),
            opened(f"rediss+sentinel://:{SECRET}@localhost:{sentinel_port}/main?{query}") as server,
        ):
            assert list(server.info("server")) == [f"127.0.0.1:{primary_port}"]


def test_sentinel_failover_is_followed(tmp_path):
    options = ("--requirepass", SECRET, "--masterauth", SECRET, "--repl-diskless-sync-delay", 0)
    with (
        RedisServer(tmp_path / "a", *options) as first,
        RedisServer(tmp_path / "b", *options, "--replicaof", "127.0.0.1", first.port) as second,
        opened(f"redis://:{SECRET}@127.0.0.1:{first.port}") as direct,
    ):
        eventually(lambda: "state=online" in str(direct.info("replication")))
        gone = SentinelServer(tmp_path / "gone", first, SECRET)  # never started
        with SentinelServer(tmp_path / "s", first, SECRET) as sentinel:
            url = f"redis+sentinel://:{SECRET}@127.0.0.1:{sentinel.port}"
            query = f"?sentinel_password=sentinel-{SECRET}"
            assert "'other'" in refusal(f"{url}/other{query}")
            assert "password" in refusal(f"{url}/main")
            assert "is a sentinel" in refusal(
                f"redis://:sentinel-{SECRET}@127.0.0.1:{sentinel.port}"
            )
            url = url.replace("@", f"@127.0.0.1:{gone.port},")
            with opened(f"{url}/main/2{query}") as server:
                server.call("SET", "kept", "yes")
                eventually(lambda: server.call("WAIT", 1, 100))
                eventually(lambda: b"+slave" in sentinel.log.read_bytes())
                first.kill()
                eventually(lambda: answer(server, "SET", "after", "yes"))
                assert server.call("GET", "kept") == b"yes"
                assert list(server.info("server")) == [f"127.0.0.1:{second.port}"]


def test_tls_and_passwords(tmp_path):
    ours, foreign, port = self_signed(tmp_path, "ours"), self_signed(tmp_path, "other"), free_port()
    files = [part for name in ("cert", "key", "ca-cert") for part in (f"--tls-{name}-file", ours)]
    limited = ("--user", "limited", "on", f">{SECRET}", "+ping")
    limited += ("--user", "documented", "on", f">{SECRET}", "~acl:*", *ACL.split())
    with RedisServer(tmp_path, "--tls-port", port, *files, "--requirepass", SECRET, *limited) as r:
        url = f"rediss://:{SECRET}@127.0.0.1:{port}?ssl_certfile={ours}&ssl_ca_certs="
        with opened(f"{url}{ours}") as server:
            assert server.run([("SET", "a", "b"), ("GET", "a")]) == [b"OK", b"b"]
        assert "certificate verify failed" in refusal(f"{url}{foreign}")
        assert "not a file" in refusal(f"{url}{tmp_path}/absent")
        assert "password" in refusal(f"{url}{ours}".replace(SECRET, f"not-{SECRET}"))
        assert "password" in refusal(r.url)
        assert "permission" in refusal(f"redis://limited:{SECRET}@127.0.0.1:{r.port}")
        documented = f"redis://documented:{SECRET}@127.0.0.1:{r.port}"
        with consuming(Settings(redis_url=documented, namespace="acl")) as connection:
            check_server(connection.store.server)
            connection.bus.publish("events", [(b"u", orjson.dumps(event("u", "a")))])
            eventually(connection.store.counts.tally)
            App(connection).refresh()
            assert App(connection).ids() == ["a"]


@pytest.mark.parametrize(
    "url",
    [
        f"http://:{SECRET}@127.0.0.1:1",
        f"redis://127.0.0.1:1/{SECRET}@127.0.0.1:1",
        f"redis://:{SECRET}#@127.0.0.1:1",
        f"redis://127.0.0.1:1?pasword={SECRET}",
        f"redis+sentinel://:{SECRET}@127.0.0.1:1",
    ],
)
def test_a_bad_url_is_refused_and_not_quoted(url):
    assert "redis_url must be" in refusal(url)


def test_redis_6_is_refused():
    def answer_as_redis_6(listener):
        about = b"redis_version:6.2.14\r\nredis_mode:standalone\r\n"
        with listener.accept()[0] as client:
            while request := client.recv(4096):
                client.sendall(b"$%d\r\n%b\r\n" % (len(about), about) * request.count(b"*"))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer_as_redis_6, args=[listener], daemon=True).start()
        assert "version 6.2.14" in refusal(f"redis://127.0.0.1:{listener.getsockname()[1]}")
