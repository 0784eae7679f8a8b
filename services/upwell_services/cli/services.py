"""The commands that run the services, together or one each."""

import contextlib
import gc
import math
import sys
import threading
from typing import Any

import click

from upwell.base.exiting import exit_on_signals
from upwell_services.cli.common import connection_flags, listening_flags


@click.command("up")
@connection_flags
@listening_flags
def up_command(**flags: Any) -> None:
    """Run the consumer, the worker and serving together, on your data."""
    from upwell.settings import load_settings
    from upwell_services.cli.stack import running_stack

    with exit_on_signals(), running_stack(load_settings(**flags)) as stack:
        stack.wait_until_ready()
        click.echo(
            f"Upwell is ready at {stack.url} (API pages: {stack.url}/docs). Ctrl-C stops it."
        )
        stack.watch(math.inf)


@click.command("demo")
@connection_flags
@listening_flags
def demo_command(**flags: Any) -> None:
    """Run everything with a generated shop and live traffic, apart from your data."""
    from upwell_services.cli.demo import run_demo

    with exit_on_signals():
        run_demo(flags)


@click.command("consumer")
@connection_flags
def consumer_command(**flags: Any) -> None:
    """Apply the bus to Redis. Run as many as there are partitions."""
    from upwell.base.running import stop_on_signals
    from upwell.settings import load_settings
    from upwell_services.listening import probes
    from upwell_services.log_format import start_logging

    stop, settings = stop_on_signals(), load_settings(**flags)
    start_logging("consumer")
    # A batch is many objects that hold no cycles, and its two threads hand over often.
    gc.set_threshold(1_000_000)
    sys.setswitchinterval(0.0005)
    from upwell.engine.connection import connect_service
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
    from upwell.settings import load_settings
    from upwell_services.listening import probes
    from upwell_services.log_format import start_logging

    settings = load_settings(**flags)
    start_logging("worker")
    # A refresh may be left at any point, so a stop need not wait for one.
    stop = threading.Event() if once else _exit_on_signals_from_now()
    from upwell.engine.connection import connect_service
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
    from upwell.settings import load_settings
    from upwell_services.listening import probes
    from upwell_services.log_format import start_logging

    stop, settings = _exit_on_signals_from_now(), load_settings(**flags)
    start_logging("serving")
    if settings.processes > 1:
        from upwell_services.cli.stack import serve_with_several

        serve_with_several(settings)
        return
    # So that upkeep in other threads never holds up a request for long.
    sys.setswitchinterval(0.001)
    # Numba loads SciPy and its BLAS if it can: 35 MB that no serving kernel uses.
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]
    from upwell.engine.connection import connect_service
    from upwell_services.serving.access import check_exposure
    from upwell_services.serving.service import serve

    check_exposure(settings)
    with contextlib.ExitStack() as stack:
        # Alive while it waits for Redis.
        with probes(settings.host, settings.port, shared=settings.shared_dir is not None):
            connection = stack.enter_context(connect_service(settings, stop))
        serve(connection)


def _exit_on_signals_from_now() -> threading.Event:
    """Until the command ends."""
    return click.get_current_context().with_resource(exit_on_signals())
