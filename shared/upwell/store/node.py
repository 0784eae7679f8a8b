"""One Redis server: each thread's connection to it, and what its errors mean."""

import threading
import time
import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from upwell.base.tls import is_tls_refusal
from upwell.errors import UnavailableError, UpwellError
from upwell.store.certificates import DiscoveredConnection

Command = tuple[Any, ...]  # of bytes, strings and numbers
Options = dict[str, Any]  # of a redis-py connection

FENCE = ContextVar("fence", default="")  # its name, inside `Server.fenced`
_CHECK_AFTER_IDLE_SECONDS = 0.5


class Node:
    def __init__(self, options: Options) -> None:
        self.options = options
        host, port = options.get("host", "localhost"), options.get("port", 6379)
        self.address: str = options.get("path") or f"{host}:{port}"
        fixed: Options = {
            "protocol": 2,
            "decode_responses": False,
            "retry": Retry(NoBackoff(), 0),
            "max_connections": 2**31,  # one for each thread; the default stops at 100
        }
        self._pool = redis.ConnectionPool(**options | fixed)
        self._local = threading.local()

    def run(self, commands: Sequence[Command]) -> list[Any]:
        connection = self.send(commands)
        try:
            return [connection.read_response() for _ in commands]
        except BaseException as error:
            connection.disconnect()  # replies may be left unread
            raise self.explained(error) from None

    def send(self, commands: Sequence[Command]) -> Any:
        """Returns the connection, from which the caller reads every reply or disconnects."""
        request = b"".join(map(hiredis.pack_command, commands))
        try:
            connection = self._connection()
            connection.send_packed_command([request], check_health=False)
        except redis.RedisError as error:
            raise self.explained(error) from None
        return connection

    def info(self, section: str) -> dict[str, str]:
        lines = self.run([("INFO", section)])[0].decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def primaries(self) -> list["Node"]:
        return [self]

    def close(self) -> None:
        self._pool.disconnect()

    def explained(self, error: BaseException) -> BaseException:
        """UnavailableError if waiting may help, and a plain UpwellError if it cannot."""
        if not isinstance(error, redis.RedisError):
            return error
        said, cause, name = str(error), error.__context__, f"Redis at {self.address}"
        if "with args beginning with" in said:  # they may hold the password, or a user's text
            return UpwellError(f"{name} lacks a command: {said.partition(', with args')[0]}")
        if isinstance(error, redis.AuthenticationError):
            return UpwellError(f"{name} refused the user name or password in redis_url: {said}")
        if isinstance(error, redis.exceptions.NoPermissionError):
            return UpwellError(f"{name} denies this user a permission that Upwell needs: {said}")
        if is_tls_refusal(cause):
            return UpwellError(f"TLS with {name} failed: {cause}")
        if "SELECT is not allowed" in said or "DB index is out of range" in said:
            return UpwellError(f"{name} lacks the database number in redis_url: {said}")
        return UnavailableError(f"{name}: {said}")

    def _connection(self) -> Any:
        # A thread keeps its connection: taking one from the pool costs more than a round trip.
        local, now = self._local, time.monotonic()
        if not hasattr(local, "connection"):
            local.connection = self._pool.get_connection()
            weakref.finalize(threading.current_thread(), self._pool.release, local.connection)
        elif now - local.used > _CHECK_AFTER_IDLE_SECONDS and not FENCE.get():
            local.used = now
            self._pool.ensure_connection(local.connection)
        local.used = now
        return local.connection


class Nodes(dict[tuple[str, int], Node]):
    """Servers that share their options, by host and port. Each is opened on first use.

    With TLS, a node's certificate must name the node, or one of the hosts in `redis_url`.
    """

    def __init__(self, options: Options, url_hosts: Sequence[str]) -> None:
        self._options = options
        self._url_hosts = url_hosts

    def __missing__(self, address: tuple[str, int]) -> Node:
        host, port = address
        own: Options = {"host": host, "port": port}
        if self._options.get("connection_class") is redis.SSLConnection:
            names = list(dict.fromkeys([host, *self._url_hosts]))
            own |= {"connection_class": DiscoveredConnection, "certificate_names": names}
        return self.setdefault(address, Node(self._options | own))

    def close(self) -> None:
        for node in list(self.values()):
            node.close()
