"""The routes of the API."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from upwell.connection import Connection
from upwell.documents import current, is_live
from upwell.errors import InvalidInputError
from upwell.messages import ID_FIELDS, SHAPES, Item, Kind, User, with_readable_times
from upwell.mirror.mirror import Mirror
from upwell.pipeline.recommender import strategies
from upwell.queries import Options, Query, Recommendations, validated
from upwell_services.serving.http import Reply, Request, Route
from upwell_services.serving.lists import Lists
from upwell_services.serving.writes import Writes


@dataclass(frozen=True)
class Backend:
    connection: Connection
    lists: Lists
    writes: Writes


class WriteOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    wait: bool = Field(default=False, description="Answer once every list reflects the write.")


class Accepted(TypedDict):
    accepted: int
    applied: bool


class Strategy(TypedDict):
    name: str
    ready: bool


class Strategies(TypedDict):
    strategies: list[Strategy]


class Status(TypedDict):
    status: str


async def _list(backend: Backend, request: Request, **subject: Any) -> Reply:
    for name in request.parameters.keys() - Options.model_fields.keys():
        raise InvalidInputError(name, f"not an option; use {', '.join(Options.model_fields)}")
    return Reply(await backend.lists.ask(validated(Query, request.parameters | subject)))


async def personal(backend: Backend, request: Request) -> Reply:
    return await _list(backend, request, user_id=request.id)


async def similar(backend: Backend, request: Request) -> Reply:
    return await _list(backend, request, items=[request.id])


async def general(backend: Backend, request: Request) -> Reply:
    return Reply(await backend.lists.ask(validated(Query, request.body)))


async def write(kind: Kind, backend: Backend, request: Request) -> Reply:
    wait = validated(WriteOptions, request.parameters).wait
    count, applied = await backend.writes.accept(kind, request.body, wait=wait)
    return Reply(Accepted(accepted=count, applied=applied), 200 if applied else 202)


async def delete(kind: Kind, backend: Backend, request: Request) -> Reply:
    message = orjson.dumps({ID_FIELDS[kind]: request.id, "deleted": True})
    return await write(kind, backend, request._replace(body=message))


async def read_item(backend: Backend, request: Request) -> Reply:
    def document(mirror: Mirror) -> bytes:
        item = mirror.store.items.ids.get(request.id)
        return b"" if item is None else mirror.store.catalogue.read([item])[0]

    if not is_live(fields := current(await backend.lists.ask(document))):
        raise HTTPException(404, "No item is declared under this id.")
    return Reply(with_readable_times(fields))


async def read_user(backend: Backend, request: Request) -> Reply:
    store = backend.connection.store
    (document,) = await asyncio.to_thread(store.profiles.read, [request.id])
    if is_live(fields := current(document)):
        return Reply(with_readable_times(fields))
    _, (log,) = await asyncio.to_thread(store.read, [request.id])
    if not log:
        raise HTTPException(404, "Nothing is held under this id.")
    return Reply({"user_id": request.id})


async def list_strategies(backend: Backend, request: Request) -> Reply:
    ready = await backend.lists.ask(strategies)
    return Reply({"strategies": [Strategy(name=n, ready=ready[n]) for n in sorted(ready)]})


async def health(backend: Backend, request: Request) -> Reply:
    return Reply(Status(status="ok"))


async def readiness(backend: Backend, request: Request) -> Reply:
    return (
        Reply(Status(status="ok")) if backend.lists.ready else Reply(Status(status="starting"), 503)
    )


_LIST = {200: Recommendations}
_WRITE = {200: Accepted, 202: Accepted}


def _publishing(kind: Kind, summary: str) -> Route:
    body = SHAPES[kind] | list[SHAPES[kind]]  # type: ignore[valid-type]
    return Route(
        "POST", f"/v1/{kind}", partial(write, kind), summary, "write", WriteOptions, body, _WRITE
    )


def _deleting(kind: Kind, summary: str) -> Route:
    path = f"/v1/{kind}/{{id}}"
    return Route(
        "DELETE", path, partial(delete, kind), summary, "write", WriteOptions, None, _WRITE
    )


def _listing(path: str, handler: Any, summary: str) -> Route:
    return Route("GET", path, handler, summary, "read", Options, None, _LIST)


ROUTES = [
    _listing("/v1/users/{id}/recommendations", personal, "A user's or visitor's personal list"),
    _listing("/v1/items/{id}/similar", similar, "Items that go with this one"),
    _listing("/v1/trending", _list, "What is popular now"),
    Route("POST", "/v1/recommendations", general, "Any list", "read", None, Query, _LIST),
    _publishing("events", "Send one event or an array"),
    _publishing("items", "Declare or change items"),
    _publishing("users", "Declare or change users"),
    Route("GET", "/v1/items/{id}", read_item, "An item", "read", replies={200: Item}),
    Route("GET", "/v1/users/{id}", read_user, "A user's profile", "read", replies={200: User}),
    _deleting("items", "Take an item out of every list"),
    _deleting("users", "Erase a user's profile and events"),
    Route(
        "GET",
        "/v1/strategies",
        list_strategies,
        "The strategies",
        "read",
        replies={200: Strategies},
    ),
    Route("GET", "/healthz", health, "The process is alive", None, replies={200: Status}),
    Route(
        "GET", "/readyz", readiness, "It can serve lists", None, replies={200: Status, 503: Status}
    ),
]
