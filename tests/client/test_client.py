"""The Python client and its manual page, against a real serving process and a real Kafka."""

import asyncio
import inspect
import json
import os
import re
import subprocess
import sys
import uuid
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
from kafka import KafkaConsumer, TopicPartition

from tests.harness import consuming, eventually
from tests.running import environment, serving
from tests.servers import program
from upwell.client import (
    AsyncClient,
    Client,
    DeliveryError,
    RefusedError,
    UnavailableError,
    UpwellError,
    shapes,
)
from upwell.engine.export import stored
from upwell.schema import messages, queries
from upwell.settings import Settings

KEYS = {"read_key": "reading-key-of-the-tests", "write_key": "writing-key-of-the-tests"}
PAGE = Path(__file__).parents[2] / "docs" / "clients.md"


@pytest.fixture(scope="module")
def live(redis_url, kafka_bootstrap):
    settings = Settings(
        redis_url=redis_url,
        namespace=f"test-{uuid.uuid4().hex[:12]}",
        kafka_bootstrap_servers=[kafka_bootstrap],
        kafka_partitions=1,  # so that waiting for one event waits for all before it
    )
    keys = {f"{name}s": key for name, key in KEYS.items()}
    with consuming(settings) as connection, serving(settings, **keys) as api:
        url = str(api.base_url)
        with Client(url, **KEYS) as client:

            def events_of(user):
                client.send_events(view("barrier"), wait=True)
                return [e for e in stored(connection.store, "events") if e.get("user_id") == user]

            events_of("nobody")
            yield SimpleNamespace(
                settings=settings, url=url, kafka=kafka_bootstrap, client=client, events=events_of
            )


def view(user, item="tent", **more):
    return {"user_id": user, "item_id": item, "type": "view"} | more


def ids(page):
    return [item["item_id"] for item in page["items"]]


def accept(request):
    return httpx.Response(
        202, json={"accepted": len(json.loads(request.content)), "applied": False}
    )


def mocked(handler, kind=Client, **config):
    return kind("http://127.0.0.1", transport=httpx.MockTransport(handler), **config)


class LosesFirstReply(httpx.AsyncHTTPTransport):
    def __init__(self, meanwhile=lambda: None):
        super().__init__()
        self.meanwhile, self.requests = meanwhile, 0

    async def handle_async_request(self, request):
        response = await super().handle_async_request(request)
        self.requests += 1
        if self.requests == 1:
            await response.aread()
            assert response.is_success
            self.meanwhile()
            raise httpx.ReadTimeout("lost")
        return response


def test_a_retry_after_a_lost_reply_counts_once_and_a_repeated_act_twice(live):
    transport = LosesFirstReply()
    with Client(live.url, **KEYS, transport=transport, backoff=0) as client:
        client.track([view("lossy"), view("lossy")])
    assert transport.requests == 2
    assert len(live.events("lossy")) == 2


def test_a_backfill_can_be_run_twice(live):
    for _ in range(2):
        live.client.send_events(view("past", timestamp=datetime(2024, 5, 1, tzinfo=UTC)))
    assert [e["timestamp"] for e in live.events("past")] == ["2024-05-01T00:00:00.000Z"]


@pytest.mark.parametrize("change", [{"title": "old"}, {"deleted": True}])
def test_a_late_retry_does_not_undo_a_newer_change(live, change):
    name = uuid.uuid4().hex
    transport = LosesFirstReply(lambda: live.client.send_items({"item_id": name, "title": "new"}))
    with Client(live.url, **KEYS, transport=transport, backoff=0) as client:
        client.send_items({"item_id": name} | change, wait=True)
    assert live.client.get_item(name)["title"] == "new"


def test_invalid_events_fail_alone(live):
    events = [view("mixed", f"i{n}") for n in range(8)]
    events[0]["type"] = events[5]["type"] = "veiw"
    events[2]["value"], events[3]["timestamp"], events[6]["user_id"] = object(), "noon", None
    failures = []
    with Client(live.url, **KEYS, on_error=failures.append) as client:
        client.track(events)
    failed = {m["item_id"]: e.field for failure in failures for m, e in failure.undelivered}
    assert failed == {"i0": "type", "i2": "", "i3": "timestamp", "i5": "type", "i6": "user_id"}
    assert [e["item_id"] for e in live.events("mixed")] == ["i1", "i4", "i7"]


@pytest.mark.parametrize("name", [".", "..", "a/../b", "{x}:y %2F+?#", "日本語", 7])
def test_any_id_reaches_its_route(live, name):
    client = live.client
    assert client.get_user(name) is None
    client.send_items({"item_id": name, "title": "odd"}, wait=True)
    client.send_users({"user_id": name, "interests": ["odd"]}, wait=True)
    assert client.get_item(name)["item_id"] == client.get_user(name)["user_id"] == str(name)
    assert str(name) in ids(client.recommend(name, n=100))
    assert str(name) not in ids(client.similar(name, n=100))
    client.delete_item(name, wait=True)
    client.delete_user(name, wait=True)
    assert (client.get_item(name), client.get_user(name)) == (None, None)


def test_options_and_pages(live):
    client, shelf = live.client, {"category": "paged"}
    items = [
        {"item_id": f"p{n}", "categories": ["paged"], "attributes": {"size": n}} for n in range(5)
    ]
    client.send_items(items, wait=True)
    pages = [ids(page) for page in client.pages(client.recommend, "pager", n=2, **shelf)]
    assert [len(page) for page in pages if page] == [2, 2, 1]
    assert {name for page in pages for name in page} == {item["item_id"] for item in items}

    async def asynchronously():
        async with AsyncClient(live.url, **KEYS) as other:
            return [ids(page) async for page in other.pages(other.query, n=2, **shelf)]

    assert sum(map(len, asyncio.run(asynchronously()))) == 5
    options = {
        "filter": {"size": {"gte": 1}},
        "exclude": ["p1"],
        "boost": [{"filter": {"size": {"gte": 4}}, "factor": 2}],
        "bury": {"size": {"lte": 2}},
        "pin": [{"item_id": "p3", "position": 1}],
        "promote": [{"filter": {"size": {"gte": 4}}, "share": 0.3}],
        "max_per": {"size": 1},
        "leave_out": "nothing",
        "explain": True,
        "scenario": None,
    }
    assert ids(client.recommend("pager", **options, **shelf)) == ["p3", "p4", "p2"]
    assert ids(client.query(user_id="pager", **options, **shelf)) == ["p3", "p4", "p2"]
    assert ids(client.query(candidates=["p1"], context={"device": "phone"})) == ["p1"]
    with pytest.raises(RefusedError) as refusal:
        client.trending(n=0)
    assert (refusal.value.status, refusal.value.field) == (422, "n")


def test_the_other_routes(live):
    client = live.client
    client.track({"anonymous_id": "anon/1", "item_id": "lamp", "type": "buy"})
    client.flush()
    live.events("nobody")
    assert client.merge("joined", "anon/1", wait=True)["applied"]
    assert "lamp" in json.dumps(client.export_user("joined"))
    assert client.why_not("lamp", user_id="joined")["reason"] == "acted_on"
    assert "lamp" in ids(client.trending(window="24h", type="buy"))
    assert "trending" in [strategy["name"] for strategy in client.strategies()["strategies"]]
    assert "scenarios" in client.scenarios()
    assert "experiments" in client.experiments()
    assert (client.healthy(), client.ready()) == (True, True)


def test_a_visitor_is_reached_beside_the_account_of_its_id(live):
    client, bought = live.client, {"anonymous_id": "twin", "item_id": "lamp", "type": "buy"}
    client.send_events([view("twin"), bought | {"timestamp": 1_700_000_000}], wait=True)
    assert [event["item_id"] for event in client.export_visitor("twin")["events"]] == ["lamp"]
    client.delete_visitor("twin", wait=True)
    assert client.export_visitor("twin")["events"] == []
    assert len(client.export_user("twin")["events"]) == 1


def test_what_was_not_stored_adds_up_over_batches():
    reply = {"accepted": 2, "applied": True, "not_stored": {"too_old": 1}, "trimmed": 3}
    with mocked(lambda _: httpx.Response(200, json=reply), batch_size=2) as client:
        total = client.send_events([view(f"u{n}") for n in range(4)], wait=True)
    assert total == {"accepted": 4, "applied": True, "not_stored": {"too_old": 2}, "trimmed": 6}


def test_straight_to_kafka_keyed_by_id(live):
    namespace = live.settings.namespace
    with Client(kafka=live.kafka, namespace=namespace) as client:
        client.track(view("direct"))
        client.send_items({"item_id": 4711, "title": "direct"})
        with pytest.raises(UpwellError, match="URL"):
            client.trending()
    assert len(live.events("direct")) == 1
    assert eventually(lambda: live.client.get_item(4711))["title"] == "direct"
    consumer = KafkaConsumer(bootstrap_servers=live.kafka, auto_offset_reset="earliest")
    consumer.assign([TopicPartition(f"{namespace}.items", 0)])
    assert next(record.key for record in consumer if b"direct" in record.value) == b"4711"
    consumer.close()


def test_a_wrong_namespace_is_reported(live):
    client = Client(kafka=live.kafka, namespace="misspelt", timeout=1, write_retries=0)
    client.track(view("astray"))
    with pytest.raises(DeliveryError, match=r"misspelt\.events"):
        client.close()


def test_batches_leave_when_full_when_old_and_at_close():
    sizes = []

    def server(request):
        sizes.append(len(json.loads(request.content)))
        return accept(request)

    with mocked(server, batch_size=3, linger=3600) as client:
        client.track(view("u") for _ in range(7))
        eventually(lambda: sizes == [3, 3])
    assert sizes == [3, 3, 1]
    with mocked(server, linger=0.01) as client:
        client.track([view("u"), view("u")])
        eventually(lambda: sizes[3:] == [2])
        client.send_items({"item_id": n, "description": "x" * 250_000} for n in range(4))
    assert sizes[4:] == [3, 1]
    with pytest.raises(UpwellError, match="closed"):
        client.track(view("u"))


def test_a_full_buffer_pushes_back_and_drops_nothing():
    async def scenario():
        asked, released, received = asyncio.Event(), asyncio.Event(), []

        async def server(request):
            asked.set()
            await released.wait()
            received.extend(event["item_id"] for event in json.loads(request.content))
            return accept(request)

        async with mocked(server, AsyncClient, buffer_size=2) as client:
            tracking = asyncio.create_task(client.track(view("u", n) for n in range(5)))
            await asked.wait()
            blocked = not tracking.done()
            released.set()
            await tracking
        return blocked, received

    assert asyncio.run(scenario()) == (True, [0, 1, 2, 3, 4])


@pytest.mark.parametrize(("status", "attempts"), [(503, 3), (429, 3), (401, 1), (413, 1), (500, 1)])
def test_what_is_retried_and_what_comes_back(status, attempts):
    bodies = []

    def server(request):
        bodies.append(request.content)
        return accept(request) if len(bodies) == 1 else httpx.Response(status)

    with (
        mocked(server, batch_size=2, write_retries=2, backoff=0) as client,
        pytest.raises(DeliveryError, match=str(status)) as failure,
    ):
        client.send_events(view("u", n) for n in range(5))
    assert bodies[1:] == [bodies[1]] * attempts
    undelivered = [message for message, _ in failure.value.undelivered]
    assert [message["item_id"] for message in undelivered] == [2, 3, 4]
    assert undelivered[:2] == json.loads(bodies[1])


def test_pauses_grow_and_honour_retry_after(monkeypatch):
    pauses = []

    async def sleep(seconds):
        pauses.append(seconds)

    monkeypatch.setattr("asyncio.sleep", sleep)
    monkeypatch.setattr("random.uniform", max)
    waits = iter(["", "", "7", "", "3600", ""])

    def server(_request):
        return httpx.Response(503, headers={"retry-after": next(waits)})

    with mocked(server, read_retries=9, backoff=1) as client:
        with pytest.raises(UnavailableError):
            client.trending()
        assert not client.ready()
    assert pauses == [1, 2, 7 + 4, 5]


@pytest.mark.parametrize("body", [b"<html>", b'["a proxy"]', b""])
@pytest.mark.parametrize(("status", "problem"), [(200, "is not Upwell's"), (403, "403: Forbidden")])
def test_another_servers_answer_is_an_error(status, problem, body):
    answer = httpx.Response(status, content=body, headers={"content-type": "application/json"})
    with mocked(lambda _: answer) as client, pytest.raises(UpwellError, match=problem):
        client.trending()


def test_background_failures_reach_the_caller_even_if_on_error_fails():
    def unreachable(_request):
        raise httpx.ConnectError("refused")

    client = mocked(unreachable, backoff=0, on_error=lambda _: client.flush())
    client.track(view("u"))
    with pytest.raises(DeliveryError) as failure:
        client.close()
    ((message, error),) = failure.value.undelivered
    assert (message["user_id"], type(error)) == ("u", UnavailableError)


def test_the_clients_and_the_server_agree_on_names():
    def public(kind):
        return {name for name, _ in inspect.getmembers(kind, callable) if name[0] != "_"}

    assert public(Client) == public(AsyncClient)
    for name in ("Event", "Item", "User"):
        own, servers = (getattr(module, name).__annotations__ for module in (shapes, messages))
        assert own.keys() == servers.keys()
    for name in ("Options", "TrendingOptions", "Query"):
        own, servers = getattr(shapes, name).__annotations__, getattr(queries, name).model_fields
        assert own.keys() == servers.keys()


def test_it_survives_a_fork_and_loads_no_numeric_library(live):
    program = f"""
import os, sys
from upwell.client import Client

with Client({live.url!r}, **{KEYS!r}) as client:
    client.trending()
    if not (child := os.fork()):
        client.track({view("forked")!r})
        client.close()
        os._exit(0)
    os.waitpid(child, 0)
assert "kafka" not in sys.modules
with Client(kafka={live.kafka!r}, namespace={live.settings.namespace!r}) as client:
    client.track({view("forked")!r})
assert not {{"numpy", "numba", "scipy"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert len(live.events("forked")) == 2


def test_the_manuals_examples(live, monkeypatch, tmp_path, capfd):
    page = PAGE.read_text()
    for written, actual in {
        "http://localhost:8080": live.url,
        "localhost:9092": live.kafka,
        "upwell.events": f"{live.settings.namespace}.events",
        **{name.upper(): key for name, key in KEYS.items()},
    }.items():
        page = page.replace(written, actual)
    monkeypatch.setenv("UPWELL_NAMESPACE", live.settings.namespace)
    program("curl")
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    shell, printed = environment(live.settings) | {"PATH": path}, []
    for language, code in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if language == "python":
            exec(code, {})
        else:
            subprocess.run(["sh", "-ec", code], env=shell, cwd=tmp_path, check=True)
        printed.append(capfd.readouterr().out)
    assert sum("Gas stove" in text for text in printed) == 2
    assert any("tent 422" in text for text in printed)
    for user in ("ann", "cy", "dee", "fay", "gus"):
        assert len(live.events(user)) == 1, user
    assert re.search(r"^gus,1,", (tmp_path / "lists.csv").read_text(), re.MULTILINE)
