"""The route for messages of other shapes, and the ways in which their senders give a key."""

import base64
import binascii
import contextlib
from collections.abc import Awaitable
from typing import NotRequired
from urllib.parse import parse_qsl

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from upwell.errors import InvalidInputError
from upwell.mapping.forwarding import totals
from upwell.schema.messages import Message
from upwell_services.serving.http import Reply, Request
from upwell_services.serving.routes.base import Backend, Routes

_PREFIX = "/v1/webhooks/"
_REASONS_SHOWN = 10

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
    outcome = await backend.webhooks.take((request.id, request.body))
    reasons = [reason for _, reason in outcome.rejects[:_REASONS_SHOWN]]
    if reasons and not outcome.messages:
        raise InvalidInputError("", reasons[0])
    return Reply({**totals(outcome), **({"reasons": reasons} if reasons else {})}, 202)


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
