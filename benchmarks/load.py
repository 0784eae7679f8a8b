"""HTTP load on loopback: flat out with wrk, or at a steady rate."""

import asyncio
import contextlib
import re
import subprocess
import sys
import tempfile
import time

import httpx
import numpy as np
import uvloop
from fastapi import FastAPI

from tests.harness import eventually
from tests.servers import free_port

CONNECTIONS = 32
_CYCLE = """
local requests, at = {}, 0
function init(args)
  for line in io.lines(args[1]) do
    local post = args[2] and wrk.format("POST", args[2], nil, line)
    requests[#requests + 1] = post or wrk.format("GET", line)
  end
end
function request() at = at % #requests + 1; return requests[at] end
"""

empty_app = FastAPI()


@empty_app.get("/")
async def _empty():
    return {}


@contextlib.contextmanager
def empty_route():
    port = free_port()
    flags = ["--loop", "uvloop", "--http", "httptools", "--no-access-log", "--log-level", "error"]
    command = [sys.executable, "-m", "uvicorn", "benchmarks.load:empty_app", "--port", str(port)]
    with subprocess.Popen([*command, *flags]) as process:
        try:

            def answers():
                with contextlib.suppress(httpx.TransportError):
                    return httpx.get(f"http://127.0.0.1:{port}/").is_success

            eventually(answers)
            yield port
        finally:
            process.terminate()


def flat_out(port, paths, seconds=5, post_to=None):
    """Requests per second, cycling through the paths, or through bodies to post."""
    with tempfile.NamedTemporaryFile("w") as script, tempfile.NamedTemporaryFile("w") as listing:
        print(_CYCLE, file=script, flush=True)
        print(*paths, sep="\n", file=listing, flush=True)
        options = ["-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "-s", script.name]
        command = ["wrk", *options, f"http://127.0.0.1:{port}", "--", listing.name]
        report = subprocess.check_output([*command, post_to] if post_to else command, text=True)
    assert "Non-2xx" not in report, report
    return float(re.search(r"Requests/sec:\s+([\d.]+)", report)[1])


def steady(port, paths, rate, seconds=10):
    """Latency in ms under Poisson arrivals, counted from when each request was due."""
    return uvloop.run(_steady(port, paths, rate, seconds))


async def _steady(port, paths, rate, seconds):
    idle, latencies = asyncio.Queue(), []

    class Client(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.due = transport, None
            idle.put_nowait(self)

        def data_received(self, data):
            assert not data.startswith(b"HTTP/") or data.startswith(b"HTTP/1.1 200")
            if data.rstrip().endswith((b"}", b"]")):
                latencies.append(time.perf_counter() - self.due)
                idle.put_nowait(self)

    loop = asyncio.get_running_loop()
    clients = [await loop.create_connection(Client, "127.0.0.1", port) for _ in range(128)]
    gaps = np.random.default_rng(0).exponential(1 / rate, int(rate * seconds))
    for number, due in enumerate((time.perf_counter() + gaps.cumsum()).tolist()):
        while (early := due - time.perf_counter()) > 0:
            await asyncio.sleep(max(early, 0.001))
        client = await idle.get()
        client.due, path = due, paths[number % len(paths)]
        client.transport.write(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n".encode())
    for _ in clients:
        (await asyncio.wait_for(idle.get(), 30)).transport.close()
    return percentiles(latencies)


def percentiles(seconds):
    return dict(zip(("p50_ms", "p99_ms"), np.percentile(seconds, [50, 99]) * 1000, strict=True))
