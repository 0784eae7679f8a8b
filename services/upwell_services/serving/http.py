"""A route table that both answers requests and describes itself in OpenAPI.

FastAPI serves the docs pages. The routes are dispatched here, since its per-request work costs
more than making a list does.
"""

import logging
import re
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import orjson
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from upwell.errors import (
    ForbiddenError,
    InvalidInputError,
    NotReadyError,
    QuotaError,
    UpwellError,
)
from upwell.schema.messages import MAX_ID_LENGTH
from upwell.store.recording import Recorder
from upwell_services.serving.access import Access, Right
from upwell_services.serving.bodies import MAX_BODY_BYTES, MAX_PAGE_BODY_BYTES, read_body

log = logging.getLogger(__name__)

_REPEATABLE = {"category", "exclude", "fields"}
_SWITCHES = ("wait", "explain")  # `?wait` means `?wait=true`; any other blank means unset


class Request(NamedTuple):
    id: str  # the path's {id}, if it has one
    parameters: dict[str, Any]
    body: bytes
    visitors_only: bool  # it came with a publishable key
    client: str  # the address that such a request came from; empty with any other key


class Document(NamedTuple):
    """Content that is not JSON."""

    body: bytes
    media_type: str
    headers: tuple[tuple[str, str], ...] = ()


class Reply(NamedTuple):
    content: Any
    status: int = 200


Handler = Callable[[Any, Request], Awaitable[Reply]]


@dataclass
class Route:
    method: str
    path: str
    handler: Handler
    summary: str
    right: Right | None
    parameters: type[BaseModel] | None = None
    body: Any = None  # types, for the docs
    replies: dict[int, Any] = field(default_factory=dict)
    for_pages: bool = False  # a publishable key may call it

    def __post_init__(self) -> None:
        self.pattern = re.compile(self.path.replace("{id}", "([^/]+)").encode())
        self.name = re.sub(r"/v1|/\{\w+\}", "", self.path).strip("/")  # for metrics
        fields = self.parameters.model_fields if self.parameters else {}
        self.repeatable = fields.keys() & _REPEATABLE


class Api:
    """An ASGI application. What it has no route for goes to `pages`."""

    def __init__(
        self, routes: list[Route], backend: Any, access: Access, pages: ASGIApp, recorder: Recorder
    ) -> None:
        self._recorder = recorder
        self._routes = routes
        self._backend = backend
        self._access = access
        self._pages = pages
        self._quiet_until = 0.0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, route = time.perf_counter(), None
        sent = dict(scope["headers"])
        headers = self._access.cors(sent)
        try:
            if headers and scope["method"] == "OPTIONS":
                raise HTTPException(200, "This origin may call.")
            # The raw path, so that an id may hold an escaped slash.
            if (found := self._find(scope["method"], scope["raw_path"])) is None:
                return await self._pages(scope, receive, send)
            route = found[0]
            content, status = await self._handle(*found, sent, scope, receive)
        except HTTPException as error:
            content, status = {"detail": error.detail}, error.status_code
            headers |= error.headers or {}
        except InvalidInputError as error:
            content, status = _explained(error), 422
        except ForbiddenError as error:
            content, status = {"detail": str(error)}, 403
        except NotReadyError as error:
            content, status = {"detail": str(error)}, 409
        except QuotaError as error:
            content, status = {"detail": str(error)}, 429
            headers["retry-after"] = str(error.retry_after)
        except UpwellError as error:  # Redis or Kafka
            if time.monotonic() > self._quiet_until:
                self._quiet_until = time.monotonic() + 1
                log.warning("%s", error)
            content, status = {"detail": str(error)}, 503
            headers["retry-after"] = "1"
        if isinstance(content, Document):
            body, media_type = content.body, content.media_type.encode()
            headers |= content.headers
        else:
            body, media_type = orjson.dumps(content), b"application/json"
        raw_headers = [
            (b"content-type", media_type),
            (b"content-length", b"%d" % len(body)),
        ]
        raw_headers += [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": raw_headers})
        await send({"type": "http.response.body", "body": body})
        if route and route.right:
            listed = content if status == 200 and route.for_pages and "items" in content else None
            self._recorder.request(route.name, status, time.perf_counter() - began, listed)
        return None

    def _find(self, method: str, path: bytes) -> tuple[Route, bytes] | None:
        methods = []
        for route in self._routes:
            if match := route.pattern.fullmatch(path):
                if route.method == ("GET" if method == "HEAD" else method):
                    return route, match[1] if match.lastindex else b""
                methods.append(route.method)
        if methods:
            raise HTTPException(405, f"Use {' or '.join(methods)}.", {"Allow": ", ".join(methods)})
        return None

    async def _handle(
        self,
        route: Route,
        raw_id: bytes,
        headers: dict[bytes, bytes],
        scope: Scope,
        receive: Receive,
    ) -> Reply:
        limited = (
            self._access.check(headers, route.right, for_pages=route.for_pages)
            if route.right
            else False
        )
        parameters: dict[str, Any] = {}
        try:
            path_id = unquote(raw_id.decode(), errors="strict")
            if query := scope["query_string"]:
                for name, value in parse_qsl(
                    query.decode(), keep_blank_values=True, errors="strict"
                ):
                    if not value and name not in _SWITCHES:
                        continue
                    if name in route.repeatable:
                        parameters.setdefault(name, []).append(value)
                    elif name in parameters:
                        raise InvalidInputError(name, "may be given only once")
                    else:
                        parameters[name] = value or True
        except UnicodeDecodeError:
            raise InvalidInputError("", "the URL must be percent-encoded UTF-8") from None
        if len(path_id) > MAX_ID_LENGTH:
            raise InvalidInputError("id", f"may hold {MAX_ID_LENGTH} characters at most")
        body_limit = MAX_PAGE_BODY_BYTES if limited else MAX_BODY_BYTES
        body = await read_body(receive, headers, body_limit) if route.body else b""
        client = self._access.client_of(scope) if limited else ""
        request = Request(path_id, parameters, body, limited, client)
        return await route.handler(self._backend, request)


def _explained(error: InvalidInputError) -> dict[str, Any]:
    if error.index is None:
        return {"detail": str(error), "field": error.field}
    return {"detail": f"element {error.index}: {error}", "index": error.index, "field": error.field}
