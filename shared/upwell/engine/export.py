"""What is stored, as the messages that would store it again."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import orjson

from upwell.ingest.records import nameless_event_id, visitor_field
from upwell.schema import layout
from upwell.schema.documents import current, is_live
from upwell.schema.messages import Kind, Message, with_readable_times
from upwell.store.logs import History
from upwell.store.store import Person, Store


def stored(store: Store, kind: Kind) -> Iterator[Message]:
    if kind == "events":
        for page in store.logs.scan(with_notes=True):
            store.catch_up_names(store.state())
            for history in page:
                yield from events_of(history, store.items.names, store.types.names)
        return
    store.catch_up_names(store.state())
    if kind == "items":
        for item, document in store.catalogue.scan(range(len(store.items.names))):
            yield with_readable_times({"item_id": store.items.names[item]} | current(document))
    else:
        yield from map(with_readable_times, filter(is_live, map(current, store.profiles.scan())))


def everything_on(store: Store, person: Person) -> Message:
    """All that is held on one person. It leaves the store's own name tables alone."""
    own = Store(store.server)
    owner, _, profile = own.held_on(person)
    (history,), (marks,) = own.logs.histories([owner]), own.logs.marks([owner])
    items = sorted(set(history.records["item"].tolist()) - {layout.NO_ITEM})
    own.types.catch_up()
    fields = current(profile)
    return {
        "user_id": owner.id,
        "profile": with_readable_times(fields) if is_live(fields) else None,
        "merged_visitors": list(marks.visitors),
        "events": list(events_of(history, own.items.look_up(items), own.types.names)),
    }


def events_of(
    history: History, items: Sequence[str] | Mapping[int, str], configured_types: list[str]
) -> Iterator[Message]:
    """A user's events in the order of their arrival."""
    notes = iter(history.notes.splitlines())
    types = [*layout.BUILT_IN_TYPES, *configured_types]
    records = history.records
    columns = records[["time", "position", "item", "value", "type", "flags"]].tolist()
    # All at once: one by one, writing the times is most of this function's work.
    written = np.datetime_as_string(records["time"].astype("datetime64[ms]"), timezone="UTC")
    for (time, position, item, value, code, flags), moment in zip(
        columns, written.tolist(), strict=True
    ):
        owner = visitor_field(flags) if history.owner.is_visitor else "user_id"
        name = None if item == layout.NO_ITEM else items[item]  # the note then has it
        event = {owner: history.owner.id, "item_id": name, "type": types[code], "timestamp": moment}
        if not math.isnan(value):
            event["value"] = value
        if flags & layout.NAMELESS:
            event["event_id"] = nameless_event_id(time, position)
        if flags & layout.FROM_PAGE:
            event["page_trust"] = "none" if flags & layout.PRIVATE else "low"
        if flags & layout.NOTED:
            event |= with_readable_times(orjson.loads(next(notes)))
        yield event
