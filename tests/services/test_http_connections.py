"""One connection, fed bytes by hand, on a clock that the test moves."""

import asyncio
import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
import uvicorn
from uvicorn.server import ServerState

from upwell.settings import Settings
from upwell_services.listening import (
    MAX_DISCARDED_BYTES,
    MAX_HEADER_BYTES,
    MAX_URL_BYTES,
    PATIENCE_SECONDS,
)
from upwell_services.serving.protocol import (
    BODY_STEP_BYTES,
    MAX_HEADERS,
    MAX_PIPELINED,
    MAX_REFUSED_BODY_BYTES,
    BoundedHttp,
    OpenConnections,
)

KEEP_ALIVE = Settings.model_fields["keep_alive_seconds"].default
GET = b"GET / HTTP/1.1\r\n\r\n"
UPGRADE = b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAMAAABk\r\n"
CHUNKED = b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"


async def echo(scope, receive, send):
    """Gives back the body. `/early` reads none, `/names` gives the headers', `/never` hangs."""
    body, more = b"", scope["path"] != "/early"
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    if scope["path"] == "/names":
        body = b" ".join(name for name, _ in scope["headers"])
    if scope["path"] == "/never":
        await asyncio.Event().wait()
    headers = [(b"content-length", b"%d" % (len(body) + 2))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"<%s>" % body})


class Peer(asyncio.Transport):
    """Stands for the socket, and for the loop's timers."""

    def __init__(self, runner, open_connections):
        super().__init__({"peername": ("127.0.0.1", 1), "sockname": ("127.0.0.1", 2)})
        self.received, self.closed, self._now, self._timers = b"", False, 0, {}
        self._runner = runner
        self.protocol = BoundedHttp(
            open_connections,
            config=uvicorn.Config(echo, ws="none", log_config=None, timeout_keep_alive=KEEP_ALIVE),
            server_state=ServerState(),
            app_state={},
            _loop=SimpleNamespace(
                create_task=runner.get_loop().create_task, call_later=self._later
            ),
        )
        self.protocol.connection_made(self)

    def send(self, *pieces):
        for piece in pieces:
            if not self.closed:
                self.protocol.data_received(piece)
                self._runner.run(self._settle())

    def wait(self, seconds):
        self._now += seconds
        for name, (due, callback) in list(self._timers.items()):
            if due <= self._now and self._timers.pop(name, None):
                callback()
        self._runner.run(self._settle())

    def statuses(self):
        return [int(status) for status in re.findall(rb"HTTP/1.1 (\d+) ", self.received)]

    def bodies(self):
        return re.findall(rb"<(.*?)>", self.received)

    async def _settle(self):
        for _ in range(20):
            await asyncio.sleep(0)

    def _later(self, seconds, callback):
        self._timers[name := object()] = (self._now + seconds, callback)
        return SimpleNamespace(cancel=lambda: self._timers.pop(name, None))

    def write(self, data):
        assert not self.closed
        self.received += data

    def close(self):
        if not self.closed:
            self.closed = True
            self._runner.get_loop().call_soon(self.protocol.connection_lost, None)

    abort = close

    def is_closing(self):
        return self.closed

    def _nothing(self):
        pass

    write_eof = pause_reading = resume_reading = _nothing


@pytest.fixture
def connect(caplog):
    open_connections = OpenConnections(capacity=3)
    with asyncio.Runner() as runner:
        yield lambda: Peer(runner, open_connections)
        assert not caplog.get_records("call")


@pytest.fixture
def peer(connect):
    return connect()


def post(length, path=b"/"):
    return b"POST %s HTTP/1.1\r\nContent-Length: %d\r\n\r\n" % (path, length)


@pytest.mark.parametrize(
    "rest",
    [
        b"Content-Length: 5\r\n\r\nhello",
        b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
    ],
)
def test_an_offer_to_upgrade_keeps_its_body_wherever_the_bytes_are_split(peer, rest):
    request = b"POST / HTTP/1.1\r\n" + UPGRADE + rest
    for cut in range(1, len(request)):
        peer.send(request[:cut], request[cut:])
    peer.send(request + request + GET)
    assert peer.bodies() == [b"hello"] * (len(request) + 1) + [b""]
    assert not peer.closed


def test_an_offer_to_upgrade_may_also_close_or_expect_a_continue(peer):
    head = b"POST / HTTP/1.1\r\nContent-Length: 2\r\nUpgrade: h2c\r\nConnection: upgrade"
    peer.send(head + b"\r\nExpect: 100-continue\r\n\r\n", b"ab", head + b", close\r\n\r\ncd")
    assert (peer.statuses(), peer.bodies(), peer.closed) == ([100, 200, 200], [b"ab", b"cd"], True)


@pytest.mark.parametrize(
    ("pieces", "status"),
    [
        ([b"GET /" + b"a" * (MAX_URL_BYTES - 1) + b" HTTP/1.1\r\n\r\n"], 200),
        ([b"GET /" + b"a" * MAX_URL_BYTES + b" HTTP/1.1\r\n\r\n"], 414),
        ([b"GET /", *[b"a" * 10_000] * 7], 414),
        ([b"GET / HTTP/1.1\r\nx: " + b"a" * (MAX_HEADER_BYTES - 1) + b"\r\n\r\n"], 200),
        ([b"GET / HTTP/1.1\r\nx: " + b"a" * MAX_HEADER_BYTES + b"\r\n\r\n"], 431),
        ([b"GET / HTTP/1.1\r\nx: ", *[b"a" * 10_000] * 14], 431),
        ([b"GET / HTTP/1.1\r\n" + b"x: y\r\n" * (MAX_HEADERS + 2)], 431),
        ([b"\r\n" * 10_000] * 7, 431),
        ([CHUNKED, b"0\r\nx: ", *[b"a" * 10_000] * 14], 431),
        ([CHUNKED, b"1;", *[b"a" * 10_000] * 14], 431),
        ([CHUNKED, b"nonsense\r\n"], 400),
        ([b"\x16\x03\x01"], 400),
        ([b"CONNECT localhost:1 HTTP/1.1\r\n\r\n"], 400),
    ],
)
def test_a_request_is_refused_once_it_passes_a_limit(peer, pieces, status):
    peer.send(GET, *pieces)
    assert peer.statuses() == [200, status]
    assert (b'{"detail":' in peer.received) == (status != 200)
    peer.wait(PATIENCE_SECONDS)
    assert peer.closed == (status != 200)


def test_a_refused_peer_that_keeps_sending_is_dropped(peer):
    peer.send(b"nonsense", b"a" * MAX_DISCARDED_BYTES)
    assert not peer.closed
    peer.send(b"a")
    assert peer.closed


@pytest.mark.parametrize("start", [b"GET / HTTP/1.1\r\nx: ", post(100), CHUNKED + b"ff\r\n"])
@pytest.mark.parametrize("earlier", [b"", GET])
def test_a_trickle_does_not_keep_a_request_open(peer, earlier, start):
    peer.send(earlier + start)
    for _ in range(3):
        assert not peer.closed
        peer.send(b"a")
        peer.wait(PATIENCE_SECONDS / 3)
    assert (peer.statuses(), peer.closed) == ([200, 408] if earlier else [408], True)


@pytest.mark.parametrize("pieces", [[], [GET, b"\r\n"], [post(9, b"/early"), b"a"]])
def test_a_connection_that_brings_no_whole_request_is_closed(peer, pieces):
    peer.send(*pieces)
    peer.wait(PATIENCE_SECONDS)
    assert peer.closed


def test_a_slow_but_steady_body_arrives(peer):
    peer.send(post(5 * BODY_STEP_BYTES))
    for _ in range(5):
        peer.wait(PATIENCE_SECONDS - 1)
        peer.send(b"a" * BODY_STEP_BYTES)
    assert peer.bodies() == [b"a" * 5 * BODY_STEP_BYTES]


def test_a_slow_answer_is_not_the_peers_fault(peer):
    peer.send(post(1, b"/never"), b"a", b"GET /")
    peer.wait(10 * KEEP_ALIVE)
    assert (peer.received, peer.closed) == (b"", False)


@pytest.mark.parametrize("pieces", [[GET], [post(1, b"/early"), b"a"]])
def test_an_idle_connection_outlasts_a_load_balancers_and_then_closes(peer, pieces):
    peer.send(*pieces)
    peer.wait(601)
    assert not peer.closed
    peer.wait(KEEP_ALIVE - 601)
    assert (peer.statuses(), peer.closed) == ([200], True)


def test_a_refused_body_is_not_read_without_end(peer):
    megabyte = b"a" * 2**20
    peer.send(post(10**12, b"/early"), *[megabyte] * (MAX_REFUSED_BODY_BYTES // 2**20))
    assert not peer.closed
    peer.send(b"a")
    assert peer.closed


@pytest.mark.parametrize(
    ("behind", "statuses"),
    [
        (b"nonsense", [200]),
        (GET + b"nonsense", [200, 200]),
        (CHUNKED + b"nonsense", []),
        (GET * (MAX_PIPELINED + 1), []),
    ],
    ids=["next", "third", "body", "too many"],
)
def test_a_refusal_is_never_taken_for_an_earlier_requests_reply(peer, behind, statuses):
    peer.send(GET + behind)
    assert (peer.statuses(), peer.closed) == (statuses, True)


def test_a_trailer_cannot_pass_for_a_header(peer):
    peer.send(CHUNKED.replace(b"/", b"/names", 1) + b"0\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n")
    assert peer.bodies() == [b"transfer-encoding"]


def test_a_full_process_drops_the_longest_silent_connection_that_awaits_no_reply(connect):
    busy, lively, silent = connect(), connect(), connect()
    busy.send(b"GET /never HTTP/1.1\r\n\r\n")
    silent.send(GET)
    lively.send(GET)
    newcomer = connect()
    assert [each.closed for each in (busy, lively, silent, newcomer)] == [False, False, True, False]


def test_a_process_takes_as_many_connections_as_it_may_open_files_for():
    program = (
        "from resource import *; setrlimit(RLIMIT_NOFILE, (300, 900));"
        "from upwell_services.serving.protocol import connection_capacity;"
        "print(connection_capacity(), getrlimit(RLIMIT_NOFILE)[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", program]).split() == [b"644", b"900"]
