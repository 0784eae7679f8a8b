"""What keeps a service going: repeating, waiting out outages, freeing memory and stopping."""

import contextlib
import ctypes
import logging
import platform
import signal
import threading
from collections.abc import Callable, Iterator
from typing import TypeVar

from upwell.errors import UnavailableError

log = logging.getLogger(__name__)

RETRY_SECONDS = 1.0

Result = TypeVar("Result")


def release_freed_memory() -> None:
    """glibc keeps what a burst of work freed, which can be half of the process."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def stop_on_signals() -> threading.Event:
    """SIGINT and SIGTERM set the returned event."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    return stop


@contextlib.contextmanager
def every(seconds: float, task: Callable[[], object]) -> Iterator[None]:
    """Run a task in the background, now and then again and again, through outages."""
    done = threading.Event()

    def repeat() -> None:
        while True:
            try:
                task()
            except UnavailableError:
                pass
            except Exception:
                log.exception("A background task failed")
            if done.wait(seconds):
                return

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def patiently(attempt: Callable[[], Result], stop: threading.Event) -> Result:
    """Wait out an outage. A stop meanwhile ends the process."""
    while True:
        try:
            return attempt()
        except UnavailableError as error:
            log.warning("%s; trying again", error)
        if stop.wait(RETRY_SECONDS):
            raise SystemExit(0)
