import shutil
import tempfile
from pathlib import Path

import click

from tests.faults.deployment import Deployment, ProxiedBroker
from tests.faults.kinds import ROUND
from tests.faults.launcher import REMOVALS
from tests.faults.run import run

KINDS = {fault.__name__: fault for fault in ROUND}


@click.command()
@click.option("--faults", default=200, type=click.IntRange(1), show_default=True)
@click.option("--seed", default=1, type=click.IntRange(0), show_default=True)
@click.option("--only", multiple=True, type=click.Choice(list(KINDS)), help="A fault to keep.")
@click.option("--skip", multiple=True, type=click.Choice(list(KINDS)), help="A fault to leave out.")
@click.option(
    "--without", multiple=True, type=click.Choice(list(REMOVALS)), help="A protection to take out."
)
def main(faults, seed, only, skip, without):
    """Break Upwell at random, then check that it lost and doubled nothing."""
    mix = {KINDS[name]: ROUND[KINDS[name]] for name in only or KINDS if name not in skip}
    if not mix:
        raise click.UsageError("--skip leaves no fault.")
    folder = Path(tempfile.mkdtemp(prefix="upwell-faults-"))
    click.echo(f"Logs and data are in {folder}, and stay there if the run fails.")
    with (
        ProxiedBroker(folder / "kafka") as broker,
        Deployment(folder, broker, seed, without) as site,
    ):
        run(site, mix, faults, seed)
    shutil.rmtree(folder)


main()
