"""What users wait for at the command line, and events over HTTP, all on the private Redis."""

import http.client
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb

from benchmarks import load
from benchmarks.common import spread
from benchmarks.ingest import textbook_rate
from benchmarks.stream import standard_stream
from tests.harness import eventually
from tests.running import command
from tests.servers import free_port


def seconds_of(*arguments):
    began = time.perf_counter()
    subprocess.run(command(*arguments), check=True, capture_output=True)
    return time.perf_counter() - began


def answers(port, path, wanted=b""):
    try:
        client = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
        client.request("GET", path)
        response = client.getresponse()
        return response.status == 200 and wanted in response.read()
    except OSError:
        return False


def demo_to_first_list(folder, environment=None):
    port, began = free_port(), time.perf_counter()
    demo = command("demo", "--port", port, "--data-dir", tempfile.mkdtemp(dir=folder))
    with subprocess.Popen(
        demo, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    ) as process:
        try:
            eventually(lambda: answers(port, "/v1/users/new/recommendations", b'"item_id"'))
            return time.perf_counter() - began
        finally:
            process.terminate()


def with_up(folder, stream, file):
    """Imports into a running `upwell up`, whose worker is refreshing too; then posts events."""
    port, data = free_port(), folder / "data"
    with subprocess.Popen(
        command("up", "--port", port, "--data-dir", data),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as process:
        try:
            eventually(lambda: answers(port, "/readyz"))
            rate = len(stream.users) / seconds_of("import", "events", file, "--data-dir", data)
            lines = [
                b'{"user_id":"h%d","item_id":"i%d","type":"view"}' % (n, n % 997)
                for n in range(20_000)
            ]
            batches = [
                b"[%s]" % b",".join(lines[at : at + 100]) for at in range(0, len(lines), 100)
            ]
            return {
                "import_rate_beside_up": rate,
                "http_events_singly": load.flat_out(
                    port, map(bytes.decode, lines), post_to="/v1/events"
                ),
                "http_events_in_100s": 100
                * load.flat_out(port, map(bytes.decode, batches), 3, "/v1/events"),
            }
        finally:
            process.terminate()


def measure(repeats=2):
    stream, runs = standard_stream(), []
    with tempfile.TemporaryDirectory() as name:
        folder, file = Path(name), Path(name) / "events.parquet"
        (folder / "events.jsonl").write_bytes(b"\n".join(stream.payloads()))
        duckdb.read_json(str(folder / "events.jsonl")).write_parquet(str(file))
        uncached = os.environ | {"NUMBA_CACHE_DIR": str(folder / "kernels")}
        figures = {"demo_first_run_seconds": demo_to_first_list(folder, uncached)}
        demo_to_first_list(folder)
        figures["demo_seconds"] = spread([demo_to_first_list(folder) for _ in range(3)])
        figures["help_seconds"] = spread([seconds_of("--help") for _ in range(5)])
        textbook = textbook_rate(stream)
        for _ in range(repeats):
            runs.append(
                len(stream.users)
                / seconds_of("import", "events", file, "--data-dir", folder / "data")
            )
            shutil.rmtree(folder / "data")
        figures |= {
            "import_rate": spread(runs),
            "import_ratio": spread([r / textbook for r in runs]),
        }
        return figures | with_up(folder, stream, file)
