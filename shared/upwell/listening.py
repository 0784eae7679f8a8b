"""Opens a service's port, and answers health probes on it."""

import contextlib
import socket
import threading
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from upwell.errors import UpwellError


def listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    """Several processes may listen on a `shared` port, and the kernel spreads connections."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, reuse_port=shared)
    except OSError as error:
        raise UpwellError(
            f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another."
        ) from None


@contextlib.contextmanager
def probes(host: str, port: int, *, shared: bool = False) -> Iterator[threading.Event]:
    """Answer /healthz always, and everything else with 503 until the yielded event is set.

    With port 0, nothing listens.
    """
    ready = threading.Event()

    class Probe(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            is_well = self.path == "/healthz" or ready.is_set()
            self.send_response_only(HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE)
            self.end_headers()

        do_HEAD = do_POST = do_DELETE = do_GET  # noqa: N815

    if not port:
        yield ready
        return
    # Its own binding looks the host's name up, and so would wait on DNS.
    with ThreadingHTTPServer((host, port), Probe, bind_and_activate=False) as server:
        server.socket.close()
        server.socket = listen(host, port, shared=shared)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield ready
        finally:
            server.shutdown()
