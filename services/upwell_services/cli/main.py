"""The `upwell` command. Each subcommand imports what it needs when it runs."""

from typing import Any

import click

from upwell.errors import UpwellError
from upwell_services.cli import bridge, doctor, evaluate, recommend, repair, services, transfer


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
        bridge.bridge_command,
        doctor.doctor_command,
        evaluate.evaluate_command,
        recommend.recommend_command,
        repair.backup_command,
        repair.dead_letters_command,
        repair.rebuild_command,
        repair.restore_command,
        services.consumer_command,
        services.demo_command,
        services.serve_command,
        services.up_command,
        services.worker_command,
        transfer.export_command,
        transfer.import_command,
    ],
)
@click.version_option(package_name="upwell")
def main() -> None:
    """A streaming recommender. Try `upwell demo`."""
