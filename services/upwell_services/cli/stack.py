"""Runs several services on one machine, and keeps them running."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryDirectory

import httpx
from pydantic import SecretStr

from upwell.engine.embedded import find_private_redis
from upwell.errors import UpwellError
from upwell.settings import Settings
from upwell_services.cli.children import Child, environment_of
from upwell_services.cli.session import own_redis
from upwell_services.listening import listen
from upwell_services.serving.access import check_exposure

# They stop in the reverse order: serving drains while the consumer still applies its writes.
_SERVICES = ("consumer", "worker", "serve")

_POLL_SECONDS = 0.05
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Stack:
    """The running services. Crashes are noticed only in `check`, which the waiting methods call."""

    def __init__(self, settings: Settings, children: list[Child], *, owns_redis: bool) -> None:
        self.settings = settings
        self._children = children
        self._owns_redis = owns_redis
        self._has_been_up = False
        host = _LOOPBACK_OF_WILDCARD.get(settings.host, settings.host)
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{settings.port}"
        keys = settings.read_keys
        headers = {"Authorization": f"Bearer {keys[0].get_secret_value()}"} if keys else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, trust_env=False)

    def answers(self, path: str) -> bool:
        try:
            return self.http.get(path).is_success
        except httpx.TransportError:
            return False

    def wait_until_ready(self) -> None:
        while not self.answers("/readyz"):
            self.watch(_POLL_SECONDS)
        self._has_been_up = True

    def watch(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self.check()
            time.sleep(_POLL_SECONDS)

    def check(self) -> None:
        if self._owns_redis and not find_private_redis(self.settings.data_dir):
            raise UpwellError(
                f"The private Redis has stopped. Its log is under {self.settings.data_dir}, "
                "where the next start will find the data."
            )
        for child in self._children:
            if self._has_been_up:
                child.keep_running()
            else:
                child.check()


@contextmanager
def running_stack(settings: Settings, store: str = "redis") -> Iterator[Stack]:
    """Starts everything, and stops it in order however the block ends."""
    check_exposure(settings)
    with ExitStack() as cleanup:
        if owns_redis := settings.redis_url is None:
            url = cleanup.enter_context(own_redis(settings, store))
            settings = settings.model_copy(update={"redis_url": SecretStr(url)})
        yield cleanup.enter_context(_running(settings, _SERVICES, {}, owns_redis=owns_redis))


def serve_with_several(settings: Settings) -> None:
    """Runs until a signal. The kernel spreads connections over the processes."""
    check_exposure(settings)
    with TemporaryDirectory(prefix="upwell-", dir=settings.shared_dir) as folder:
        sharing = {"UPWELL_PROCESSES": "1", "UPWELL_SHARED_DIR": folder}
        with _running(settings, ["serve"] * settings.processes, sharing, owns_redis=False) as stack:
            stack.wait_until_ready()
            stack.watch(math.inf)


@contextmanager
def _running(
    settings: Settings, services: Sequence[str], variables: dict[str, str], *, owns_redis: bool
) -> Iterator[Stack]:
    # Fails early, and keeps another program's answer from passing for our readiness.
    listen(settings.host, settings.port).close()
    with ExitStack() as cleanup:
        children = []
        for name in services:
            children.append(child := Child(name, environment_of(settings) | variables))
            cleanup.callback(child.stop)
        stack = Stack(settings, children, owns_redis=owns_redis)
        with stack.http:
            yield stack
