"""The small server that answers probes for the other services."""

import contextlib
import socket

import pytest

from tests.servers import free_port
from upwell_services.listening import MAX_PROBE_CONNECTIONS, listen, probes


@pytest.fixture
def connect(monkeypatch):
    monkeypatch.setattr("upwell_services.listening.PATIENCE_SECONDS", 3600)
    address = ("127.0.0.1", free_port())
    with probes(*address), contextlib.ExitStack() as stack:
        yield lambda: stack.enter_context(socket.create_connection(address))


def reply_to(connection, sent=b""):
    """All that comes before the server closes."""
    connection.sendall(sent)
    return connection.makefile("rb").read()


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"GET /healthz HTTP/1.1\r\nHost: here\r\n\r\n", b"200"),
        (b"GET /healthz HTTP/1.0\n\n", b"200"),
        (b"GET /readyz HTTP/1.1\r\n\r\n", b"503"),
        (b"POST /v1/events HTTP/1.1\r\nContent-Length: 500000\r\n\r\n" + b" " * 500_000, b"503"),
        (b"GET /" + b"a" * 70_000, b"414"),
        (b"GET /healthz HTTP/1.1\r\n" + b"x: y\r\n" * 20_000, b"431"),
        (b"a" * 200_000, b"431"),
    ],
    ids=lambda value: value[:14].decode(),
)
def test_a_probe_is_answered_or_refused(connect, sent, status):
    assert reply_to(connect(), sent).split()[1] == status


def test_endless_headers_are_cut_off(connect):
    with pytest.raises(ConnectionError):
        connect().sendall(b"GET /healthz HTTP/1.1\r\nx: " + b"a" * 100_000_000)


def test_a_silent_connection_is_closed(connect, monkeypatch):
    monkeypatch.setattr("upwell_services.listening.PATIENCE_SECONDS", 0)
    assert reply_to(connect()) == b""


def test_idle_connections_make_way_for_a_probe(connect):
    idle = [connect() for _ in range(MAX_PROBE_CONNECTIONS)]
    assert b"200" in reply_to(connect(), b"GET /healthz HTTP/1.1\r\n\r\n")
    assert reply_to(idle[0]) == b""


if hasattr(socket, "TCP_USER_TIMEOUT"):

    def test_a_connection_gives_up_on_a_peer_that_reads_nothing():
        with listen("127.0.0.1", 0) as port, socket.create_connection(port.getsockname()):
            accepted, _ = port.accept()
            with accepted:
                assert accepted.getsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT) == 60_000
