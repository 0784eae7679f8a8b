"""One holder at a time, for work that two processes should not both do."""

import contextlib
import secrets
import time
from collections.abc import Iterator

from upwell.base.running import every
from upwell.errors import UnavailableError
from upwell.store.server import Script, Server

_TAKE = Script(
    """
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= ARGV[1] then return 0 end
redis.call('SET', KEYS[1], ARGV[1], 'PX', ARGV[2])
return 1
""",
    frees_memory=True,
)
_RELEASE = Script(
    "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1]) end",
    frees_memory=True,
)


class Lease:
    """Lapses by itself if its holder dies. Writes that need it check `token` as they commit."""

    def __init__(self, server: Server, name: str, seconds: float) -> None:
        self._server = server
        self._seconds = seconds
        self.key = server.key("meta", f"lease:{name}")
        self.token = secrets.token_hex(8)

    def take(self) -> bool:
        """Take or renew the lease, unless someone else has it."""
        return bool(self._server.call(*_TAKE([self.key], self.token, int(self._seconds * 1000))))

    def release(self) -> None:
        with contextlib.suppress(UnavailableError):
            self._server.call(*_RELEASE([self.key], self.token))

    @contextlib.contextmanager
    def awaited(self) -> Iterator["Lease"]:
        while not self.take():
            time.sleep(0.05)
        with self.kept():
            yield self

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Renew a lease that was taken until the block ends, then release it."""
        try:
            with every(self._seconds / 4, self.take):
                yield
        finally:
            self.release()
