"""`upwell recommend`."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from upwell_services.cli.common import FILE_TO_WRITE, connection_flags, counted, progress_bar

if TYPE_CHECKING:
    from upwell.engine.mirror import Mirror
    from upwell.schema.queries import Query

_OPTIONS = ("n", "category", "scenario", "strategy", "fields", "explain")


@click.command("recommend")
@click.argument("user", required=False)
@click.option(
    "--all",
    "file",
    type=FILE_TO_WRITE,
    help="Write every account's list to this .jsonl or .csv file.",
)
@click.option("--visitors", is_flag=True, help="With --all: visitors too.")
@click.option("-n", "--n", type=int, help="How many items.  [default: the scenario's, or 10]")
@click.option("--category", multiple=True, help="Only items in this category.")
@click.option("--scenario", help="A named set of options from the settings.")
@click.option("--strategy", help="One strategy, in place of the switch.")
@click.option("--fields", metavar="A,B,...", help="Item fields to include, as in title,url,price.")
@click.option("--explain", is_flag=True, help="Give the reasons for each item.")
@connection_flags
def recommend_command(user: str | None, file: Path | None, visitors: bool, **flags: Any) -> None:
    """Show a user's list as a table, or write everyone's to a file."""
    if (user is None) == (file is None):
        raise click.UsageError("Give either USER or --all FILE.")
    if visitors and file is None:
        raise click.UsageError("--visitors goes with --all.")

    from upwell.engine.mirror import Mirror
    from upwell.schema.queries import Query, validated
    from upwell.settings import load_settings
    from upwell_services.cli.session import session

    given = {name: flags.pop(name) for name in _OPTIONS}
    given["category"] = list(given["category"])
    # Only what was given, so that a scenario's own options hold.
    options = {name: value for name, value in given.items() if value}
    if given["n"] is not None:
        options["n"] = given["n"]
    if file is None:
        options = {"fields": "title", "user_id": user} | options
    else:
        from upwell.files.lists import list_format

        list_format(file)  # a wrong name fails before any server is started
    query, settings = validated(Query, options), load_settings(**flags)
    with session(settings) as connection:
        mirror = Mirror(connection.store, settings)
        mirror.catch_up(connection.store.state())
        mirror.install(mirror.load_new_models())
        if file is None:
            _show(mirror, query)
        else:
            _write_all(mirror, query, file, visitors)


def _write_all(mirror: Mirror, query: Query, file: Path, visitors: bool) -> None:
    from upwell.engine.bulk import audience, lists_for
    from upwell.files.lists import write_lists

    with progress_bar() as progress:
        users = audience(mirror.store, visitors=visitors)
        lists = lists_for(mirror, progress.track(users, description="Recommending"), query)
        write_lists(lists, _columns(mirror, query), file)
    click.echo(f"Wrote {counted(len(users), 'lists')} to {file}.")


def _show(mirror: Mirror, query: Query) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from upwell.engine.recommender import recommend

    (answer,) = recommend(mirror, [query])
    if isinstance(answer, Exception):
        raise answer
    columns = _columns(mirror, query)
    headings = (Text(name.capitalize()) for name in columns)
    table = Table("#", "Item", caption=f"strategy: {answer['strategy']}")
    for heading in (*headings, Text("Score")):
        table.add_column(heading)
    for rank, item in enumerate(answer["items"], 1):
        texts = (_in_words(item.get(name, "")) for name in ("item_id", *columns))
        printable = ("".join(c if c.isprintable() else " " for c in text) for text in texts)
        table.add_row(str(rank), *map(Text, printable), f"{item['score']:.3f}")
    Console().print(table)


def _columns(mirror: Mirror, query: Query) -> list[str]:
    from upwell.schema.queries import overlaid

    if scenario := mirror.settings.scenarios.get(query.scenario or ""):
        query = overlaid(scenario, query)
    return [*(query.fields or ()), *(["reasons"] if query.explain else ())]


def _in_words(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(map(_in_words, value))
    if isinstance(value, Mapping):
        return ", ".join(f"{name}: {_in_words(part)}" for name, part in value.items())
    return str(value)
