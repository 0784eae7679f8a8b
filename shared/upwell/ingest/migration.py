"""Brings a namespace from format 1 to format 2. It may be stopped anywhere, and run again.

Only the record is converted: logs, marks and documents. The counts are then made again from it, so
their layout may change with no code here.
"""

import logging
import math
from itertools import chain

import numpy as np
import orjson
from xxhash import xxh32_intdigest

from upwell.base.arrays import Array
from upwell.base.paging import pages_of
from upwell.bus.streams import holding_the_stream
from upwell.feedback import agreement
from upwell.ingest.rebuild import recount
from upwell.ingest.records import to_records, visitor_field
from upwell.schema import layout
from upwell.schema.conditions import ITEM_TIMES
from upwell.schema.documents import DESCRIBED, current, is_live
from upwell.schema.messages import FIRST_REAL_MILLISECOND, Message, now_ms
from upwell.schema.owners import Owner
from upwell.settings import Settings
from upwell.store.format_1 import OLD_RECORD, Format1, NewMarks, OldGuard, OldHistory
from upwell.store.logs import History
from upwell.store.marks import Erasure, Marks
from upwell.store.store import Store

log = logging.getLogger(__name__)

_USERS_A_REPORT = 100_000


class _FirstTicks:
    """Format 1 gave the events of one instant a tick each. They now share the first."""

    def __init__(self, store: Store, old: Format1) -> None:
        # Logs that a stopped run converted are read too, so that the answers stay the same.
        pages = chain(
            (layout.Runs.of([own.log for own in page], OLD_RECORD) for page in old.histories()),
            (
                layout.Runs.of([own.log for own in page], layout.RECORD)
                for page in store.logs.scan(with_notes=False)
            ),
        )
        parts = [np.full((2, 1), np.iinfo(np.int64).max)]  # so that every search finds a place
        for records, _ in pages:
            stamped = records[records["flags"] & layout.STAMPED > 0]
            parts.append(np.array([stamped["time"], stamped["tick"]]))
        times, ticks = np.hstack(parts)
        order = np.argsort(ticks)
        self._times, firsts = np.unique(times[order], return_index=True)
        self._ticks = ticks[order[firsts]]

    def of(self, records: Array) -> Array:
        places = self._times.searchsorted(records["time"])
        ties = (records["flags"] & layout.STAMPED > 0) & (self._times[places] == records["time"])
        return np.where(ties, self._ticks[places], records["tick"])


def migrate(store: Store, settings: Settings) -> None:
    """One process does it, and the others wait."""
    log.warning("This namespace is in format 1. It is being migrated to format 2.")
    with holding_the_stream(store.server).awaited():
        if store.stored_format() == layout.FORMAT:
            return
        with store.migrating(1):
            Format1(store.server).move_offsets(bar_old_consumers=True)
            convert(store, settings)
            store.catch_up(state := store.state())
            store.counts.drop_rows(range(len(store.items.names)))  # to make room for the new ones
            total = recount(store, agreement.as_agreed(settings, state.learning))
    log.warning("Migrated %s events to format 2.", f"{total:,}")


def convert(store: Store, settings: Settings) -> None:
    old = Format1(store.server)
    old.move_offsets(bar_old_consumers=False)
    for table in (store.items, store.types):
        table.restore()
        table.catch_up()
    for guards in old.guards():
        converted = list(map(_marks_of, guards))
        if any(each.of_account.was_erased for each in converted):
            store.note_erasure()
        old.replace_guards(converted)
    done, first_ticks = 0, _FirstTicks(store, old)
    for histories in old.histories():
        for history in histories:
            _readmit_lasting_acts(store, history, settings.events_per_user)
        old.replace_histories(_split(store, histories, first_ticks))
        if done % _USERS_A_REPORT + len(histories) >= _USERS_A_REPORT:
            log.info("Converted the logs of %s users", f"{done + len(histories):,}")
        done += len(histories)
    old.drop_indexes()
    _convert_items(store)
    profiles = map(current, store.profiles.scan())
    store.profiles.note_attributes({name for own in profiles for name in own.get("attributes", ())})


def _marks_of(guard: OldGuard) -> NewMarks:
    """A digest does not tell whether its id is an account's, so both kinds get its times.

    An erasure left a blank profile for a visitor too, which would now make it an account.
    """
    layers = orjson.loads(guard.profile or b"[]")
    erased_at = max((time for time, _, own in layers if "deleted" in own), default=layout.NEVER)
    horizon = guard.horizon if guard.horizon > erased_at else layout.NEVER
    times = Marks((horizon,) * layout.ALLOWANCES, Erasure(erased_at))
    accounts = tuple((since, account) for since, account in guard.accounts)
    unlinked_at = now_ms() if accounts and not accounts[-1][1] else None
    return NewMarks(
        guard.digest,
        times._replace(visitors=tuple(guard.visitors)),
        times._replace(accounts=accounts, unlinked_at=unlinked_at),
        drops_profile=not is_live(current(guard.profile)),
    )


def _readmit_lasting_acts(store: Store, history: OldHistory, limit: int) -> None:
    """Buys and ratings that lighter events pushed out of a full log may be sent again."""

    def lifted(marks: Marks) -> Marks:
        horizons = list(marks.horizons)
        horizons[layout.LASTING_ACTS] = layout.NEVER
        return marks._replace(horizons=tuple(horizons))

    records = np.frombuffer(history.log, OLD_RECORD)
    if (
        len(records) >= limit
        and (layout.allowances_of(records) == layout.LASTING_ACTS).mean() < 0.5
    ):
        for is_visitor in (False, True):
            store.logs.change_marks(Owner(history.user, is_visitor), lifted)


def _split(
    store: Store, histories: list[OldHistory], first_ticks: _FirstTicks
) -> list[tuple[OldHistory, list[History]]]:
    """Make each record again from its event, in the log of the account or of the visitor."""
    old = layout.Runs.of([history.log for history in histories], OLD_RECORD)
    marks = store.logs.marks([Owner(history.user) for history in histories])
    types = [*layout.BUILT_IN_TYPES, *store.types.names]
    events = [
        event
        for history, own in zip(histories, marks, strict=True)
        for event in _events_of(history, own.visitors, store.items.names, types)
    ]
    brought = np.array([event.pop("brought", False) for event in events], np.bool_)
    was = old.entries
    _, _, records, _, notes = to_records(
        events, was["position"], was["time"], store.items, store.types
    )
    for kept in ("time", "segments"):
        records[kept] = was[kept]
    records["tick"] = first_ticks.of(was)
    records["flags"][brought] |= layout.BY_SESSION_ID
    by_visitor, converted = was["flags"] & layout.BY_VISITOR > 0, []
    for number, history in enumerate(histories):
        places, parts = np.arange(*old.starts[number : number + 2]), []
        for is_visitor in (False, True):
            if len(own := places[by_visitor[places] == is_visitor]):
                lines = b"".join([notes.get(place, b"") for place in own.tolist()])
                parts.append(
                    History(Owner(history.user, is_visitor), records[own].tobytes(), lines)
                )
        converted.append((history._replace(active_at=history.active_at or now_ms()), parts))
    return converted


def _events_of(
    history: OldHistory, visitors: tuple[str, ...], items: list[str], types: list[str]
) -> list[Message]:
    """As they were sent. One that a session `brought` in a merge gets that session's id back."""
    sessions = {xxh32_intdigest(visitor.encode()): visitor for visitor in visitors}
    notes, events = iter(history.notes.splitlines()), []
    records = np.frombuffer(history.log, OLD_RECORD)
    for time, item, value, session, code, flags in records[
        ["time", "item", "value", "session", "type", "flags"]
    ].tolist():
        owner = visitor_field(flags) if flags & layout.BY_VISITOR else "user_id"
        event: Message = {owner: history.user, "item_id": items[item], "type": types[code]}
        if flags & layout.STAMPED and time >= FIRST_REAL_MILLISECOND:
            event["timestamp"] = time
        if not math.isnan(value):
            event["value"] = value
        if flags & layout.NOTED:  # notes that had outgrown a Redis string lack their last lines
            event |= orjson.loads(next(notes, b"{}"))
        if session in sessions and "session_id" not in event:
            event |= {"session_id": sessions[session], "brought": True}
        events.append(event)
    return events


def _convert_items(store: Store) -> None:
    documents = store.catalogue.scan(range(len(store.items.names)))
    changes = ((item, old, new) for item, old in documents if (new := _item_of(old)) != old)
    for page in pages_of(changes, 500):
        items, read, converted = zip(*page, strict=True)
        store.catalogue.swap(items, list(read), list(converted))


def _item_of(document: bytes) -> bytes:
    layers = orjson.loads(document)
    if len(layers) > 1 and "deleted" in layers[0][2]:
        layers[-1][2][DESCRIBED] = True  # any change brought an item back, and it stays so
    for _, _, fields in layers:
        for name in ITEM_TIMES:
            if (fields.get(name) or 0) < FIRST_REAL_MILLISECOND:
                fields[name] = None
    return orjson.dumps(layers)
