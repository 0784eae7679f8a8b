"""`upwell import` and `upwell export`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from upwell.files.options import ReadOptions
from upwell_services.cli.common import (
    FILE_TO_READ,
    FILE_TO_WRITE,
    connection_flags,
    counted,
    progress_bar,
)
from upwell_services.cli.file_flags import file_flags

if TYPE_CHECKING:
    from upwell.schema.messages import Kind

_KIND = click.argument("kind", type=click.Choice(["events", "items", "users"]))


@click.command("import")
@_KIND
@click.argument("files", nargs=-1, required=True, type=FILE_TO_READ)
@click.option("--dry-run", is_flag=True, help="Show how the files are read, and publish nothing.")
@file_flags
@connection_flags
def import_command(
    kind: Kind, files: tuple[Path, ...], dry_run: bool, options: ReadOptions, **flags: Any
) -> None:
    """Publish CSV, JSON Lines or Parquet files, and wait until they are applied.

    Good rows are taken even if others are rejected; the exit status is then 1.
    """
    from upwell.settings import load_settings
    from upwell_services.cli.importing import import_files

    import_files(kind, files, options, load_settings(**flags), dry_run=dry_run)


@click.command("export")
@_KIND
@click.argument("file", type=FILE_TO_WRITE)
@connection_flags
def export_command(kind: Kind, file: Path, **flags: Any) -> None:
    """Write what is stored to a .jsonl, .csv or .parquet file that `import` reads."""
    from upwell.engine.export import stored
    from upwell.files.writer import format_for, write_file
    from upwell.settings import load_settings
    from upwell_services.cli.session import session

    format_for(file)  # a wrong name fails before any server is started
    with session(load_settings(**flags)) as connection, progress_bar() as progress:
        messages = progress.track(stored(connection.store, kind), description="Exporting")
        count = write_file(kind, messages, file)
    click.echo(f"Exported {counted(count, kind)} to {file}.")
