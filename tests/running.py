"""Upwell's services as real processes, for tests and benchmarks."""

import contextlib
import json
import os
import subprocess
import sys

import httpx

from tests.harness import eventually
from tests.servers import free_port


def environment(settings, **more):
    values = {
        "redis_url": settings.redis_url.get_secret_value(),
        "namespace": settings.namespace,
        "kafka_bootstrap_servers": ",".join(settings.kafka_bootstrap_servers),
        "kafka_partitions": settings.kafka_partitions,
    } | more
    text = {name: json.dumps(v) if isinstance(v, dict) else str(v) for name, v in values.items()}
    return os.environ | {f"UPWELL_{name.upper()}": value for name, value in text.items()}


def command(*arguments):
    return [sys.executable, "-m", "upwell_services.cli", *map(str, arguments)]


def upwell(settings, *arguments, **more):
    return subprocess.run(
        command(*arguments), env=environment(settings, **more), capture_output=True, text=True
    )


@contextlib.contextmanager
def service(settings, *arguments, **more):
    with subprocess.Popen(command(*arguments), env=environment(settings, **more)) as process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@contextlib.contextmanager
def serving(settings, **more):
    """A client of a ready serving process, which is its `process`."""
    port = free_port()
    with (
        service(settings, "serve", "--port", port, **more) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as client,
    ):

        def ready():
            assert process.poll() is None
            with contextlib.suppress(httpx.TransportError):
                return client.get("/readyz").is_success

        eventually(ready)
        client.process = process
        yield client
