"""The commands that mend a namespace: dead letters, rebuild, backup and restore."""

from pathlib import Path
from typing import Any

import click

from upwell.errors import UpwellError
from upwell_services.cli.common import FILE_TO_READ, FILE_TO_WRITE, connection_flags


@click.command("dead-letters")
@click.option("--replay", is_flag=True, help="Send again those that the settings now accept.")
@connection_flags
def dead_letters_command(replay: bool, **flags: Any) -> None:
    """Print the refused messages with their reasons, as JSON Lines."""
    import orjson

    from upwell.bus.dead_letters import revived
    from upwell.bus.erased_letters import screened
    from upwell.engine.delivery import Delivery
    from upwell.settings import load_settings
    from upwell_services.cli.session import consumer_for, session

    settings = load_settings(**flags)
    if not replay:
        with session(settings) as connection:
            for letter in screened(connection.bus.dead_letters(), connection.store.logs):
                click.echo(orjson.dumps(letter))
        return
    with consumer_for(settings) as check_consumer, session(settings) as connection:
        letters = screened(connection.bus.dead_letters(), connection.store.logs)
        payloads, still_bad = revived(letters, settings)
        rejected = 0
        for kind, own in payloads.items():
            delivery = Delivery(connection, kind, check_consumer)
            delivery.send(own)
            rejected += delivery.wait().rejected
    click.echo(f"Replayed {sum(map(len, payloads.values())):,}. Still refused: {still_bad:,}.")
    if rejected:
        raise UpwellError(
            f"The consumer refused {rejected:,} again. Restart it with these settings."
        )


@click.command("rebuild")
@connection_flags
def rebuild_command(**flags: Any) -> None:
    """Count the stored events again with these settings, while lists go on being served."""
    from rich.console import Console

    from upwell.ingest.rebuild import rebuild
    from upwell.settings import load_settings
    from upwell_services.cli.session import session
    from upwell_services.worker.service import work_once

    settings = load_settings(**flags)
    with session(settings) as connection, Console(stderr=True).status("Counting") as status:
        total = rebuild(connection.store, settings, lambda done: status.update(f"Counted {done:,}"))
        status.update("Refreshing the models")
        work_once(connection)
    click.echo(f"Rebuilt from {total:,} events.")


@click.command("backup")
@click.argument("file", type=FILE_TO_WRITE)
@connection_flags
def backup_command(file: Path, **flags: Any) -> None:
    """Copy the namespace to FILE, while it runs."""
    from upwell.bus.streams import holding_the_stream
    from upwell.engine.scrubbing import drop_erased_letters
    from upwell.files.writer import replacing
    from upwell.ingest.rebuild import save_first_arrivals
    from upwell.settings import load_settings
    from upwell.store.backup import write_backup
    from upwell_services.cli.session import session

    with session(load_settings(**flags)) as connection:
        lease = holding_the_stream(connection.store.server)
        with lease.awaited(), replacing(file) as draft:
            drop_erased_letters(connection.store)
            save_first_arrivals(connection.store)
            write_backup(connection.store, draft)
            draft.chmod(0o600)
    click.echo(f"Backed up to {file}.")


@click.command("restore")
@click.argument("file", type=FILE_TO_READ)
@connection_flags
def restore_command(file: Path, **flags: Any) -> None:
    """Load a backup into an empty namespace, on any Redis and either bus."""
    from upwell.bus.streams import StreamsBus
    from upwell.ingest.ingest import Ingest
    from upwell.ingest.rebuild import rebuild
    from upwell.ingest.restoring import restore_record
    from upwell.settings import load_settings
    from upwell.store.backup import check_backup
    from upwell_services.cli.session import session
    from upwell_services.consumer.service import drain
    from upwell_services.worker.service import work_once

    settings = load_settings(**flags)
    check_backup(file)
    with session(settings, create=True) as connection:
        store = connection.store
        if store.heartbeats.alive("consumer") or store.heartbeats.alive("serving"):
            raise UpwellError("Stop this namespace's services before restoring into it.")
        with store.restoring():
            restore_record(store, connection.bus, file, settings)
            total = rebuild(store, settings)
            # What was on the stream but not applied, even if the bus is Kafka from now on.
            stream = StreamsBus(store.server)
            drain(store, stream, Ingest(store, settings, stream.bury))
        work_once(connection)
    click.echo(f"Restored {total:,} events.")
