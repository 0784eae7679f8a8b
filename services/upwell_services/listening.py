"""Opens a service's port, and answers health probes on it."""

import asyncio
import contextlib
import socket
import threading
from collections.abc import Iterator
from http import HTTPStatus
from typing import cast

from upwell.errors import UpwellError

# Every port has these limits. The URL's is the most that its parser takes.
MAX_URL_BYTES = 65_535
MAX_HEADER_BYTES = 64 * 1024
MAX_HEAD_BYTES = MAX_URL_BYTES + MAX_HEADER_BYTES + 1024  # with room for the punctuation
PATIENCE_SECONDS = 15.0
# Closing on unread bytes resets a connection, which can take the reply with it.
MAX_DISCARDED_BYTES = 1024 * 1024
MAX_PROBE_CONNECTIONS = 64
_UNREAD_REPLY_SECONDS = 60


def listen(host: str, port: int, *, shared: bool = False) -> socket.socket:
    """Several processes may listen on a `shared` port, and the kernel spreads connections."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(
            (host, port), family=family, backlog=2048, reuse_port=shared
        )
    except OSError as error:
        raise UpwellError(
            f"Cannot listen on port {port} of {host}: {error.strerror}. Choose another."
        ) from None
    if hasattr(socket, "TCP_USER_TIMEOUT"):  # Linux then drops a peer that stops reading
        listener.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, _UNREAD_REPLY_SECONDS * 1000
        )
    return listener


@contextlib.contextmanager
def probes(host: str, port: int, *, shared: bool = False) -> Iterator[threading.Event]:
    """Answer /healthz always, and everything else with 503 until the yielded event is set.

    With port 0, nothing listens.
    """
    ready = threading.Event()
    if not port:
        yield ready
        return
    with (
        listen(host, port, shared=shared) as listener,
        contextlib.closing(asyncio.new_event_loop()) as loop,
    ):
        stop = asyncio.Event()
        answering = _answer_probes(listener, ready, stop)
        thread = threading.Thread(target=loop.run_until_complete, args=(answering,), daemon=True)
        thread.start()
        try:
            yield ready
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()


async def _answer_probes(
    listener: socket.socket, ready: threading.Event, stop: asyncio.Event
) -> None:
    connections: list[asyncio.Transport] = []
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: _Probe(ready, connections), sock=listener)
    await stop.wait()
    server.close()
    for connection in connections:
        connection.abort()


class _Probe(asyncio.Protocol):
    """One request, and its status."""

    def __init__(self, ready: threading.Event, connections: list[asyncio.Transport]) -> None:
        self._ready = ready
        self._connections = connections  # oldest first
        self._received = bytearray()
        self._is_answered = False
        self._discarded = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._timer = asyncio.get_running_loop().call_later(PATIENCE_SECONDS, self._give_up)
        self._connections.append(self._transport)
        for oldest in self._connections[:-MAX_PROBE_CONNECTIONS]:
            oldest.abort()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._connections.remove(self._transport)

    def data_received(self, data: bytes) -> None:
        if self._is_answered:
            self._discarded += len(data)
            if self._discarded > MAX_DISCARDED_BYTES:
                self._transport.abort()
            return
        self._received += data
        if status := self._status():
            self._answer(status)

    def _status(self) -> HTTPStatus | None:
        """None until the headers have ended, or are too long."""
        line, _, rest = self._received.partition(b"\n")
        url = line.partition(b" ")[2].partition(b" ")[0]
        headers, ended, _ = (b"\n" + rest.replace(b"\r\n", b"\n")).partition(b"\n\n")
        if len(url) > MAX_URL_BYTES:
            return HTTPStatus.REQUEST_URI_TOO_LONG
        if len(headers) > MAX_HEADER_BYTES or len(line) + len(headers) > MAX_HEAD_BYTES:
            return HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        if not ended:
            return None
        is_well = url == b"/healthz" or self._ready.is_set()
        return HTTPStatus.OK if is_well else HTTPStatus.SERVICE_UNAVAILABLE

    def _answer(self, status: HTTPStatus) -> None:
        self._is_answered = True
        reply = f"HTTP/1.1 {status} {status.phrase}\r\ncontent-length: 0\r\nconnection: close"
        self._transport.write(f"{reply}\r\n\r\n".encode())
        with contextlib.suppress(OSError):  # the peer has gone
            self._transport.write_eof()

    def _give_up(self) -> None:
        if self._received and not self._is_answered:
            self._answer(HTTPStatus.REQUEST_TIMEOUT)
        self._transport.close()
