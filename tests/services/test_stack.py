"""`upwell up` and `upwell demo`, run as a person runs them."""

import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack

import httpx
import orjson
import pytest
import redis

from tests.servers import RedisServer, free_port, program
from upwell.engine.embedded import find_private_redis
from upwell.schema.messages import MessageParser, now_ms
from upwell.settings import Settings
from upwell_services.cli.shop import Shop

UPWELL = [sys.executable, "-m", "upwell_services.cli"]
PATIENCE_SECONDS = 300  # a first start compiles the kernels


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def live_processes():
    """The parent, process group and command line of each process id."""
    table = subprocess.check_output(
        [program("ps"), "-Aww", "-o", "pid=,ppid=,pgid=,stat=,args="], text=True
    )
    rows = (line.split(maxsplit=4) for line in table.splitlines())
    return {
        int(pid): (int(parent), int(group), command)
        for pid, parent, group, state, command in rows
        if not state.startswith("Z")
    }


def any_left(groups):
    return any(group in groups for _, group, _ in live_processes().values())


class Run:
    """A command in a process group of its own, like a terminal's foreground job."""

    def __init__(self, folder, *arguments, port=None):
        self.port = port or free_port()
        self.http = httpx.Client(
            base_url=f"http://127.0.0.1:{self.port}", trust_env=False, timeout=60
        )
        self._log = folder / f"{time.monotonic_ns()}.log"
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*UPWELL, *arguments, "--port", str(self.port)],
                cwd=folder,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def ready(self):
        eventually(lambda: f":{self.port}/docs" in self.output or self.process.poll() is not None)
        assert self.process.poll() is None, self.output
        return self

    def children(self):
        """By id, which is also the id of the process group that each one leads."""
        rows = live_processes().items()
        return {pid: command for pid, (parent, _, command) in rows if parent == self.process.pid}

    def child(self, word):
        return next(pid for pid, command in self.children().items() if word in command)

    def status(self):
        status = self.process.wait(PATIENCE_SECONDS)
        assert "Traceback" not in self.output
        return status

    def ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.status()

    def send(self, item_id):
        event = {"user_id": "ann", "item_id": item_id, "type": "view"}
        assert self.http.post("/v1/events?wait=true", json=event).is_success

    def listed(self, user_id="stranger"):
        reply = self.http.get(f"/v1/users/{user_id}/recommendations").raise_for_status()
        return [item["item_id"] for item in reply.json()["items"]]

    def close(self):
        self.http.close()
        self.process.terminate()
        self.process.wait(PATIENCE_SECONDS)


@pytest.fixture
def start(tmp_path):
    with ExitStack() as cleanup:

        def start(*arguments, **options):
            run = Run(tmp_path, *arguments, **options)
            cleanup.callback(run.close)
            return run

        yield start


def test_up_keeps_its_data_through_ctrl_c_and_kill(start, tmp_path):
    first = start("up").ready()
    first.send("kettle")
    eventually(lambda: first.listed() == ["kettle"])

    second = start("up", port=first.port)
    assert second.status() == 1
    assert "in use by another Upwell process" in second.output

    children = first.children()
    assert len(children) == 4
    assert first.ctrl_c() == 0
    assert not children.keys() & live_processes().keys()

    restarted = start("up", port=first.port).ready()
    assert restarted.listed() == ["kettle"]
    restarted.send("teapot")
    children = restarted.children()
    restarted.process.kill()
    eventually(lambda: not any_left(children))

    recovered = start("up", port=first.port).ready()
    eventually(lambda: sorted(recovered.listed()) == ["kettle", "teapot"])
    recovered.process.terminate()
    assert recovered.status() == 0
    assert find_private_redis(tmp_path / "upwell-data") is None


def test_up_restarts_a_crashed_service_and_ends_when_its_redis_does(start, tmp_path):
    run = start("up").ready()
    os.kill(run.child("cli consumer"), signal.SIGKILL)
    run.send("kettle")
    eventually(lambda: run.listed() == ["kettle"])
    assert "restarting" in run.output

    children = run.children()
    with redis.Redis.from_url(find_private_redis(tmp_path / "upwell-data")) as client:
        os.kill(client.info()["process_id"], signal.SIGKILL)
    assert run.status() == 1
    assert "The private Redis has stopped" in run.output
    eventually(lambda: not any_left(children))


def test_up_names_a_port_in_use(start, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        run = start("up", port=taken.getsockname()[1])
        assert run.status() == 1
    assert f"Cannot listen on port {run.port}" in run.output
    assert find_private_redis(tmp_path / "upwell-data") is None


def test_up_refuses_an_open_address_without_keys(start, tmp_path):
    run = start("up", "--host", "0.0.0.0")
    assert run.status() == 1
    assert "key" in run.output.lower()
    assert not (tmp_path / "upwell-data").exists()


def test_demo_serves_lists_to_taste_and_its_printed_commands_work(start, tmp_path):
    run = start("demo", "--data-dir", "my data").ready()
    shop = Shop()
    departments = {product.item_id: product.department for product in shop.products}
    to_taste = Counter(
        departments[item_id] in (shopper.favourite, shopper.sideline)
        for shopper in shop.shoppers[:20]
        for item_id in run.listed(shopper.user_id)
    )
    assert to_taste.total() == 200
    assert to_taste[True] > 120  # chance would give 40

    _, *arguments = shlex.split(re.search(r".*upwell recommend .*", run.output)[0])
    assert "sku-" in subprocess.check_output([*UPWELL, *arguments], cwd=tmp_path, text=True)
    for url in re.findall(r"curl '(\S+)'$", run.output, re.MULTILINE):
        assert len(run.http.get(url).json()["items"]) == 10

    pages = re.findall(r"http://\S+", run.output)[:2]
    assert [page.rpartition("/")[2] for page in pages] == ["shop", "dashboard"]
    assert all("<title>Upwell" in run.http.get(page).text for page in pages)

    def someone_clicked_in_the_experiment():
        (experiment,) = run.http.get("/v1/experiments").json()["experiments"]
        return any(variant["clicked"]["users"] for variant in experiment["variants"])

    eventually(someone_clicked_in_the_experiment)
    assert "wishlist" in run.http.get("/v1/dead-letters").json()["letters"][0]["reason"]

    assert run.ctrl_c() == 0
    assert not (tmp_path / "my data" / "redis").exists()


def test_demo_keeps_out_of_the_namespace_of_real_data(start, tmp_path):
    with RedisServer(tmp_path / "own") as server, redis.Redis.from_url(server.url) as client:
        (tmp_path / "upwell.toml").write_text(f'redis_url = "{server.url}"\nnamespace = "real"\n')
        run = start("demo").ready()
        assert run.ctrl_c() == 0
        assert {b"upwell-demo" in key for key in client.scan_iter(count=1000)} == {True}
    assert "--namespace upwell-demo" in run.output


def test_shop_history_is_valid_and_the_same_events_every_time():
    now = now_ms()
    history = Shop().history(until_ms=now)
    parser = MessageParser("events", Settings())
    types = {parser.parse(orjson.dumps(event))["type"] for event in history}
    assert types == {"view", "cart", "buy", "share"}
    later = Shop().history(until_ms=now + 1000)
    assert [event | {"timestamp": event["timestamp"] - 1000} for event in later] == history
