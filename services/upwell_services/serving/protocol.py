"""uvicorn's HTTP/1.1 connection, with limits on what a peer can make it hold.

It also declines protocol upgrades without losing the request's body. It overrides uvicorn's
internals, so that version is pinned.
"""

import asyncio
import resource
from collections import OrderedDict
from http import HTTPStatus
from itertools import chain
from typing import Any

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle

from upwell_services.listening import (
    MAX_DISCARDED_BYTES,
    MAX_HEAD_BYTES,
    MAX_HEADER_BYTES,
    MAX_URL_BYTES,
    PATIENCE_SECONDS,
)
from upwell_services.serving.bodies import MAX_BODY_BYTES

MAX_HEADERS = 200
MAX_PIPELINED = 128
MAX_CONNECTIONS = 10_000
BODY_STEP_BYTES = 16 * 1024  # each step of a body must come within PATIENCE_SECONDS
# Many clients read no reply until they have sent everything, so a refused body is read on.
MAX_REFUSED_BODY_BYTES = 4 * MAX_BODY_BYTES
_OTHER_FILES = 256  # for Redis, Kafka and models

_URL_TOO_LONG = (
    HTTPStatus.REQUEST_URI_TOO_LONG,
    f"A URL may hold {MAX_URL_BYTES:,} bytes at most. POST the options to /v1/recommendations.",
)
_HEADERS_TOO_LARGE = (
    HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE,
    f"A request may have {MAX_HEADERS} headers, of {MAX_HEADER_BYTES:,} bytes in all, at most.",
)
_TOO_SLOW = (
    HTTPStatus.REQUEST_TIMEOUT,
    f"Send the headers, and then each {BODY_STEP_BYTES:,} bytes of the body, within"
    f" {PATIENCE_SECONDS:g} seconds.",
)
_NOT_HTTP = (HTTPStatus.BAD_REQUEST, "This is not a valid HTTP/1.1 request.")


def connection_capacity() -> int:
    """How many connections this process can hold, once it may open as many files as it can."""
    allowed, ceiling = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_CONNECTIONS + _OTHER_FILES
    if ceiling != resource.RLIM_INFINITY:
        wanted = min(wanted, ceiling)
    if allowed != resource.RLIM_INFINITY and allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, ceiling))
    return max(wanted - _OTHER_FILES, wanted // 2)


class OpenConnections(OrderedDict["BoundedHttp", None]):
    """A process's connections, the longest silent first."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self._capacity = capacity

    def admit(self, connection: "BoundedHttp") -> None:
        """When full, drop one that only waits, so that idle peers cannot lock others out."""
        self[connection] = None
        if len(self) > self._capacity:
            dropped = next(each for each in self if not each.is_answering)
            del self[dropped]
            dropped.transport.abort()


class _StopParsingError(Exception):
    """Raised in a callback, once the connection is refused, to leave the parser."""


class BoundedHttp(HttpToolsProtocol):
    """A request that arrives in one piece, as most do, starts no timer here."""

    def __init__(self, open_connections: OpenConnections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._open_connections = open_connections
        self._timer: asyncio.TimerHandle | None = None
        self._running: RequestResponseCycle | None = None  # `cycle` may be queued behind it
        self._is_mid_request = False
        self._is_refused = False
        self._held_bytes = 0  # received since the parser last gave a head or a piece of a body
        self._body_bytes = 0
        self.url, self.headers = b"", []

    @property
    def is_answering(self) -> bool:
        return bool(self.cycle and not (self.cycle.more_body or self.cycle.response_complete))

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()
        self._open_connections.admit(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._abandon_request()
        self._stop_timer()
        self._unset_keepalive_if_required()  # after a reset, uvicorn leaves it running
        self._open_connections.pop(self, None)

    def data_received(self, data: bytes) -> None:
        self._held_bytes += len(data)
        if self._is_refused:
            if self._held_bytes > MAX_DISCARDED_BYTES:
                self.transport.abort()
            return
        self._unset_keepalive_if_required()
        self._open_connections.move_to_end(self)
        self._is_mid_request = True  # even for blank lines, which begin no message
        try:
            self._parse(data)
            if self._is_mid_request:
                self._check_head()
                self._start_timer()
        except (httptools.HttpParserError, _StopParsingError):
            self._refuse(*_NOT_HTTP)  # unless it was refused for another cause

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._is_mid_request = True

    def on_headers_complete(self) -> None:
        self._held_bytes = self._body_bytes = 0
        self._check_head()
        if self.parser.should_upgrade():
            return
        if len(self.pipeline) >= MAX_PIPELINED:
            self._drop()
        self._stop_timer()
        super().on_headers_complete()
        self.headers = []  # or trailers, which no proxy vouches for, would join the headers

    def on_body(self, body: bytes) -> None:
        steps_before = self._body_bytes // BODY_STEP_BYTES
        self._held_bytes = 0
        self._body_bytes += len(body)
        if self._body_bytes > MAX_REFUSED_BODY_BYTES:
            self._drop()
        if self._body_bytes // BODY_STEP_BYTES > steps_before:
            self._stop_timer()
        super().on_body(body)

    def on_message_complete(self) -> None:
        if self.parser.should_upgrade():
            return
        self._is_mid_request, self._held_bytes = False, 0
        self._stop_timer()
        if self.cycle.response_complete:
            # It was answered early, and the rest of its body stopped the keep-alive timer.
            self.cycle.more_body = False
            self.timeout_keep_alive_task = self.loop.call_later(
                self.timeout_keep_alive, self.timeout_keep_alive_handler
            )
        else:
            super().on_message_complete()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._running = cycle
        super()._start_asgi_task(cycle, app)

    def _parse(self, data: bytes) -> None:
        while True:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                # The parser took all after the head for the new protocol, the body included.
                data = self._head_without_upgrade() + data[upgrade.args[0] :]
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's

    def _head_without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        if method == b"CONNECT":  # an upgrade with or without the header
            raise _StopParsingError
        lines = [b"%s %s HTTP/%s" % (method, self.url, version)]
        lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        return b"\r\n".join(lines) + b"\r\n\r\n"

    def _check_head(self) -> None:
        """The parser keeps a header to itself until it ends, so held bytes count too."""
        if len(self.url) > MAX_URL_BYTES:
            self._refuse(*_URL_TOO_LONG)
        elif (
            self._held_bytes > MAX_HEAD_BYTES
            or len(self.headers) > MAX_HEADERS
            or sum(map(len, chain.from_iterable(self.headers))) > MAX_HEADER_BYTES
        ):
            self._refuse(*_HEADERS_TOO_LARGE)
        if self._is_refused:
            raise _StopParsingError

    def _start_timer(self) -> None:
        self._timer = self._timer or self.loop.call_later(PATIENCE_SECONDS, self._time_out)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_out(self) -> None:
        self._timer = None
        if self._is_refused or not self._is_mid_request:
            self.transport.close()
        elif self.flow.read_paused or self.is_answering:  # the peer may be waiting for us
            self._start_timer()
        else:
            self._refuse(*_TOO_SLOW)
            self.transport.close()

    def _abandon_request(self) -> None:
        """Its handler hears that the peer has gone, and what it sends is ignored."""
        if self._running:
            self._running.disconnected = self._running.response_complete = True
            self._running.message_event.set()

    def _drop(self) -> None:
        self._is_refused = True
        self._abandon_request()
        self.transport.abort()
        raise _StopParsingError

    def _refuse(self, status: HTTPStatus, detail: str) -> None:
        """Say why, and end the connection once the peer has had time to read it."""
        if self._is_refused:
            return
        self._is_refused, self._held_bytes = True, 0
        if self.is_answering:  # a refusal would be taken for the earlier request's reply
            self.cycle.keep_alive = False
            self._stop_timer()
            return
        self._abandon_request()
        was_answered = self.cycle and self.cycle.more_body and self.cycle.response_started
        if was_answered or self.pipeline:
            self.transport.close()
            return
        body = orjson.dumps({"detail": detail})
        head = (
            f"HTTP/1.1 {status} {status.phrase}\r\ncontent-type: application/json\r\n"
            f"content-length: {len(body)}\r\nconnection: close\r\n\r\n"
        )
        self.transport.write(head.encode() + body)
        self.transport.write_eof()
        self._start_timer()
