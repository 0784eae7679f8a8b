"""Serving while Redis or the bus is slow, gone or overloaded."""

import asyncio
import os
import signal
import socket
import threading

import httpx
import orjson
import pytest

from tests.harness import consuming, event, eventually, visit
from tests.running import service, serving
from tests.servers import RedisServer, free_port
from upwell.errors import OverloadedError
from upwell.settings import Settings
from upwell_services.serving.batcher import MAX_WAITING, Batcher


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server, Settings(redis_url=server.url)


@pytest.mark.parametrize("outage", ["slow", "gone"])
def test_lists_degrade_within_the_rules_and_recover(own_redis, outage):
    server, settings = own_redis
    with consuming(settings), serving(settings) as api:
        api.post("/v1/items", json={"item_id": "sold", "available": False})
        api.post("/v1/events?wait=true", json=[*visit("u", ["a", "sold", "b"]), event("me", "a")])

        def listed():
            answer = api.get("/v1/users/me/recommendations?fields=title").json()
            return answer.get("degraded", False), [item["item_id"] for item in answer["items"]]

        eventually(lambda: listed() == (False, ["b"]))
        try:
            os.kill(server.pid, signal.SIGSTOP) if outage == "slow" else server.kill()
            assert listed() == listed() == (True, ["b"])
            assert api.get("/readyz").status_code == api.get("/healthz").status_code == 200
            if outage == "gone":
                assert api.post("/v1/events", json=event("me", "b")).status_code == 503
        finally:
            os.kill(server.pid, signal.SIGCONT) if outage == "slow" else server.start()
        eventually(
            lambda: api.post("/v1/events?wait=true", json=visit("v", "ac")).status_code == 200
        )
        eventually(lambda: listed() == (False, ["c", "b"]))


def test_services_are_alive_but_not_ready_until_redis_comes(own_redis):
    server, settings = own_redis
    server.stop()
    ports = [free_port() for _ in range(3)]

    def statuses():
        try:
            return {
                tuple(
                    httpx.get(f"http://127.0.0.1:{port}/{p}").status_code
                    for p in ("healthz", "readyz")
                )
                for port in ports
            }
        except httpx.TransportError:
            return None

    with (
        service(settings, "serve", port=ports[0]),
        service(settings, "consumer", probe_port=ports[1]),
        service(settings, "worker", probe_port=ports[2]),
    ):
        eventually(lambda: statuses() == {(200, 503)})
        server.start()
        eventually(lambda: statuses() == {(200, 200)})


def test_sigterm_lets_a_request_in_hand_finish(settings):
    with (
        serving(settings) as api,
        socket.create_connection(("127.0.0.1", api.base_url.port)) as client,
    ):
        body = orjson.dumps(event("u", "a"))
        client.sendall(b"POST /v1/events HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n")
        client.sendall(b"Content-Length: %d\r\n\r\n" % len(body))
        assert client.recv(1000).startswith(b"HTTP/1.1 100")
        api.process.terminate()
        eventually(lambda: socket.socket().connect_ex(("127.0.0.1", api.base_url.port)))
        client.sendall(body)
        assert client.recv(1000).startswith(b"HTTP/1.1 202")
        assert api.process.wait() == 0


def test_past_the_queue_limit_a_job_is_refused_at_once():
    async def overload():
        release = threading.Event()
        batcher, taken = Batcher(lambda jobs: release.wait() and jobs), []
        with pytest.raises(OverloadedError):
            taken.extend(batcher.submit(number) for number in range(2 * MAX_WAITING))
        release.set()
        assert await asyncio.gather(*taken) == list(range(len(taken)))
        batcher.close()

    asyncio.run(overload())
