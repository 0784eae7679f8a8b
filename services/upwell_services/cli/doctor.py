"""`upwell doctor`."""

import dataclasses
import json
import logging
from typing import Any

import click

from upwell.doctor.findings import Report, fault
from upwell.errors import UpwellError
from upwell_services.cli.common import connection_flags

_COLOURS = {"fault": "red", "warning": "yellow"}


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@click.option(
    "--wait",
    type=click.FloatRange(min=1),
    default=10,
    show_default=True,
    metavar="SECONDS",
    help="How long to watch a service that seems missing or stuck.",
)
@connection_flags
def doctor_command(as_json: bool, wait: float, **flags: Any) -> None:
    """Check a deployment and say what to fix. Changes nothing; exits 1 on a fault."""
    from upwell.doctor.examination import examine
    from upwell.settings import load_settings

    logging.getLogger("kafka").setLevel(logging.CRITICAL)  # its errors become findings
    try:
        settings = load_settings(**flags)
    except UpwellError as error:
        remedy = "Correct upwell.toml or the UPWELL_ variable; docs/settings.md lists them."
        report = Report([fault("settings-invalid", str(error), remedy)])
    else:
        report = examine(settings, wait)
    if as_json:
        click.echo(json.dumps({"healthy": report.healthy} | dataclasses.asdict(report)))
    else:
        _show(report)
    raise SystemExit(0 if report.healthy else 1)


def _show(report: Report) -> None:
    for finding in report.findings:
        label = click.style(finding.severity.upper(), fg=_COLOURS[finding.severity], bold=True)
        click.echo(f"{label} {finding.code}\n  {finding.problem}\n  To do: {finding.remedy}\n")
    for heading, names in (("Passed", report.passed), ("Not checked", report.skipped)):
        if names:
            click.echo(f"{heading}: {', '.join(names)}.")
    faults = sum(finding.severity == "fault" for finding in report.findings)
    click.echo(f"Faults: {faults}. Warnings: {len(report.findings) - faults}.")
