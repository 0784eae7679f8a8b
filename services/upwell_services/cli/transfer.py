"""`upwell import` and `upwell export`."""

from __future__ import annotations

import functools
import tempfile
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import fields
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import click

from upwell.errors import UpwellError
from upwell.files.options import ReadOptions
from upwell_services.cli.common import connection_flags

if TYPE_CHECKING:
    from rich.progress import Progress

    from upwell.files.reader import Reading, Reject
    from upwell.messages import Kind
    from upwell.settings import Settings

_SAMPLES = 3
_REJECTS_SHOWN = 10
_KIND = click.argument("kind", type=click.Choice(["events", "items", "users"]))


def _pairs(_context: click.Context, flag: click.Option, given: tuple[str, ...]) -> dict[str, str]:
    pairs = [pair.partition("=") for pair in given]
    if not all(left.strip() and right.strip() for left, _, right in pairs):
        raise click.BadParameter(f"write it as {flag.metavar}")
    return {left.strip(): right.strip() for left, _, right in pairs}


def _names(_context: click.Context, _flag: click.Option, given: str | None) -> list[str]:
    if given is not None and not given.strip(", "):
        raise click.BadParameter("list the columns, as in user_id,item_id,rating")
    return given.split(",") if given else []


def _separator(_context: click.Context, _flag: click.Option, given: str | None) -> str | None:
    if given in ("", '"', "\n", "\r"):
        raise click.BadParameter(f"{given!r} cannot separate values")
    return "\t" if given in ("tab", "\\t") else given


_FILE_FLAGS = (
    click.option(
        "--column",
        multiple=True,
        metavar="FIELD=NAME",
        callback=_pairs,
        help="The column that holds a field, as in user_id=Shopper. Repeatable.",
    ),
    click.option("--ignore", multiple=True, metavar="NAME", help="Leave a column out. Repeatable."),
    click.option(
        "--names", metavar="A,B,...", callback=_names, help="The columns of a file with no header."
    ),
    click.option("--type", metavar="TYPE", help="One event type for every row."),
    click.option(
        "--map-type",
        multiple=True,
        metavar="THEIRS=OURS",
        callback=_pairs,
        help="Rename an event type, as in transaction=buy. Repeatable.",
    ),
    click.option("--time-zone", metavar="ZONE", help="Of times that have none.  [default: UTC]"),
    click.option("--date-format", metavar="FORMAT", help="Such as %d/%m/%Y; or epoch, or excel."),
    click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark."),
    click.option(
        "--list-separator",
        default=ReadOptions.list_separator,
        show_default=True,
        callback=_separator,
        help="Between the values of a list.",
    ),
    click.option(
        "--format",
        type=click.Choice(["csv", "jsonl", "parquet"]),
        help="Where the extension does not say.",
    ),
    click.option("--separator", callback=_separator, help="Between the cells of a CSV file."),
    click.option(
        "--skip", type=click.IntRange(0), default=0, metavar="N", help="CSV lines to pass over."
    ),
    click.option("--encoding", default=ReadOptions.encoding, help="Of text.  [default: UTF-8]"),
)


def file_flags(command: Callable[..., None]) -> Callable[..., None]:
    """The flags that describe files. The command gets them as one argument, `options`."""

    @functools.wraps(command)
    def with_options(**flags: Any) -> None:
        options = ReadOptions(**{each.name: flags.pop(each.name) for each in fields(ReadOptions)})
        command(options=options, **flags)

    decorated: Callable[..., None] = with_options
    for flag in reversed(_FILE_FLAGS):
        decorated = flag(decorated)
    return decorated


class RejectLog:
    """Keeps the first rejected rows to show. Once there are more, all of them go to a file."""

    def __init__(self) -> None:
        self.count = 0
        self._first: list[Reject] = []
        self._file: IO[str] | None = None

    def add(self, rejects: list[Reject]) -> None:
        self.count += len(rejects)
        if self.count > _REJECTS_SHOWN:
            if self._file is None:
                self._file = tempfile.NamedTemporaryFile(  # noqa: SIM115 (closed by `report`)
                    "w",
                    encoding="utf-8",
                    errors="backslashreplace",
                    prefix="upwell-rejected-",
                    suffix=".txt",
                    delete=False,
                )
                self._file.writelines(f"{reject}\n" for reject in self._first)
            self._file.writelines(f"{reject}\n" for reject in rejects)
        self._first += rejects[: _REJECTS_SHOWN - len(self._first)]

    def report(self) -> None:
        for reject in sorted(self._first):
            click.echo(f"Rejected {reject}", err=True)
        if self._file:
            self._file.close()
            click.echo(f"All {self.count:,} rejected rows are in {self._file.name}", err=True)


@click.command("import")
@_KIND
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option("--dry-run", is_flag=True, help="Show how the files are read, and publish nothing.")
@file_flags
@connection_flags
def import_command(
    kind: Kind, files: tuple[Path, ...], dry_run: bool, options: ReadOptions, **flags: Any
) -> None:
    """Publish CSV, JSON Lines or Parquet files, and wait until they are applied.

    Good rows are taken even if others are rejected; the exit status is then 1.
    """
    from upwell.files.reader import read_files
    from upwell.settings import load_settings

    settings = load_settings(**flags)
    rejects = RejectLog()
    with ExitStack() as stack:
        with progress_bar() as progress:
            task = progress.add_task("Reading", total=sum(file.stat().st_size for file in files))
            reading = stack.enter_context(
                read_files(
                    kind, files, options, settings, lambda n: progress.update(task, completed=n)
                )
            )
        _describe(kind, reading)
        stack.callback(rejects.report)
        if dry_run:
            outcome = _rehearse(kind, reading, rejects)
        else:
            outcome = _publish(kind, reading, rejects, settings)
    click.echo(f"{outcome} Rejected: {rejects.count:,}.")
    if rejects.count:
        raise click.exceptions.Exit(1)


@click.command("export")
@_KIND
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@connection_flags
def export_command(kind: Kind, file: Path, **flags: Any) -> None:
    """Write what is stored to a .jsonl, .csv or .parquet file that `import` reads."""
    from upwell.export import stored
    from upwell.files.writer import format_for, write_file
    from upwell.settings import load_settings
    from upwell_services.cli.session import session

    format_for(file)  # a wrong name fails before any server is started
    with session(load_settings(**flags), consume=False) as connection, progress_bar() as progress:
        messages = progress.track(stored(connection.store, kind), description="Exporting")
        count = write_file(kind, messages, file)
    click.echo(f"Exported {_counted(count, kind)} to {file}.")


def progress_bar() -> Progress:
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    return Progress(console=console, transient=True, disable=not console.is_terminal)


def _describe(kind: Kind, reading: Reading) -> None:
    previous = None
    for path, layout in zip(reading.paths, reading.layouts, strict=True):
        if layout == previous:
            click.echo(f"{path}: likewise")
            continue
        previous = layout
        rows = dict(layout.fields)
        if layout.spare:
            holder = "context" if kind == "events" else "attributes"
            rows[holder] = ", ".join(filter(None, [rows.get(holder), *layout.spare]))
        click.echo(path)
        for field, column in rows.items():
            click.echo(f"  {field:<17} <- {column}")
        for note in layout.notes:
            click.echo(f"  {note}")


def _rehearse(kind: Kind, reading: Reading, rejects: RejectLog) -> str:
    import orjson

    from upwell.messages import with_readable_times

    samples: list[bytes] = []
    types: Counter[str] = Counter()
    with progress_bar() as progress:
        task = progress.add_task("Checking", total=reading.total)
        for batch in reading:
            samples += batch.payloads[: _SAMPLES - len(samples)]
            rejects.add(batch.rejects)
            if kind == "events":
                types.update(reading.parser.parse(payload)["type"] for payload in batch.payloads)
            progress.advance(task, len(batch.payloads) + len(batch.rejects))
    for payload in samples:
        click.echo(orjson.dumps(with_readable_times(reading.parser.parse(payload))).decode())
    by_type = ", ".join(f"{count:,} {name}" for name, count in types.most_common())
    good = _counted(reading.total - rejects.count, kind)
    return f"Dry run: would import {good}{f' ({by_type})' if types else ''}."


def _publish(kind: Kind, reading: Reading, rejects: RejectLog, settings: Settings) -> str:
    from upwell.delivery import Delivery
    from upwell_services.cli.session import session

    with session(settings, consume=True) as connection, progress_bar() as progress:
        delivery = Delivery(connection, kind)
        task = progress.add_task("Publishing", total=reading.total)
        for batch in reading:
            rejects.add(batch.rejects)
            if batch.payloads:
                delivery.send(batch.payloads)
            progress.advance(task, len(batch.payloads) + len(batch.rejects))
        sent = reading.total - rejects.count
        task = progress.add_task("Applying", total=sent)
        receipt = delivery.wait(lambda applied: progress.update(task, completed=applied))
    new = sent - receipt.duplicates - receipt.too_old - receipt.rejected
    outcome = f"Imported {_counted(new, kind)}."
    if kind == "events":
        outcome += f" Duplicates: {receipt.duplicates:,}."
    if receipt.too_old:
        outcome += f" Older than their user's trimmed or erased history: {receipt.too_old:,}."
    if receipt.rejected:
        raise UpwellError(
            f"{outcome} The consumer, whose settings differ from this command's, rejected "
            f"{receipt.rejected:,}; the dead letters give the reasons."
        )
    return outcome


def _counted(count: int, kind: Kind) -> str:
    return f"{count:,} {kind.removesuffix('s') if count == 1 else kind}"
