"""Ends the process cleanly on SIGINT or SIGTERM, whatever its main thread is doing.

A signal's handler raises SystemExit wherever that thread happens to be. Python drops an exception
in a finalizer or in a callback from C, and Numba's compiler is full of both. The exit is then lost,
and the interrupted code may fail in some other way.
"""

import contextlib
import signal
import sys
import threading
from collections.abc import Iterator

_REPEAT_SECONDS = 0.05

_stop = threading.Event()
_unwinding = threading.Event()  # a further signal must not interrupt the cleaning up


@contextlib.contextmanager
def exit_on_signals() -> Iterator[threading.Event]:
    """Yields an event that is set once a signal has come."""
    report, main_thread = sys.unraisablehook, threading.get_ident()

    def repeat_a_dropped_exit(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is SystemExit and _stop.is_set():
            again = (main_thread, signal.SIGTERM)
            threading.Timer(_REPEAT_SECONDS, signal.pthread_kill, again).start()
            _unwinding.clear()
        else:
            report(dropped)

    _stop.clear()
    _unwinding.clear()
    sys.unraisablehook = repeat_a_dropped_exit
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _handle)
    try:
        yield _stop
    except Exception:
        exit_if_signalled()
        raise
    finally:
        _unwinding.set()


def exit_if_signalled() -> None:
    """For code that would take an exception for a failure, and carry on."""
    if _stop.is_set():
        _unwinding.set()
        raise SystemExit(0)


def _handle(*_: object) -> None:
    _stop.set()
    if not _unwinding.is_set():
        exit_if_signalled()
