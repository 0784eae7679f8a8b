"""What the commands share. Nothing heavy is imported here, so that `--help` is instant."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from rich.progress import Progress

Command = Callable[..., Any]
Flag = Callable[[Command], Command]

FILE_TO_READ = click.Path(exists=True, dir_okay=False, path_type=Path)
FILE_TO_WRITE = click.Path(dir_okay=False, path_type=Path)


def together(*flags: Flag) -> Flag:
    def decorate(command: Command) -> Command:
        for flag in reversed(flags):
            command = flag(command)
        return command

    return decorate


# These are passed on to `load_settings` under their own names.
connection_flags = together(
    click.option(
        "--data-dir", type=click.Path(file_okay=False), help="Folder of the private Redis."
    ),
    click.option("--redis-url", help="A Redis of your own, in place of the private one."),
    click.option("--kafka-bootstrap-servers", help="Use Kafka as the bus: HOST:PORT[,HOST:PORT]."),
    click.option("--namespace", help="Prefix of every key, topic and consumer group."),
)
listening_flags = together(
    click.option("--host", help="Address to listen on. Beyond loopback, API keys are needed."),
    click.option("--port", type=int, help="Port to listen on."),
)


def progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def counted(count: int, plural: str) -> str:
    return f"{count:,} {plural.removesuffix('s') if count == 1 else plural}"
