"""The flags that describe files, for `upwell import` and `upwell evaluate`."""

import functools
from dataclasses import fields
from typing import Any

import click

from upwell.files.options import ReadOptions
from upwell_services.cli.common import Command, together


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


_flags = together(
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


def file_flags(command: Command) -> Command:
    """The command gets them as one argument, `options`."""

    @functools.wraps(command)
    def with_options(**flags: Any) -> None:
        options = ReadOptions(**{each.name: flags.pop(each.name) for each in fields(ReadOptions)})
        command(options=options, **flags)

    return _flags(with_options)
