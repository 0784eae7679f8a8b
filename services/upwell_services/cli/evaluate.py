"""`upwell evaluate`."""

from pathlib import Path
from typing import Any

import click

from upwell.errors import UpwellError
from upwell.files.options import ReadOptions
from upwell_services.cli.common import FILE_TO_READ, Flag, progress_bar
from upwell_services.cli.file_flags import file_flags

_OUTPUT = click.Path(dir_okay=False, writable=True, allow_dash=True, path_type=Path)
_STDOUT = Path("-")


class _PlanOption(click.Option):
    """Looks its default up in `Plan` when it is needed, so that other commands load no NumPy."""

    def get_default(self, ctx: click.Context, call: bool = True) -> Any:
        from upwell.evaluation import Plan

        return getattr(Plan, str(self.name))


def _plan_flag(name: str, kind: type, text: str) -> Flag:
    return click.option(name, cls=_PlanOption, type=kind, show_default=True, help=text)


@click.command("evaluate")
@click.argument("files", nargs=-1, required=True, type=FILE_TO_READ)
@click.option("--items", multiple=True, type=FILE_TO_READ, help="A file of items. Repeatable.")
@click.option("--users", multiple=True, type=FILE_TO_READ, help="A file of users. Repeatable.")
@click.option(
    "--strategy",
    "strategies",
    multiple=True,
    metavar="NAME",
    help="Only this strategy; the switch is auto, and all enables every method. Repeatable.  "
    "[default: those enabled]",
)
@_plan_flag("-k", int, "The length of a list.")
@_plan_flag("--questions", int, "The most questions to ask.")
@_plan_flag("--start", float, "The share of the log learned before the first question.")
@_plan_flag("--end", float, "The share of the log after which it is ignored.")
@_plan_flag("--refresh-every", float, "The share of the log between two runs of the worker.")
@click.option(
    "--json",
    "json_file",
    is_flag=False,
    flag_value="-",
    type=_OUTPUT,
    help="Write JSON to a .json file or, with no file, in place of the tables.",
)
@click.option("--html", "html_file", type=_OUTPUT, help="Write a report with plots.")
@file_flags
def evaluate_command(
    files: tuple[Path, ...],
    items: tuple[Path, ...],
    users: tuple[Path, ...],
    json_file: Path | None,
    html_file: Path | None,
    options: ReadOptions,
    **plan: Any,
) -> None:
    """Replay a log of events and score each strategy on it. Needs no running service.

    The flags that describe files apply to the events; --encoding, --decimal, --list-separator and
    --time-zone also apply to items and users. If rows are rejected, the exit status is 1.
    """
    from upwell.evaluation import Plan, evaluate
    from upwell_services.cli.evaluate_tables import show
    from upwell_services.cli.rejects import RejectLog

    _check_outputs(json_file, html_file, [*files, *items, *users])
    conventions = ReadOptions(
        encoding=options.encoding,
        decimal=options.decimal,
        list_separator=options.list_separator,
        time_zone=options.time_zone,
    )
    rejects = RejectLog()
    click.get_current_context().call_on_close(rejects.report)
    with progress_bar() as progress:
        task = progress.add_task("Reading", total=None)
        report = evaluate(
            files,
            items,
            users,
            plan=Plan(**plan),
            options=options,
            item_options=conventions,
            user_options=conventions,
            on_progress=lambda done, total: progress.update(
                task, description="Replaying", completed=done, total=total
            ),
            on_rejects=rejects.add,
        )
    if _STDOUT not in (json_file, html_file):
        show(report)
    if json_file:
        _write(json_file, report.to_json())
    if html_file:
        _write(html_file, report.to_html())
    if rejects.count:
        raise click.exceptions.Exit(1)


def _check_outputs(json_file: Path | None, html_file: Path | None, inputs: list[Path]) -> None:
    """Before the replay, which can be long."""
    # In `--json monday.csv tuesday.csv`, the flag takes a log for its value.
    if json_file and json_file != _STDOUT and json_file.suffix.lower() != ".json":
        raise UpwellError(f"--json would write to {json_file}. Name a .json file, or use --json -")
    if json_file and json_file == html_file:
        raise UpwellError("--json and --html cannot write to the same place")
    for path in filter(None, (json_file, html_file)):
        if not path.parent.is_dir():
            raise UpwellError(f"Cannot write {path}: there is no folder {path.parent}")
        if path.exists() and any(map(path.samefile, inputs)):
            raise UpwellError(f"{path} is being evaluated. Write the report to another file")


def _write(path: Path, text: str) -> None:
    try:
        with click.open_file(path, "w", encoding="utf-8") as file:
            click.echo(text, file)
    except OSError as error:
        raise UpwellError(f"Cannot write {path}: {error.strerror}") from None
