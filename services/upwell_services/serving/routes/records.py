"""The routes that write and read events, items and users."""

import asyncio
from functools import partial

import orjson
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from upwell.engine.export import everything_on
from upwell.engine.mirror import Mirror
from upwell.errors import UnavailableError
from upwell.schema.documents import current, is_live
from upwell.schema.messages import Event, Id, Item, Kind, Message, User, with_readable_times
from upwell.schema.queries import validated
from upwell.schema.replies import Accepted
from upwell.store.store import Person
from upwell_services.serving.http import Reply, Request
from upwell_services.serving.routes.base import OBJECT, Backend, Routes


class WriteOptions(BaseModel, extra="forbid"):
    wait: bool = Field(default=False, description="Answer once every list reflects the write.")


class Merge(BaseModel, extra="forbid"):
    visitor: Id = Field(alias="from")


routes = Routes()
_writing = partial(
    routes.add, right="write", parameters=WriteOptions, replies={200: Accepted, 202: Accepted}
)


@_writing("POST /v1/events", body=Event | list[Event], for_pages=True)
async def send_events(backend: Backend, request: Request) -> Reply:
    """Send one event or an array"""
    return await _write(backend, request, "events")


@_writing("POST /v1/items", body=Item | list[Item])
async def send_items(backend: Backend, request: Request) -> Reply:
    """Declare or change items"""
    return await _write(backend, request, "items")


@_writing("POST /v1/users", body=User | list[User])
async def send_users(backend: Backend, request: Request) -> Reply:
    """Declare or change users"""
    return await _write(backend, request, "users")


@_writing("POST /v1/users/{id}/merge", body=Merge)
async def merge(backend: Backend, request: Request) -> Reply:
    """Join a visitor to an account"""
    message = {"user_id": request.id, "merge_from": validated(Merge, request.body).visitor}
    return await _write(backend, request, "users", message)


@_writing("DELETE /v1/items/{id}")
async def delete_item(backend: Backend, request: Request) -> Reply:
    """Take an item out of every list"""
    return await _write(backend, request, "items", {"item_id": request.id, "deleted": True})


@_writing("DELETE /v1/users/{id}")
async def erase_user(backend: Backend, request: Request) -> Reply:
    """Erase the account of this id, or else the visitor"""
    return await _write(backend, request, "users", {"user_id": request.id, "deleted": True})


@_writing("DELETE /v1/visitors/{id}")
async def erase_visitor(backend: Backend, request: Request) -> Reply:
    """Erase a visitor, even if an account has the same id"""
    message = {"user_id": request.id, "deleted": True, "visitor_only": True}
    return await _write(backend, request, "users", message)


async def _write(
    backend: Backend, request: Request, kind: Kind, message: Message | None = None
) -> Reply:
    """Of the message, or else of the request's body."""
    wait = bool(request.parameters) and validated(WriteOptions, request.parameters).wait
    body = orjson.dumps(message) if message else request.body
    accepted = await backend.writes.accept(kind, body, wait=wait, page_client=request.client)
    return Reply(accepted, 200 if accepted["applied"] else 202)


@routes.add("GET /v1/items/{id}", "read", replies={200: Item})
async def read_item(backend: Backend, request: Request) -> Reply:
    """An item"""

    def document(mirror: Mirror) -> bytes:
        if mirror.scene.offline:
            raise UnavailableError("Redis does not answer")
        item = mirror.store.items.ids.get(request.id)
        return b"" if item is None else mirror.store.catalogue.read([item])[0]

    if not is_live(fields := current(await backend.lists.ask(document))):
        raise HTTPException(404, "No item is declared under this id.")
    return Reply(with_readable_times(fields))


@routes.add("GET /v1/users/{id}", "read", replies={200: User})
async def read_user(backend: Backend, request: Request) -> Reply:
    """A user's profile"""
    person = Person.named(request.id)
    _, log, document = await asyncio.to_thread(backend.connection.store.held_on, person)
    if is_live(fields := current(document)):
        return Reply(with_readable_times(fields))
    if not log:
        raise HTTPException(404, "Nothing is held under this id.")
    return Reply({"user_id": request.id})


@routes.add("GET /v1/users/{id}/export", "read", replies=OBJECT)
async def export_user(backend: Backend, request: Request) -> Reply:
    """All that is held on a user"""
    return await _exported(backend, Person.named(request.id))


@routes.add("GET /v1/visitors/{id}/export", "read", replies=OBJECT)
async def export_visitor(backend: Backend, request: Request) -> Reply:
    """All that is held on a visitor, even if an account has the same id"""
    return await _exported(backend, Person(visitor=request.id))


async def _exported(backend: Backend, person: Person) -> Reply:
    return Reply(await asyncio.to_thread(everything_on, backend.connection.store, person))
