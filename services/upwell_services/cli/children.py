"""Upwell's services as child processes."""

import os
import signal
import sys
import time

import click

from upwell.base.tether import TetheredProcess
from upwell.errors import UpwellError
from upwell.settings import Settings

_STOP_SECONDS = 20.0
_STEADY_SECONDS = 60.0  # a service that lasted this long starts with a clean record
_MAX_CRASHES = 6


class Child:
    """One service, which can be started again after a crash."""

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

    def stop(self, patience_seconds: float = _STOP_SECONDS) -> None:
        self._process.stop(patience_seconds)

    def check(self) -> None:
        if self._process.poll() is not None:
            raise UpwellError(f"`upwell {self.name}` has ended. Its reason is above.")

    def keep_running(self) -> None:
        """Called again and again; never blocks. The pause before a restart grows with crashes."""
        if self._process.poll() is None:
            return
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


def environment_of(settings: Settings) -> dict[str, str]:
    """Adds what flags and the commands may have set; the children read the rest for themselves."""
    url = settings.redis_url.get_secret_value() if settings.redis_url else ""
    return os.environ | {
        "UPWELL_REDIS_URL": url,
        "UPWELL_KAFKA_BOOTSTRAP_SERVERS": ",".join(settings.kafka_bootstrap_servers),
        "UPWELL_NAMESPACE": settings.namespace,
        "UPWELL_DATA_DIR": str(settings.data_dir),
        "UPWELL_HOST": settings.host,
        "UPWELL_PORT": str(settings.port),
        "UPWELL_REFRESH_SECONDS": str(settings.refresh_seconds),
        "UPWELL_PROBE_PORT": "0",  # the consumer and the worker cannot share one
    }
