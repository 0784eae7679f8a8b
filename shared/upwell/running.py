"""What every long-running service does the same way: log, stop, beat and answer probes."""

import contextlib
import logging
import signal
import threading
from collections.abc import Callable, Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from upwell.errors import UnavailableError, UpwellError
from upwell.settings import Settings
from upwell.store.store import Store


def start_logging(service: str) -> None:
    logging.basicConfig(format=f"%(asctime)s {service} %(levelname)s %(message)s")
    logging.getLogger("upwell").setLevel(logging.INFO)
    logging.getLogger("upwell_services").setLevel(logging.INFO)
    # Its errors reach us as exceptions, and its log repeats each one many times a second.
    logging.getLogger("kafka").setLevel(logging.CRITICAL)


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


class _Probe(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response_only(HTTPStatus.OK if self.path == "/healthz" else HTTPStatus.NOT_FOUND)
        self.end_headers()


@contextlib.contextmanager
def probes(settings: Settings) -> Iterator[None]:
    """Answer /healthz on `probe_port`, if it is set, for a service with no API of its own."""
    if settings.probe_port is None:
        yield
        return
    try:
        server = ThreadingHTTPServer((settings.host, settings.probe_port), _Probe)
    except OSError as error:
        raise UpwellError(f"Cannot listen on probe_port {settings.probe_port}: {error}") from None
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
