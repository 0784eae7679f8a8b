"""What the commands share. Nothing heavy is imported here, so that `--help` is instant."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Command = TypeVar("Command", bound=Callable[..., Any])

_CONNECTION_FLAGS = (
    click.option(
        "--data-dir", type=click.Path(file_okay=False), help="Folder of the private Redis."
    ),
    click.option("--redis-url", help="A Redis of your own, in place of the private one."),
    click.option("--kafka-bootstrap-servers", help="Use Kafka as the bus: HOST:PORT[,HOST:PORT]."),
    click.option("--namespace", help="Prefix of every key, topic and consumer group."),
)
_LISTENING_FLAGS = (
    click.option("--host", help="Address to listen on. Beyond loopback, API keys are needed."),
    click.option("--port", type=int, help="Port to listen on."),
)


def connection_flags(command: Command) -> Command:
    """Flags that are passed on to `load_settings` under their own names."""
    for flag in reversed(_CONNECTION_FLAGS):
        command = flag(command)
    return command


def listening_flags(command: Command) -> Command:
    for flag in reversed(_LISTENING_FLAGS):
        command = flag(command)
    return command
