"""Other people's HTTP clients, and what they may send, against a real serving process."""

import gzip
import socket
import subprocess
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import orjson
import pytest
from starlette.exceptions import HTTPException

from tests.harness import event
from tests.running import serving
from tests.servers import program
from upwell.ranking.asking import MAX_PAGED_ITEMS, cursor_after
from upwell.settings import Settings
from upwell_services.serving.bodies import MAX_BODY_BYTES, _inflated

EVENTS = orjson.dumps([event("u", "a"), event("u", "b")])
GZIPPED = gzip.compress(EVENTS)


@pytest.fixture(scope="module")
def api(redis_url):
    settings = Settings(redis_url=redis_url, namespace=f"test-{uuid.uuid4().hex[:12]}")
    with serving(settings, mappings={"segment": {"preset": "segment"}}) as client:
        yield client


def output_of(*command):
    return subprocess.check_output(command, timeout=200).splitlines()


def test_javas_default_client_can_post(api):
    program("javac")  # a JDK, which can run a source file
    source = Path(__file__).parents[1] / "java" / "PostEvents.java"
    replies = output_of("java", source, str(api.base_url.join("/v1/events")))
    assert [orjson.loads(reply).get("accepted") for reply in replies] == [1, 1, 5000, 5000]


@pytest.mark.parametrize("framing", [[], ["-H", "Transfer-Encoding: chunked"]])
def test_curl_offering_http2_can_post_twice_on_one_connection(api, framing):
    url = str(api.base_url.join("/v1/events"))
    options = ["-qsS", "--noproxy", "*", "--http2", "-w", " %{num_connects}\n", "-d", EVENTS]
    assert output_of(program("curl"), *options, *framing, url, url) == [
        b'{"accepted":2,"applied":false} 1',
        b'{"accepted":2,"applied":false} 0',
    ]


@pytest.mark.parametrize(
    ("encoding", "body", "status", "words"),
    [
        ("gzip", GZIPPED, 202, '"accepted":2'),
        ("X-GZIP", gzip.compress(EVENTS[:9]) + gzip.compress(EVENTS[9:]), 202, '"accepted":2'),
        ("identity", EVENTS, 202, '"accepted":2'),
        ("gzip", gzip.compress(EVENTS.ljust(MAX_BODY_BYTES)), 202, '"accepted":2'),
        ("gzip", gzip.compress(EVENTS.ljust(MAX_BODY_BYTES + 1)), 413, "16,777,216"),
        ("gzip", gzip.compress(b" " * (MAX_BODY_BYTES // 2)) * 3, 413, "16,777,216"),
        ("gzip", EVENTS, 400, "not the gzip"),
        ("gzip", GZIPPED[:-3], 400, "cut short"),
        ("gzip", gzip.compress(b"") * 1000, 400, "members"),
        ("br", EVENTS, 415, "'br' is not supported"),
        ("gzip, gzip", gzip.compress(GZIPPED), 415, "as gzip"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_body_is_inflated_within_the_limit(api, encoding, body, status, words):
    reply = api.post("/v1/events", content=body, headers={"Content-Encoding": encoding})
    assert (reply.status_code, words in reply.text) == (status, True)


def test_a_bomb_is_not_inflated_to_find_its_size():
    bomb = gzip.compress(bytes(50_000_000))
    tracemalloc.start()
    try:
        with pytest.raises(HTTPException):
            _inflated(bomb, 100_000)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def test_a_webhook_takes_gzip(api):
    track = {"type": "track", "event": "Product Viewed", "userId": "u"}
    body = gzip.compress(orjson.dumps(track | {"properties": {"product_id": "a"}}))
    reply = api.post("/v1/webhooks/segment", content=body, headers={"Content-Encoding": "gzip"})
    assert (reply.status_code, reply.json()["accepted"]) == (202, 1)


def test_a_chunked_body_has_the_same_limit(api):
    assert api.post("/v1/events", content=iter([b" " * 2**20] * 17)).status_code == 413


def test_the_longest_cursor_fits_in_a_url_beside_a_long_filter(api):
    cursor = cursor_after(np.arange(MAX_PAGED_ITEMS - 1, dtype="<i4"), [])
    ids = orjson.dumps({"item_id": [f"sku-{number}" for number in range(2000)]}).decode()
    assert api.get("/v1/trending", params={"cursor": cursor, "filter": ids}).status_code == 200


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /healthz HTTP/1.1\r\nx: " + b"a" * 500_000, b"431"),
        (b"POST /v1/events HTTP/1.1\r\nContent-Length: 300000000\r\n\r\n", b"413"),
    ],
    ids=["headers", "body"],
)
def test_too_much_is_refused_before_it_has_all_come(api, sent, status):
    with socket.create_connection(("127.0.0.1", api.base_url.port)) as connection:
        connection.sendall(sent)
        assert connection.makefile("rb").readline().split()[1] == status


def test_keep_alive_is_a_setting(settings):
    with (
        serving(settings, keep_alive_seconds=1) as api,
        socket.create_connection(("127.0.0.1", api.base_url.port)) as connection,
    ):
        connection.sendall(b"GET /healthz HTTP/1.1\r\n\r\n")
        assert connection.makefile("rb").read().startswith(b"HTTP/1.1 200")  # read to its end
