"""What one client can add with a publishable key."""

import asyncio
import contextlib
import gzip
import time
from ipaddress import ip_network

import httpx
import pytest

from tests.harness import event
from tests.running import serving
from tests.servers import free_port
from upwell.doctor.traffic import check_requests
from upwell.engine.connection import Connection
from upwell.engine.recommender import recommend
from upwell.errors import QuotaError
from upwell.feedback.experiments import arm_of
from upwell.metrics.prometheus import exposition
from upwell.schema.messages import now_ms
from upwell.schema.queries import Query
from upwell.settings import PRIVATE_NETWORKS, Settings
from upwell.store.quotas import MAX_ITEMS, Allowance, Charge, Quotas
from upwell.store.recording import Recorder
from upwell.store.server import Server
from upwell.store.store import Store
from upwell_services.serving.access import Access
from upwell_services.serving.addresses import Proxies
from upwell_services.serving.bodies import MAX_PAGE_BODY_BYTES
from upwell_services.serving.http import Api, Reply, Route
from upwell_services.serving.page_limits import PageLimits, PageListLimits

CLIENT, OTHER, PROXY = "203.0.113.7", "198.51.100.2", "10.0.0.9"
EVENT_BYTES = 170  # as JSON, with a visitor's and a recommendation's ids


def act(visitor, item="tent", kind="view"):
    return {"anonymous_id": str(visitor), "item_id": str(item), "type": kind}


def trust(app, client, events):
    """Through a new object each time, as another serving process would."""
    recorder = Recorder(app.store.metrics)
    try:
        limits = PageLimits(app.connection, recorder)
        return limits.trust(client, events, EVENT_BYTES * len(events))
    finally:
        recorder.flush()


def quota_keys(app):
    return app.store.server.call("KEYS", f"{app.settings.namespace}:*:quota:*")


@pytest.mark.parametrize(
    ("peer", "forwarded", "client"),
    [
        (CLIENT, [], CLIENT),
        (CLIENT, [OTHER], CLIENT),
        (PROXY, [], PROXY),
        (PROXY, [CLIENT], CLIENT),
        (PROXY, [f"{OTHER}, 10.1.1.1, {CLIENT}, 192.168.0.1"], CLIENT),
        (PROXY, [OTHER, CLIENT], CLIENT),
        (PROXY, [CLIENT, "172.16.0.1"], CLIENT),
        (PROXY, [f"{OTHER}, unknown"], PROXY),
        (PROXY, [f"{OTHER}, \xff, {CLIENT}"], CLIENT),
        (PROXY, [f"{OTHER}," * 4000 + CLIENT], CLIENT),
        (PROXY, [f"{CLIENT}:51234"], CLIENT),
        (f"::ffff:{PROXY}", [f"::ffff:{CLIENT}"], CLIENT),
        ("::1", ["[2001:db8:0:1:a:b:c:d]:443"], "2001:db8:0:1::"),
        ("2001:DB8:0:1::5", [OTHER], "2001:db8:0:1::"),
        ("::1", [], "::1"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_the_client_is_the_nearest_hop_that_is_not_trusted(peer, forwarded, client):
    headers = [(b"x-forwarded-for", line.encode("latin-1")) for line in forwarded]
    assert Proxies(PRIVATE_NETWORKS).client_of(peer, headers) == client


def test_the_trusted_proxies_are_a_setting(monkeypatch):
    monkeypatch.setenv("UPWELL_TRUSTED_PROXIES", f"{OTHER}, 192.0.2.0/24")
    trusted = Settings().trusted_proxies
    assert trusted == [ip_network(OTHER), ip_network("192.0.2.0/24")]
    headers = [(b"x-forwarded-for", f"{CLIENT}, 192.0.2.1".encode())]
    assert [Proxies(trusted).client_of(peer, headers) for peer in (OTHER, PROXY)] == [CLIENT, PROXY]


@pytest.mark.parametrize("client", [CLIENT, PROXY])
@pytest.mark.parametrize("per_request", [900, 1])
def test_made_up_visitors_move_an_item_as_five_people_could(app, client, per_request):
    events = [act(number, kind=("view", "buy", "dislike")[number % 3]) for number in range(900)]
    found = []
    for start in range(0, 900, per_request):
        found += trust(app, client, events[start : start + per_request])
    assert found == ["low"] * 5 + ["none"] * 895


def test_a_full_item_still_counts_its_own_visitors_other_items_and_other_clients(app):
    trust(app, CLIENT, [act(number) for number in range(9)])
    events = [act(4, kind="buy"), act(8), act(8, "stove"), act(4)]
    assert trust(app, CLIENT, events) == ["low", "none", "low", "low"]
    assert trust(app, OTHER, [act(8)]) == ["low"]


@pytest.mark.parametrize("client", [CLIENT, PROXY])
def test_a_crowd_behind_one_address_is_neither_refused_nor_discounted_for_impressions(app, client):
    for shopper in range(500):
        pages = [act(shopper, item, "impression") for item in range(10 * 20)]
        assert set(trust(app, client, [*pages, act(shopper, shopper % 200)])) == {"low"}


@pytest.mark.parametrize(
    ("events", "body_bytes", "most_requests"),
    [
        ([act(0, kind="impression")] * 10, 0, 80),
        ([act(number) for number in range(10)], 0, 8),
        ([act(0)], 10_000, 4),
    ],
    ids=["events", "visitors", "bytes"],
)
def test_a_flood_of_any_kind_is_refused(make_app, events, body_bytes, most_requests):
    app = make_app(page_limits={"megabytes_per_hour": 0.01})
    limits = PageLimits(app.connection, Recorder(app.store.metrics))

    def flood():
        for _ in range(most_requests + 2):
            limits.trust(CLIENT, events, body_bytes)

    with pytest.raises(QuotaError) as refusal:
        flood()
    assert 0 < refusal.value.retry_after <= 4 * 3600
    assert limits.trust(OTHER, events, body_bytes)


def test_an_allowance_returns_with_time_and_a_refusal_costs_nothing(app):
    quotas, hourly = Quotas(app.store.server), Allowance("test", burst=3, per_second=1 / 3600)
    waits = quotas.spend([Charge(CLIENT, hourly, 1)] * 5)
    assert [round(wait / 3600) for wait in waits] == [0, 0, 0, 1, 1]
    app.store.server.call("EXPIRE", *quota_keys(app), 2 * 3600)  # as an hour later
    waits = quotas.spend([Charge(CLIENT, hourly, 1)] * 2 + [Charge(OTHER, hourly, 9)] * 2)
    assert [round(wait / 3600) for wait in waits] == [0, 1, 0, 9]


def test_a_proxy_that_names_no_client_may_send_a_whole_sites_traffic(make_app):
    def hours_to_recover(client):
        app = make_app()
        PageLimits(app.connection, Recorder(app.store.metrics)).trust(client, [act(0)], 5 * 10**9)
        (key,) = (key for key in quota_keys(app) if key.endswith(b"volume"))
        return round(app.store.server.call("TTL", key) / 3600)

    assert (hours_to_recover(CLIENT), hours_to_recover(PROXY)) == (500, 10)


def test_the_keys_expire_name_nobody_and_stop_growing(app):
    found = trust(app, CLIENT, [act("visitor", f"sku{n}") for n in range(MAX_ITEMS + 3)])
    assert found == ["low"] * MAX_ITEMS + ["none"] * 3
    server, keys = app.store.server, quota_keys(app)
    assert all(0 < server.call("TTL", key) <= 86_400 for key in keys)
    (acts,) = (key for key in keys if key.endswith(b"acts"))
    held = b" ".join([*keys, *server.call("HGETALL", acts)])
    assert not any(text in held for text in (CLIENT.encode(), b"visitor", b"sku19"))
    assert server.call("HLEN", acts) == MAX_ITEMS


def test_the_metrics_and_the_doctor_show_a_proxy_that_hides_addresses(make_app):
    def warnings():
        return [finding.code for finding in check_requests(app.store)]

    app = make_app(page_limits={"megabytes_per_hour": 0.05})
    trust(app, OTHER, [act(number, number % 20) for number in range(110)])
    assert warnings() == []
    trust(app, CLIENT, [act(number) for number in range(200)])
    assert warnings() == ["page-events-discounted"]
    with pytest.raises(QuotaError):
        trust(app, CLIENT, [act(number) for number in range(300)])
    assert warnings() == ["page-events-discounted", "page-events-refused"]
    text = exposition(app.store.metrics.totals(), {}).decode()
    for outcome, count in (("counted", 105), ("discounted", 205), ("refused", 300)):
        assert f'upwell_page_events_total{{outcome="{outcome}"}} {count}.0' in text


def test_a_handler_learns_a_pages_address_and_its_refusal_becomes_429(app):
    async def handler(backend, request):
        if request.client:
            raise QuotaError(request.client, retry_after=7)
        return Reply({}, 202)

    async def post(key, body=b"[]", **headers):
        headers |= {"authorization": f"Bearer {key}", "x-forwarded-for": CLIENT}
        async with httpx.AsyncClient(transport=httpx.ASGITransport(api)) as client:
            return await client.post("http://localhost/events", content=body, headers=headers)

    access = Access(Settings(write_keys=["w"], publishable_keys=["p"], cors_origins=["*"]))
    route = Route("POST", "/events", handler, "", "write", body=list, for_pages=True)
    api = Api([route], None, access, None, Recorder(app.store.metrics))
    refused = asyncio.run(post("p", origin="https://shop.test"))
    assert (refused.status_code, refused.json()) == (429, {"detail": CLIENT})
    assert refused.headers[refused.headers["access-control-expose-headers"]] == "7"
    large = gzip.compress(b" " * (MAX_PAGE_BODY_BYTES + 1))
    replies = [asyncio.run(post(key, large, **{"content-encoding": "gzip"})) for key in "wp"]
    assert [reply.status_code for reply in replies] == [202, 413]


def test_only_a_pages_first_lists_are_counted_and_all_are_served(app):
    options = {"read_keys": "r", "publishable_keys": "p", "deadline_seconds": 100}
    options["experiments"] = {"x": {"variants": {"a": {}, "b": {}}}}
    with serving(app.settings, page_limits={"lists_per_day": 3}, **options) as api:
        for key, client, path in [
            *[("r", CLIENT, "users/v/recommendations"), ("p", CLIENT, "trending")] * 5,
            *[("p", CLIENT, f"users/v{number}/recommendations") for number in range(8)],
            ("p", CLIENT, "trending?explore=0.5"),
            ("p", OTHER, "users/w/recommendations"),
        ]:
            headers = {"Authorization": f"Bearer {key}", "X-Forwarded-For": client}
            assert api.get(f"/v1/{path}", headers=headers).status_code == 200
    totals = app.store.metrics.totals()
    assert (totals["page_lists:counted"], totals["page_lists:discounted"]) == (4, 6)
    enrolled = [app.store.experiments.counts(arm_of("x", variant))[0] for variant in "ab"]
    assert sum(enrolled) == 1 + 3 + 1


def test_a_list_that_is_not_counted_uses_up_no_new_items_tries(app):
    app.send([event(f"u{n}", f"old{n}") for n in range(20)])
    time.sleep(0.002)
    app.send([{"item_id": "new", "published_at": now_ms()}], "items")
    for counted in (False, True):
        (answer,) = recommend(app.mirror, [Query(explore=0.5).decided(counted=counted)])
        assert "new" in [own["item_id"] for own in answer["items"]]
        assert app.mirror.scene.newcomers.unsaved.total() == counted


def test_a_pages_list_needs_no_redis(app):
    async def is_counted():
        absent = Store(Server(f"redis://127.0.0.1:{free_port()}", "test"))
        connection = Connection(app.settings, absent, app.connection.bus)
        with contextlib.closing(PageListLimits(connection, Recorder(absent.metrics))) as limits:
            return await limits.is_counted(CLIENT)

    assert asyncio.run(is_counted()) is False
