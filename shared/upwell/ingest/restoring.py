"""Loads a backup, and mends what was in motion while it was being taken."""

from pathlib import Path

import numpy as np

from upwell.bus.base import Bus
from upwell.bus.streams import StreamsBus
from upwell.ingest.merging import move_history
from upwell.ingest.migration import convert
from upwell.schema.layout import FORMAT, OFFSET_BITS, RECORD, Runs, first_position
from upwell.settings import Settings
from upwell.store.backup import load_backup
from upwell.store.logs import History
from upwell.store.marks import Marks
from upwell.store.store import Store


def restore_record(store: Store, bus: Bus, path: Path, settings: Settings) -> None:
    """Everything but the counts and the models. `bus` is the one in use from now on."""
    stored_format = load_backup(store.server, path)
    store.items.reindex()
    store.types.reindex()
    if stored_format < FORMAT:
        convert(store, settings)
    store.catch_up(store.state())
    stream, offsets = StreamsBus(store.server), store.counts.all_applied()
    stream.mend_ends(offsets)
    replayed = bus.backlog(offsets).keys() | stream.backlog(offsets).keys()
    ends = _settle_logs(store)
    # No replay will count the events that were copied from a bus that is now left behind.
    store.counts.start_at(
        {
            source: max(offset, ends.get(first_position(source), 0))
            for source, offset in offsets.items()
            if source not in replayed
        }
    )


def _settle_logs(store: Store) -> dict[int, int]:
    """Finish the merges and erasures that the marks show, since those were copied last.

    Returns the offset past each partition's last stored event, by the partition's first position.
    """
    ends: dict[int, int] = {}
    for page in store.logs.scan(with_notes=False):
        opened = store.logs.open([history.owner for history in page], with_logs=False)
        for index, marks in opened.marked.items():
            if marks.erased(page[index].records).any():
                store.logs.change(page[index].owner, _without_erased)
            if marks.accounts:
                move_history(store, page[index].owner)
        positions = Runs.of([history.log for history in page], RECORD).entries["position"]
        firsts = positions >> OFFSET_BITS << OFFSET_BITS
        for first in np.unique(firsts).tolist():
            end = int(positions[firsts == first].max()) - first + 1
            ends[first] = max(ends.get(first, 0), end)
    return ends


def _without_erased(history: History, marks: Marks) -> tuple[History, Marks]:
    return history.only(~marks.erased(history.records)), marks
