"""Takes messages of other shapes over HTTP, through the mappings in the settings."""

import asyncio
import base64
import binascii
import contextlib
from collections.abc import Awaitable
from typing import NotRequired
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from upwell.connection import Connection
from upwell.errors import InvalidInputError, UnavailableError
from upwell.mapping.forwarding import forward, metrics, totals
from upwell.mapping.mapper import Mapper, Outcome, Received
from upwell.messages import Message
from upwell.metrics.recording import Recorder
from upwell_services.serving.http import Reply, Request
from upwell_services.serving.routes.base import Backend, Routes

_PREFIX = "/v1/webhooks/"
_REASONS_SHOWN = 10
_mappers: dict[str, Mapper] = {}  # a process has one set of mappings

routes = Routes()


class Taken(TypedDict):
    accepted: int
    filtered: int
    unmapped: int
    rejected: int
    reasons: NotRequired[list[str]]


@routes.add(f"POST {_PREFIX}{{id}}", "write", body=Message | list[Message], replies={202: Taken})
async def webhook(backend: Backend, request: Request) -> Reply:
    """Send messages of another shape through the mapping of this name"""
    if request.id not in backend.connection.settings.mappings:
        raise HTTPException(404, "No mapping has this name. Declare it in upwell.toml.")
    outcome = await asyncio.to_thread(_take, backend.connection, request.id, request.body)
    reasons = [reason for _, reason in outcome.rejects[:_REASONS_SHOWN]]
    if reasons and not outcome.messages:
        raise InvalidInputError("", reasons[0])
    return Reply({**totals(outcome), **({"reasons": reasons} if reasons else {})}, 202)


def _take(connection: Connection, name: str, body: bytes) -> Outcome:
    if name not in _mappers:
        _mappers[name] = Mapper(connection.settings.mappings[name], connection.settings)
    outcome = _mappers[name].map([Received(body)])
    forward(name, outcome, connection.bus)
    recorder = Recorder(connection.store.metrics)
    recorder.count(metrics(name, outcome))
    with contextlib.suppress(UnavailableError):  # the bus has the messages all the same
        recorder.flush()
    return outcome


def with_senders_keys(api: ASGIApp) -> ASGIApp:
    """Lets a webhook's key come as Basic credentials, or as GA4's `api_secret` parameter."""

    def application(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["path"].startswith(_PREFIX) and (key := _senders_key(scope)):
            scope["headers"] = [*scope["headers"], (b"authorization", b"Bearer " + key)]
        return api(scope, receive, send)

    return application


def _senders_key(scope: Scope) -> bytes | None:
    scheme, _, credentials = dict(scope["headers"]).get(b"authorization", b"").partition(b" ")
    if not scheme:
        query: dict[str, str] = dict(parse_qsl(scope["query_string"].decode(errors="replace")))
        return query.get("api_secret", "").encode()
    if scheme.lower() == b"basic":
        with contextlib.suppress(binascii.Error):
            user, _, password = base64.b64decode(credentials).partition(b":")
            return password or user
    return None
