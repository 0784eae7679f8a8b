"""The steps of `upwell import`: read the files, say how, and then publish or rehearse."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import click
import orjson

from upwell.engine.delivery import Delivery
from upwell.errors import UpwellError
from upwell.files.options import ReadOptions
from upwell.files.reader import Reading, read_files
from upwell.schema.messages import Kind, with_readable_times
from upwell.settings import Settings
from upwell_services.cli.common import counted, progress_bar
from upwell_services.cli.rejects import RejectLog
from upwell_services.cli.session import consumer_for, session

_SAMPLES = 3
_OUTCOMES = {
    "too_old": "Older than their user's trimmed or erased history",
    "deleted": "Left deleted, having no title",
    "trimmed": "Older events dropped, past their user's allowance",
}


def import_files(
    kind: Kind, files: Sequence[Path], options: ReadOptions, settings: Settings, *, dry_run: bool
) -> None:
    rejects = RejectLog()
    with ExitStack() as stack:
        # First, so that a consumer of our own loads its kernels while the files are read.
        check_consumer = None if dry_run else stack.enter_context(consumer_for(settings))
        with progress_bar() as progress:
            task = progress.add_task("Reading", total=sum(file.stat().st_size for file in files))
            reading = stack.enter_context(
                read_files(
                    kind, files, options, settings, lambda n: progress.update(task, completed=n)
                )
            )
        _describe(kind, reading)
        stack.callback(rejects.report)
        if check_consumer:
            connection = stack.enter_context(session(settings))
            outcome = _publish(kind, reading, rejects, Delivery(connection, kind, check_consumer))
        else:
            outcome = _rehearse(kind, reading, rejects)
    click.echo(f"{outcome} Rejected: {rejects.count:,}.")
    if rejects.count:
        raise click.exceptions.Exit(1)


def _describe(kind: Kind, reading: Reading) -> None:
    previous = None
    for path, layout in zip(reading.paths, reading.layouts, strict=True):
        if layout == previous:
            click.echo(f"{path}: likewise")
            continue
        previous = layout
        rows = dict(layout.fields)
        if layout.spare:
            holder = "context" if kind == "events" else "attributes"
            rows[holder] = ", ".join(filter(None, [rows.get(holder), *layout.spare]))
        click.echo(path)
        for field, column in rows.items():
            click.echo(f"  {field:<17} <- {column}")
        for note in layout.notes:
            click.echo(f"  {note}")


def _each_batch(
    reading: Reading, rejects: RejectLog, activity: str, take: Callable[[list[bytes]], None]
) -> None:
    with progress_bar() as progress:
        task = progress.add_task(activity, total=reading.total)
        for batch in reading:
            rejects.add(batch.rejects)
            take(batch.payloads)
            progress.advance(task, len(batch.payloads) + len(batch.rejects))


def _rehearse(kind: Kind, reading: Reading, rejects: RejectLog) -> str:
    samples: list[bytes] = []
    types: Counter[str] = Counter()

    def tally(payloads: list[bytes]) -> None:
        samples.extend(payloads[: _SAMPLES - len(samples)])
        if kind == "events":
            types.update(reading.parser.parse(payload)["type"] for payload in payloads)

    _each_batch(reading, rejects, "Checking", tally)
    for payload in samples:
        click.echo(orjson.dumps(with_readable_times(reading.parser.parse(payload))).decode())
    by_type = ", ".join(f"{count:,} {name}" for name, count in types.most_common())
    good = counted(reading.total - rejects.count, kind)
    return f"Dry run: would import {good}{f' ({by_type})' if types else ''}."


def _publish(kind: Kind, reading: Reading, rejects: RejectLog, delivery: Delivery) -> str:
    _each_batch(reading, rejects, "Publishing", delivery.send)
    sent = reading.total - rejects.count
    with progress_bar() as progress:
        task = progress.add_task("Applying", total=sent)
        receipt = delivery.wait(lambda applied: progress.update(task, completed=applied))
    new = sent - receipt.duplicates - receipt.too_old - receipt.deleted - receipt.rejected
    outcome = f"Imported {counted(new, kind)}."
    if kind == "events":
        outcome += f" Duplicates: {receipt.duplicates:,}."
    for name, phrase in _OUTCOMES.items():
        if count := getattr(receipt, name):
            outcome += f" {phrase}: {count:,}."
    if receipt.rejected:
        raise UpwellError(
            f"{outcome} The consumer, whose settings differ from this command's, rejected "
            f"{receipt.rejected:,}; the dead letters give the reasons."
        )
    return outcome
