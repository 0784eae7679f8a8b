"""Runs the store and the three services on one machine, and keeps them running."""

import math
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from tempfile import TemporaryDirectory
from types import FrameType

import click
from pydantic import SecretStr

from upwell.embedded import TetheredProcess, find_private_redis, private_redis
from upwell.errors import UpwellError
from upwell.listening import listen
from upwell.settings import Settings
from upwell_services.serving.access import check_exposure

# They stop in the reverse order: serving drains while the consumer still applies its writes.
SERVICES = ("consumer", "worker", "serve")

_POLL_SECONDS = 0.05
_STOP_SECONDS = 20.0
_STEADY_SECONDS = 60.0  # a service that lasted this long starts with a clean record
_MAX_CRASHES = 6
_LOOPBACK_OF_WILDCARD = {"0.0.0.0": "127.0.0.1", "::": "::1"}


class Service:
    """One child process, started again after each crash, with a growing pause."""

    def __init__(self, name: str, environment: dict[str, str]) -> None:
        self.name = name
        self._environment = environment
        self._crashes = 0
        self._start()

    def _start(self) -> None:
        # An orphan is killed outright: the services are crash-safe, and a restart needs the port.
        self._process = TetheredProcess(
            [sys.executable, "-P", "-m", "upwell_services.cli", self.name],
            when_orphaned=signal.SIGKILL,
            env=self._environment,
        )
        self._started_at = time.monotonic()
        self._restart_at: float | None = None

    def stop(self) -> None:
        self._process.stop(_STOP_SECONDS)

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def revive(self) -> None:
        """Called again and again while the service is down; never blocks."""
        now = time.monotonic()
        if self._restart_at is None:
            self.stop()
            self._crashes = 1 if now - self._started_at > _STEADY_SECONDS else self._crashes + 1
            if self._crashes >= _MAX_CRASHES:
                raise UpwellError(f"`upwell {self.name}` keeps failing. Its reasons are above.")
            self._restart_at = now + 2 ** (self._crashes - 1) - 1
            status = self._process.returncode
            click.echo(f"`upwell {self.name}` ended with status {status}; restarting it.", err=True)
        if now >= self._restart_at:
            self._start()


class Stack:
    """The running services. Crashes are noticed only while one of the methods watches."""

    def __init__(self, settings: Settings, services: list[Service], *, owns_redis: bool) -> None:
        self.settings = settings
        self._services = services
        self._owns_redis = owns_redis
        self._has_been_up = False
        self._host = _LOOPBACK_OF_WILDCARD.get(settings.host, settings.host)

    @property
    def url(self) -> str:
        host = f"[{self._host}]" if ":" in self._host else self._host
        return f"http://{host}:{self.settings.port}"

    def answers(self, path: str) -> bool:
        """Whether serving answers this path with 200."""
        keys = self.settings.read_keys
        headers = {"Authorization": f"Bearer {keys[0].get_secret_value()}"} if keys else {}
        try:
            with closing(HTTPConnection(self._host, self.settings.port, timeout=2)) as http:
                http.request("GET", path, headers=headers)
                return http.getresponse().status == HTTPStatus.OK
        except (OSError, HTTPException):
            return False

    def wait_until_ready(self) -> None:
        self._watch_until(lambda: self.answers("/readyz"))
        self._has_been_up = True

    def watch(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self._watch_until(lambda: time.monotonic() >= deadline)

    def watch_during(self, job: Callable[[], object]) -> None:
        """Runs a job that waits on the services, and so may need one of them restarted."""
        outcome: Future[object] = Future()

        def run() -> None:
            try:
                outcome.set_result(job())
            except Exception as error:
                outcome.set_exception(error)

        # An executor's thread would hold up the exit after Ctrl-C.
        threading.Thread(target=run, daemon=True).start()
        self._watch_until(outcome.done)
        outcome.result()

    def _watch_until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._check()
            time.sleep(_POLL_SECONDS)

    def _check(self) -> None:
        if self._owns_redis and not find_private_redis(self.settings.data_dir):
            raise UpwellError(
                f"The private Redis has stopped. Its log is under {self.settings.data_dir}, "
                "where the next start will find the data."
            )
        for service in self._services:
            if not service.has_ended():
                continue
            if not self._has_been_up:
                raise UpwellError(f"`upwell {service.name}` could not start. Its reason is above.")
            service.revive()


@contextmanager
def running_stack(settings: Settings, store: str = "redis") -> Iterator[Stack]:
    """Starts everything, and stops it in order however the block ends."""
    check_exposure(settings)
    with ExitStack() as cleanup:
        owns_redis = settings.redis_url is None
        if owns_redis:
            url = cleanup.enter_context(private_redis(settings.data_dir, store))
            settings = settings.model_copy(update={"redis_url": SecretStr(url)})
        _check_port(settings)
        services = []
        for name in SERVICES:
            services.append(Service(name, _environment(settings)))
            cleanup.callback(services[-1].stop)
        yield Stack(settings, services, owns_redis=owns_redis)


def serve_with_several(settings: Settings) -> None:
    """Runs until a signal. The kernel spreads connections over the processes."""
    from upwell.connection import redis_url

    check_exposure(settings)
    _check_port(settings)
    settings = settings.model_copy(update={"redis_url": SecretStr(redis_url(settings))})
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(
            TemporaryDirectory(prefix="upwell-", dir=settings.shared_dir)
        )
        own = _environment(settings) | {"UPWELL_PROCESSES": "1", "UPWELL_SHARED_DIR": folder}
        services = []
        for _ in range(settings.processes):
            services.append(Service("serve", own))
            cleanup.callback(services[-1].stop)
        stack = Stack(settings, services, owns_redis=False)
        stack.wait_until_ready()
        stack.watch(math.inf)


@contextmanager
def until_interrupted() -> Iterator[None]:
    """Ends the block quietly at Ctrl-C or SIGTERM. More signals do not cut its clean-up short."""
    stopping = False

    def interrupt(_number: int, _frame: FrameType | None) -> None:
        nonlocal stopping
        if not stopping:
            stopping = True
            raise KeyboardInterrupt

    signal.signal(signal.SIGINT, interrupt)
    signal.signal(signal.SIGTERM, interrupt)
    with suppress(KeyboardInterrupt):
        yield


def _check_port(settings: Settings) -> None:
    """Fails early, and keeps another program's answer from passing for our readiness."""
    listen(settings.host, settings.port).close()


def _environment(settings: Settings) -> dict[str, str]:
    """Adds what flags and the commands may have set; the children read the rest for themselves."""
    assert settings.redis_url is not None
    return os.environ | {
        "UPWELL_REDIS_URL": settings.redis_url.get_secret_value(),
        "UPWELL_KAFKA_BOOTSTRAP_SERVERS": ",".join(settings.kafka_bootstrap_servers),
        "UPWELL_NAMESPACE": settings.namespace,
        "UPWELL_DATA_DIR": str(settings.data_dir),
        "UPWELL_HOST": settings.host,
        "UPWELL_PORT": str(settings.port),
        "UPWELL_REFRESH_SECONDS": str(settings.refresh_seconds),
        "UPWELL_PROBE_PORT": "0",  # the consumer and the worker cannot share one
    }
