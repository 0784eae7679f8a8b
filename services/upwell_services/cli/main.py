"""The `upwell` command. Each subcommand imports what it needs when it runs."""

from typing import Any

import click

from upwell.errors import UpwellError
from upwell_services.cli.bridge import bridge_command
from upwell_services.cli.doctor import doctor_command
from upwell_services.cli.evaluate import evaluate_command
from upwell_services.cli.recommend import recommend_command
from upwell_services.cli.repair import (
    backup_command,
    dead_letters_command,
    rebuild_command,
    restore_command,
)
from upwell_services.cli.services import consumer_command, serve_command, worker_command
from upwell_services.cli.stack import demo_command, up_command
from upwell_services.cli.transfer import export_command, import_command


class _Group(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UpwellError as error:
            raise click.ClickException(str(error)) from None


@click.group(
    "upwell",
    cls=_Group,
    commands=[
        *(demo_command, up_command, consumer_command, worker_command, serve_command),
        bridge_command,
        *(import_command, export_command, recommend_command, evaluate_command),
        *(dead_letters_command, rebuild_command, backup_command, restore_command),
        doctor_command,
    ],
)
@click.version_option(package_name="upwell")
def main() -> None:
    """A streaming recommender. Try `upwell demo`."""
