"""Metrics, heartbeats, dead letters and webhooks."""

import asyncio
import threading
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace

import orjson
from prometheus_client.parser import text_string_to_metric_families

from tests.harness import consuming, event, eventually, visit
from tests.running import serving
from upwell.bus.dead_letters import opened, revived
from upwell.engine.connection import connect
from upwell.errors import UpwellError
from upwell.metrics.gauges import measured
from upwell.store.recording import Recorder
from upwell_services.serving.webhooks import Webhooks


def scraped(api):
    families = text_string_to_metric_families(api.get("/metrics").text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


def test_counters_add_up_over_processes(settings):
    expected = {
        ("upwell_events_total", "view"): 2,
        ("upwell_events_total", "buy"): 1,
        ("upwell_duplicates_total",): 2,
        ("upwell_clicks_total",): 1,
        ("upwell_rejects_total", "type"): 1,
        ("upwell_rejects_total", "message"): 1,
        ("upwell_requests_total", "users/recommendations", "200"): 2,
        ("upwell_requests_total", "trending", "422"): 1,
        ("upwell_lists_total", "trending"): 2,
        ("upwell_fallbacks_total",): 1,
        ("upwell_latency_seconds_count",): 3,
        ("upwell_freshness_seconds_count",): 3,
        ("upwell_processes", "serving"): 2,
        ("upwell_coverage",): 1,
    }
    with consuming(settings) as connection, serving(settings) as one, serving(settings) as two:
        connection.bus.publish(
            "events", [(b"", b"{"), (b"", b'{"user_id": 1, "item_id": 1, "type": "x"}')]
        )
        events = [
            *visit("u", "ab"),
            *visit("u", "ab"),
            event("v", "a", "buy", recommendation_id="r"),
        ]
        one.post("/v1/events?wait=true", json=events)
        one.get("/v1/users/v/recommendations")
        for path in ("users/new/recommendations", "trending", "trending?n=0"):
            two.get(f"/v1/{path}")
        eventually(lambda: expected.items() <= scraped(one).items(), 30)
        assert (
            sum(minute.get("events:view", 0) for minute in two.get("/v1/metrics").json()["minutes"])
            == 2
        )


def test_a_silent_process_is_dropped_whether_or_not_another_beats(app):
    server, heartbeats = app.store.server, app.store.heartbeats
    key = server.key("meta", "heartbeats:worker")
    server.call("HSET", key, "dead", '1 {"name": "dead"}')
    with heartbeats.beating("worker"):
        eventually(lambda: [p["name"] != "dead" for p in heartbeats.alive("worker")] == [True])
        assert server.call("TTL", key) != -1
    assert not heartbeats.alive("worker")


def test_the_last_dead_letters_come_first_and_a_strangers_is_passed_over(any_bus_settings):
    strangers = [b"\xff", b"[]", b'{"reason": "", "kind": "events", "message_base64": "a"}']
    with connect(any_bus_settings) as connection:
        bus = connection.bus
        assert eventually(lambda: measured(connection)["bus_up"], 30)
        assert bus.last_letters(5) == (0, [])
        bus.bury([b'{"reason": "%d"}' % number for number in range(600)] + strangers)
        held, latest = bus.last_letters(5)
        replayed, still_bad = revived(map(opened, bus.dead_letters()), any_bus_settings)
    reasons = [opened(letter)["reason"] for _, letter in latest]
    assert (held, reasons) == (603, ["", *["not one of Upwell's letters"] * 2, "599", "598"])
    assert (any(replayed.values()), still_bad) == (False, 603)


def test_lag_is_true_with_no_consumer(any_bus_settings):
    with connect(any_bus_settings) as connection:
        connection.bus.publish("events", [(b"u", b"{}")] * 7)
        gauges = eventually(lambda: (found := measured(connection))["bus_up"] and found, 30)
    assert (gauges["lag:events"], gauges["lag:items"], gauges["processes:consumer"]) == (7, 0, 0)


def test_webhooks_that_wait_together_share_a_publish_and_fail_apart(make_app):
    app = make_app(mappings={"web": {"preset": "ga4"}, "app": {"preset": "ga4"}})
    published, entered, release = [], threading.Event(), threading.Event()

    def publish(kind, messages):
        entered.set()
        release.wait()
        if (owners := [key.decode() for key, _ in messages]) == ["denied"]:
            raise UpwellError("Kafka refused")
        published.append(owners)

    def job(mapping, visitor):
        viewed = {"name": "view_item", "params": {"items": [{"item_id": "tent"}]}}
        return mapping, orjson.dumps({"client_id": visitor, "events": [viewed]})

    async def send():
        connection = replace(app.connection, bus=SimpleNamespace(publish=publish))
        with closing(Webhooks(connection, Recorder(app.store.metrics))) as webhooks:
            taken = [webhooks.take(job("web", "a"))]
            entered.wait()
            taken += map(webhooks.take, [job("web", "b"), job("app", "denied"), job("web", "c")])
            release.set()
            return await asyncio.gather(*taken, return_exceptions=True)

    outcomes = asyncio.run(send())
    assert str(outcomes.pop(2)) == "Kafka refused"
    assert [[key for _, key, _ in each.messages] for each in outcomes] == [[b"a"], [b"b"], [b"c"]]
    assert published == [["a"], ["b", "c"]]
