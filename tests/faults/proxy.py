"""A loopback proxy that cuts, delays and holds connections."""

import contextlib
import socket
import threading
import time
from collections import deque
from concurrent.futures import Future
from dataclasses import dataclass, field

PATIENCE_SECONDS = 120


def hang_up(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)


@dataclass(eq=False)
class Link:
    proxy: "Proxy"
    client: socket.socket
    server: socket.socket
    loses_reply: bool = False  # the next one, and the connection with it


@dataclass
class Write:
    """A request on its way to Redis. `data` goes on once it is released."""

    link: Link
    data: bytes
    released: threading.Event = field(default_factory=threading.Event)


class Traps:
    """Hands writes to faults, so that these strike inside a commit and not between two."""

    def __init__(self):
        self._waiting = deque()  # a future for each coming write, or None to let it pass
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def write(self, after):
        caught = Future()
        with self._lock:
            self._waiting.extend([*[None] * after, caught])
        try:
            write = caught.result(PATIENCE_SECONDS)
        except TimeoutError:
            caught.cancel()
            raise AssertionError("stalled: no consumer writes") from None
        try:
            yield write
        finally:
            write.released.set()

    def pass_through(self, link, data):
        if b"EVAL" not in data or b"heartbeat" in data:
            return data
        with self._lock:
            caught = self._waiting.popleft() if self._waiting else None
        if caught is None or not caught.set_running_or_notify_cancel():
            return data
        write = Write(link, data)
        caught.set_result(write)
        write.released.wait()
        return write.data


class Proxy:
    def __init__(self, server_port, traps=None):
        self._server = ("127.0.0.1", server_port)
        self._traps = traps
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._links = set()
        self.port = self._listener.getsockname()[1]
        self.delay = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        for link in list(self._links):
            hang_up(link.client)
            hang_up(link.server)

    def lose_replies(self):
        for link in list(self._links):
            link.loses_reply = True

    def close(self):
        hang_up(self._listener)
        self._listener.close()
        self.cut()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._carry, args=(client,), daemon=True).start()

    def _carry(self, client):
        with contextlib.suppress(OSError), client, socket.create_connection(self._server) as server:
            link = Link(self, client, server)
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self._links.add(link)
            replies = threading.Thread(target=self._carry_replies, args=(link,), daemon=True)
            replies.start()
            with contextlib.suppress(OSError):
                while data := client.recv(1 << 20):
                    time.sleep(self.delay)
                    server.sendall(self._traps.pass_through(link, data) if self._traps else data)
            hang_up(server)
            replies.join()
            self._links.remove(link)

    def _carry_replies(self, link):
        with contextlib.suppress(OSError):
            while (data := link.server.recv(1 << 20)) and not link.loses_reply:
                link.client.sendall(data)
        hang_up(link.client)
