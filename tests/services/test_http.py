"""The API of a real serving process."""

import uuid
from urllib.parse import quote

import psutil
import pytest

from tests.harness import consuming, event, eventually, visit
from tests.running import service, serving, upwell
from upwell.settings import Settings


@pytest.fixture(scope="module")
def shared(redis_url):
    settings = Settings(redis_url=redis_url, namespace=f"test-{uuid.uuid4().hex[:12]}")
    with consuming(settings), serving(settings) as client:
        client.settings = settings
        yield client


def ids(response):
    assert response.status_code == 200, response.text
    return [item["item_id"] for item in response.json()["items"]]


def test_one_users_events_change_anothers_list_on_either_bus(any_bus_settings):
    with consuming(any_bus_settings), serving(any_bus_settings) as api:
        crowd = [event(f"crowd{n}", "hit") for n in range(5)]
        assert api.post("/v1/events", json=crowd).status_code == 202
        assert api.post("/v1/events?wait=true", json=event("me", "tent")).status_code == 200
        eventually(lambda: ids(api.get("/v1/users/me/recommendations")) == ["hit"])
        api.post("/v1/events?wait=true", json=visit("other", ["tent", "stove"]))
        assert ids(api.get("/v1/users/me/recommendations")) == ["stove", "hit"]
        assert ids(api.get("/v1/items/tent/similar?n=1")) == ["stove"]
        assert ids(api.post("/v1/recommendations", json={"items": ["stove"], "n": 1})) == ["tent"]
        assert ids(api.get("/v1/trending?exclude=tent&exclude=stove")) == ["hit"]
        assert api.delete("/v1/items/stove?wait=true").status_code == 200
        assert ids(api.get("/v1/users/me/recommendations")) == ["hit"]
    assert api.process.returncode == 0


@pytest.mark.parametrize("name", ["a/b/similar", "{x}:y %2F+", "日本語", "007"])
def test_any_id_can_be_written_read_and_deleted(shared, name):
    for kind, field in (("items", "item_id"), ("users", "user_id")):
        path = f"/v1/{kind}/{quote(name, safe='')}"
        assert shared.get(path).status_code == 404
        shared.post(f"/v1/{kind}?wait=true", json={field: name, "attributes": {"a": [1, "b"]}})
        found = shared.get(path).json()
        assert (found[field], found["attributes"]) == (name, {"a": [1, "b"]})
        shared.delete(path, params={"wait": True})
        assert shared.get(path).status_code == 404


def test_an_invalid_element_is_named_and_nothing_is_taken(shared):
    refused = shared.post("/v1/events", json=[event("whole", "a"), event("whole", "b", "stare")])
    assert (refused.status_code, refused.json()["index"], refused.json()["field"]) == (
        422,
        1,
        "type",
    )
    shared.post("/v1/events?wait=true", json=event("later", "a"))
    assert shared.get("/v1/users/later").status_code == 200
    assert shared.get("/v1/users/whole").status_code == 404


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "cause"),
    [
        ("POST", "/v1/events", b"{", 422, "JSON"),
        ("POST", "/v1/events", b"[" * 100_000, 422, "JSON"),
        ("POST", "/v1/events", b"[" + b"{}," * 10_000 + b"{}]", 422, "10,000"),
        ("POST", "/v1/items", b" " * (17 << 20), 413, "16,777,216"),
        ("POST", "/v1/items", b'{"item_id": "a", "attributes": {"x": NaN}}', 422, "attributes.x"),
        ("POST", "/v1/events?wait=soon", b"[]", 422, "wait"),
        ("GET", "/v1/trending?n=0", None, 422, "n: "),
        ("GET", "/v1/trending?user_id=u", None, 422, "not an option"),
        ("GET", "/v1/trending?strategy=magic", None, 422, "one of"),
        ("GET", "/v1/items/%ff/similar", None, 422, "UTF-8"),
        ("GET", "/v1/events", None, 405, "POST"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_is_told_its_cause(shared, method, path, body, status, cause):
    response = shared.request(method, path, content=body)
    assert response.status_code == status
    assert cause in response.json()["detail"]


def test_a_merge_of_two_accounts_is_refused_however_its_field_is_spelt(shared):
    shared.post("/v1/events?wait=true", json=event("account", "a"))
    body = rb'[{"user_id": "x"}, {"user_id": "x", "merge\u005ffrom": "account"}]'
    refused = shared.post("/v1/users", content=body)
    assert (refused.status_code, refused.json()["index"]) == (422, 1)


def test_worker_once_returns_when_its_models_are_served(shared):
    shared.post("/v1/events?wait=true", json=visit("w1", "abc") + visit("w2", "bcd"))
    assert shared.get("/v1/trending?strategy=als").status_code == 409
    assert upwell(shared.settings, "worker", "--once").returncode == 0
    assert {"name": "als", "ready": True} in shared.get("/v1/strategies").json()["strategies"]
    assert "strategy: " in upwell(shared.settings, "recommend", "w1").stdout


def test_two_workers_refresh_once_between_them(app):
    app.send(visit("u", "abc"))
    with service(app.settings, "worker") as one, service(app.settings, "worker") as two:
        first = eventually(app.store.last_refresh)
        eventually(lambda: len(app.store.heartbeats.alive("worker")) == 2)
        assert app.store.last_refresh() == first
        app.send(visit("v", "abcdefgh"))
        eventually(lambda: app.store.last_refresh()["events"] == 11)
    assert (one.returncode, two.returncode) == (0, 0)


def test_wait_gives_202_when_no_consumer_answers(settings):
    with serving(settings, wait_seconds=0.1) as api:
        response = api.post("/v1/events?wait=true", json=event("u", "a"))
    assert (response.status_code, response.json()) == (202, {"accepted": 1, "applied": False})


def test_the_docs_describe_every_route(shared):
    paths = shared.get("/openapi.json").json()["paths"]
    assert set(paths["/v1/items/{id}"]) == {"get", "delete"}
    assert "category" in [p["name"] for p in paths["/v1/trending"]["get"]["parameters"]]
    assert "https://" not in shared.get("/docs").text


def test_without_keys_a_web_page_is_kept_out(shared):
    for headers in ({"Origin": "https://elsewhere.test"}, {"Host": "rebound.test"}):
        assert shared.get("/v1/trending", headers=headers).status_code == 403


def test_another_address_is_refused_without_keys(settings):
    refused = upwell(settings, "serve", "--host", "0.0.0.0")
    assert refused.returncode == 1
    assert "UPWELL_READ_KEYS" in refused.stderr


def test_read_and_write_keys_are_apart(settings):
    with serving(settings, read_keys="r1,r2", write_keys="w") as api:

        def statuses(key):
            headers = {"Authorization": f"Bearer {key}"}
            read = api.get("/v1/trending", headers=headers)
            return read.status_code, api.post("/v1/items", json=[], headers=headers).status_code

        assert [statuses(key) for key in ("r2", "w", "x")] == [(200, 403), (403, 202), (401, 401)]
        assert api.get("/v1/trending").status_code == 401
        assert api.get("/healthz").status_code == 200


def test_several_processes_share_the_port_and_one_copy_of_the_models(app, tmp_path):
    app.send(visit("u", "abc") + visit("v", "bcd"))
    with serving(app.settings, processes=2, shared_dir=tmp_path) as api:
        eventually(lambda: len(app.store.heartbeats.alive("serving")) == 2)
        for _ in range(2):
            assert upwell(app.settings, "worker", "--once").returncode == 0
        assert (
            api.get("/v1/users/u/recommendations?strategy=als").json()["items"][0]["item_id"] == "d"
        )
        (version,) = tmp_path.glob("*/als/*")
        for child in psutil.Process(api.process.pid).children():
            assert any(str(version) in mapped.path for mapped in child.memory_maps())
    assert (api.process.returncode, list(tmp_path.iterdir())) == (0, [])
