"""`upwell recommend`."""

from typing import Any

import click

from upwell_services.cli.common import connection_flags


@click.command("recommend")
@click.argument("user")
@click.option("-n", "--n", type=int, default=10, show_default=True, help="How many items.")
@click.option("--category", multiple=True, help="Only items in this category.")
@click.option("--strategy", help="One strategy, in place of the switch.")
@connection_flags
def recommend_command(
    user: str, n: int, category: tuple[str, ...], strategy: str | None, **flags: Any
) -> None:
    """Show a user's list as a table."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    from upwell.mirror.mirror import Mirror
    from upwell.pipeline.recommender import recommend
    from upwell.queries import Query, validated
    from upwell.settings import load_settings
    from upwell_services.cli.session import session

    settings = load_settings(**flags)
    options = {"n": n, "category": list(category), "strategy": strategy, "fields": "title"}
    query = validated(Query, options | {"user_id": user})
    with session(settings) as connection:
        mirror = Mirror(connection.store, settings)
        mirror.catch_up(connection.store.state())
        mirror.install(mirror.load_new_models())
        (answer,) = recommend(mirror, [query])
    if isinstance(answer, Exception):
        raise answer
    table = Table("#", "Item", "Title", "Score", caption=f"strategy: {answer['strategy']}")
    for rank, item in enumerate(answer["items"], 1):
        texts = (item["item_id"], str(item.get("title", "")))
        printable = ("".join(c if c.isprintable() else " " for c in text) for text in texts)
        table.add_row(str(rank), *map(Text, printable), f"{item['score']:.3f}")
    Console().print(table)
