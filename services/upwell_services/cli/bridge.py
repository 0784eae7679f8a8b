"""`upwell bridge`."""

from typing import TYPE_CHECKING, Any, BinaryIO

import click

from upwell.errors import UpwellError
from upwell_services.cli.common import connection_flags

if TYPE_CHECKING:
    from upwell.settings import Settings


@click.command("bridge")
@click.option(
    "--dry-run",
    "sample",
    type=click.File("rb"),
    metavar="SAMPLE",
    help="Print what a .json or .jsonl file would become, and send nothing.",
)
@click.option("--mapping", help="The mapping or preset that the dry run uses.")
@connection_flags
def bridge_command(sample: BinaryIO | None, mapping: str | None, **flags: Any) -> None:
    """Turn your apps' own Kafka topics into events, items and users."""
    from upwell.base.running import stop_on_signals
    from upwell.settings import load_settings
    from upwell_services.listening import probes
    from upwell_services.log_format import start_logging

    if sample:
        _dry_run(sample, mapping, load_settings(**flags))
        return
    if mapping:
        raise click.UsageError("--mapping goes with --dry-run. The bridge runs every mapping.")
    stop, settings = stop_on_signals(), load_settings(**flags)
    start_logging("bridge")
    try:
        import faust  # noqa: F401
    except ModuleNotFoundError:
        raise UpwellError('The bridge needs its extra: pip install "upwell[bridge]"') from None
    from upwell.engine.connection import connect_service
    from upwell_services.bridge.service import bridge, source_topics

    source_topics(settings)  # a mistake shows before any wait for Redis
    with (
        probes(settings.host, settings.probe_port) as ready,
        connect_service(settings, stop) as connection,
    ):
        bridge(connection, stop, ready)


def _dry_run(sample: BinaryIO, name: str | None, settings: "Settings") -> None:
    import orjson

    from upwell.config.mappings import Mapping, presets
    from upwell.mapping.forwarding import totals
    from upwell.mapping.mapper import Mapper, Received

    choices = {preset: Mapping(preset=preset) for preset in presets()} | settings.mappings
    if name is None and len(settings.mappings) == 1:
        (name,) = settings.mappings
    if name not in choices:
        raise click.UsageError(f"Give --mapping, one of: {', '.join(choices)}.")
    is_lines = sample.name.endswith((".jsonl", ".ndjson"))
    payloads = filter(None, map(bytes.strip, sample)) if is_lines else [sample.read()]
    outcome = Mapper(choices[name], settings).map(map(Received, payloads))
    for kind, _, payload in outcome.messages:
        click.echo(orjson.dumps({kind: orjson.Fragment(payload)}))
    for unmapped in dict.fromkeys(outcome.unmapped):
        click.echo(orjson.dumps({"unmapped": unmapped}))
    for received, reason in outcome.rejects:
        message = (received.payload or b"").decode(errors="replace")
        click.echo(orjson.dumps({"rejected": reason, "message": message[:200]}))
    click.echo(", ".join(f"{n:,} {word}" for word, n in totals(outcome).items()), err=True)
    if outcome.rejects:
        raise SystemExit(1)
