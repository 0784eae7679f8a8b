"""What every long-running service does the same way: log, stop, beat and answer probes."""

import contextlib
import ctypes
import json
import logging
import platform
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeVar

from upwell.errors import UnavailableError, UpwellError
from upwell.messages import rfc3339
from upwell.store.store import Store

RETRY_SECONDS = 1.0

Result = TypeVar("Result")


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {"time": rfc3339(int(record.created * 1000)), "service": self._fmt}
        line |= {"level": record.levelname.lower(), "message": record.getMessage()}
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line)


def start_logging(service: str) -> None:
    """Plain lines on a terminal, and JSON Lines anywhere else."""
    logging.basicConfig(format=f"%(asctime)s {service} %(levelname)s %(message)s")
    if not sys.stderr.isatty():
        logging.getLogger().handlers[0].setFormatter(_JsonLines(service, validate=False))
    logging.getLogger("upwell").setLevel(logging.INFO)
    logging.getLogger("upwell_services").setLevel(logging.INFO)
    # Its errors reach us as exceptions, and its log repeats each one many times a second.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


def release_freed_memory() -> None:
    """glibc keeps what loading a model freed, which can be a fifth of the process."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def stop_on_signals(*, interrupt: bool = False) -> threading.Event:
    """SIGINT and SIGTERM set the returned event and, with `interrupt`, exit cleanly at once."""
    stop = threading.Event()

    def handle(*_: object) -> None:
        first = not stop.is_set()
        stop.set()
        if interrupt and first:
            raise SystemExit(0)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, handle)
    return stop


@contextlib.contextmanager
def every(seconds: float, task: Callable[[], object]) -> Iterator[None]:
    """Run a task in the background, now and then again and again, through outages."""
    done = threading.Event()

    def repeat() -> None:
        while True:
            try:
                task()
            except UnavailableError:
                pass
            except Exception:
                logging.getLogger(__name__).exception("A background task failed")
            if done.wait(seconds):
                return

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


@contextlib.contextmanager
def beating(
    store: Store, service: str, facts: Callable[[], dict[str, Any]] = dict
) -> Iterator[None]:
    try:
        with every(1.0, lambda: store.heartbeats.beat(service, facts())):
            yield
    finally:
        with contextlib.suppress(UnavailableError):
            store.heartbeats.leave(service)


def patiently(attempt: Callable[[], Result], stop: threading.Event) -> Result:
    """Wait out an outage. A stop meanwhile ends the process."""
    while True:
        try:
            return attempt()
        except UnavailableError as error:
            logging.getLogger(__name__).warning("%s; trying again", error)
        if stop.wait(RETRY_SECONDS):
            raise SystemExit(0)


@contextlib.contextmanager
def probes(host: str, port: int | None, *, shared: bool = False) -> Iterator[threading.Event]:
    """Answer /healthz always, and everything else with 503 until the yielded event is set."""
    ready = threading.Event()

    class Probe(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            is_well = self.path == "/healthz" or ready.is_set()
            self.send_response_only(HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE)
            self.end_headers()

        do_HEAD = do_POST = do_DELETE = do_GET  # noqa: N815

    class ProbeServer(ThreadingHTTPServer):
        allow_reuse_port = shared
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    if port is None:
        yield ready
        return
    try:
        server = ProbeServer((host, port), Probe)
    except OSError as error:
        raise UpwellError(f"Cannot listen on {host}:{port}: {error.strerror}") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield ready
        finally:
            server.shutdown()
