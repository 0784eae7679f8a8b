"""What differs between the two HTTP APIs, so that each measurement is written once."""

from collections.abc import Callable
from typing import NamedTuple

import httpx

from benchmarks.gorse.client import feedback
from benchmarks.load import CONNECTIONS
from benchmarks.stream import TYPES


class Side(NamedTuple):
    http: httpx.Client
    personal: str  # paths, with a place for the id
    similar: str
    events: str
    message: Callable  # from a user, an item, a type and epoch milliseconds
    listed: Callable  # the item ids in a reply
    batch_connections: int

    @property
    def port(self):
        return self.http.base_url.port

    def send(self, events):
        self.http.post(self.events, json=[self.message(*e) for e in events]).raise_for_status()

    def ids(self, path):
        return self.listed(self.http.get(path).raise_for_status().json())


def gorse_side(gorse):
    return Side(
        gorse.http,
        "/api/recommend/{}",
        "/api/item/{}/neighbors/",
        "/api/feedback",
        feedback,
        lambda reply: [entry["Id"] if isinstance(entry, dict) else entry for entry in reply],
        batch_connections=1,  # its concurrent batches deadlock in PostgreSQL
    )


def upwell_side(api):
    return Side(
        api,
        "/v1/users/{}/recommendations",
        "/v1/items/{}/similar",
        "/v1/events",
        lambda user, item, kind, time: {
            "user_id": user,
            "item_id": item,
            "type": kind,
            "timestamp": time,
        },
        lambda reply: [entry["item_id"] for entry in reply["items"]],
        CONNECTIONS,
    )


def events_of(stream):
    for user, item, kind, time in zip(*(column.tolist() for column in stream), strict=True):
        yield f"u{user}", f"i{item}", TYPES[kind], time
