"""The commands that run one service each."""

import contextlib
import gc
import sys
import threading
from typing import Any

import click

from upwell_services.cli.common import connection_flags, listening_flags


@click.command("consumer")
@connection_flags
def consumer_command(**flags: Any) -> None:
    """Apply the bus to Redis. Run as many as there are partitions."""
    from upwell.listening import probes
    from upwell.log_format import start_logging
    from upwell.running import stop_on_signals
    from upwell.settings import load_settings

    stop, settings = stop_on_signals(), load_settings(**flags)
    start_logging("consumer")
    # A batch is many objects that hold no cycles, and its two threads hand over often.
    gc.set_threshold(1_000_000)
    sys.setswitchinterval(0.0005)
    from upwell.connection import connect_service
    from upwell_services.consumer.service import consume

    with (
        probes(settings.host, settings.probe_port) as ready,
        connect_service(settings, stop) as connection,
    ):
        ready.set()
        consume(connection, stop)


@click.command("worker")
@click.option("--once", is_flag=True, help="Refresh now, and exit when the models are served.")
@connection_flags
def worker_command(once: bool, **flags: Any) -> None:
    """Refresh the models."""
    from upwell.listening import probes
    from upwell.log_format import start_logging
    from upwell.running import stop_on_signals
    from upwell.settings import load_settings

    settings = load_settings(**flags)
    start_logging("worker")
    # A refresh may be left at any point, so a stop need not wait for one.
    stop = threading.Event() if once else stop_on_signals(interrupt=True)
    from upwell.connection import connect_service
    from upwell_services.cli.session import session
    from upwell_services.worker.service import work, work_once

    if once:
        with session(settings) as connection:
            work_once(connection)
    else:
        with (
            probes(settings.host, settings.probe_port) as ready,
            connect_service(settings, stop) as connection,
        ):
            ready.set()
            work(connection)


@click.command("serve")
@click.option(
    "--processes", type=int, help="How many, sharing the port and one copy of the models."
)
@listening_flags
@connection_flags
def serve_command(**flags: Any) -> None:
    """Serve lists and take writes over HTTP."""
    from upwell.listening import probes
    from upwell.log_format import start_logging
    from upwell.running import stop_on_signals
    from upwell.settings import load_settings

    stop, settings = stop_on_signals(interrupt=True), load_settings(**flags)
    start_logging("serving")
    if settings.processes > 1:
        from upwell_services.cli.supervisor import serve_with_several

        return serve_with_several(settings)
    sys.setswitchinterval(
        0.001
    )  # so that upkeep in other threads never holds up a request for long
    # Numba loads SciPy and its BLAS if it can: 35 MB that no serving kernel uses.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    from upwell.connection import connect_service
    from upwell_services.serving.access import check_exposure
    from upwell_services.serving.service import serve

    check_exposure(settings)
    with contextlib.ExitStack() as stack:
        # Alive while it waits for Redis.
        with probes(settings.host, settings.port, shared=settings.shared_dir is not None):
            connection = stack.enter_context(connect_service(settings, stop))
        serve(connection)
    return None
