"""What is stored, as the messages that would store it again."""

import math
from collections.abc import Iterator

import orjson

from upwell.documents import current, is_live
from upwell.learning.records import nameless_event_id
from upwell.messages import Kind, Message, with_readable_times
from upwell.store import layout
from upwell.store.logs import History
from upwell.store.store import Store


def stored(store: Store, kind: Kind) -> Iterator[Message]:
    if kind == "events":
        for page in store.logs.scan(with_notes=True):
            store.catch_up_names(store.state())
            for history in page:
                yield from events_of(store, history)
        return
    store.catch_up_names(store.state())
    if kind == "items":
        for item, document in store.catalogue.scan(range(len(store.items.names))):
            yield with_readable_times({"item_id": store.items.names[item]} | current(document))
    else:
        yield from map(with_readable_times, filter(is_live, map(current, store.profiles.scan())))


def events_of(store: Store, history: History) -> Iterator[Message]:
    """A user's events in the order of their arrival. The store's names must cover them."""
    notes = iter(history.notes.splitlines())
    types = [*layout.BUILT_IN_TYPES, *store.types.names]
    records = layout.unpack(history.log, layout.RECORD)
    columns = records[["time", "position", "item", "value", "type", "flags"]].tolist()
    for time, position, item, value, code, flags in columns:
        owner = "user_id"
        if flags & (layout.BY_ANONYMOUS_ID | layout.BY_SESSION_ID):
            owner = "anonymous_id" if flags & layout.BY_ANONYMOUS_ID else "session_id"
        event = {owner: history.user, "item_id": store.items.names[item], "type": types[code]}
        event["timestamp"] = time
        if not math.isnan(value):
            event["value"] = value
        if flags & layout.NAMELESS:
            event["event_id"] = nameless_event_id(time, position)
        if flags & layout.NOTED:
            event |= orjson.loads(next(notes))
        yield with_readable_times(event)
