"""The OpenAPI description of a route table, and the pages that show it.

Every address in them is relative, so that they work behind a path prefix that only a proxy knows.
"""

import asyncio
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NotRequired

from pydantic import TypeAdapter
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from upwell_services.serving.http import Route

_STATIC = "static-offline-docs"
# Only the browser knows whether it asked for `/prefix` or `/prefix/`, and a relative redirect
# would leave the first.
_TO_DOCS = """<!doctype html>
<title>Upwell</title>
<link rel="icon" href="data:,">
<script>location.replace(location.origin + location.pathname.replace(/[/]?$/, "/docs"))</script>
<a href="docs">The API</a>
"""


class Problem(TypedDict):
    detail: str
    field: NotRequired[str]
    index: NotRequired[int]


def docs_pages(routes: list[Route]) -> ASGIApp:
    """Made by the first visit, since most serving processes never have one."""

    @cache
    def making() -> "asyncio.Task[ASGIApp]":
        return asyncio.create_task(asyncio.to_thread(_application, routes))

    async def pages(scope: Scope, receive: Receive, send: Send) -> None:
        application = await asyncio.shield(making())
        await application(scope, receive, send)

    return pages


def _application(routes: list[Route]) -> ASGIApp:
    from fastapi.openapi.docs import get_swagger_ui_html
    from fastapi_offline import FastAPIOffline

    def docs(_: Request) -> Response:
        return get_swagger_ui_html(
            title="Upwell API",
            openapi_url="openapi.json",
            swagger_js_url=f"{_STATIC}/swagger-ui-bundle.js",
            swagger_css_url=f"{_STATIC}/swagger-ui.css",
            swagger_favicon_url=f"{_STATIC}/favicon.png",
        )

    pages = FastAPIOffline(
        docs_url=None, redoc_url=None, static_url=f"/{_STATIC}", redirect_slashes=False
    )
    description = describe(routes)
    pages.openapi = lambda: description  # type: ignore[method-assign]
    pages.add_route("/", _to_docs)
    pages.add_route("/docs", docs)
    for page in ("docs", "dashboard", "shop"):
        pages.add_route(f"/{page}/", _without_last_slash)
    return pages


def _to_docs(request: Request) -> Response:
    is_browser = "text/html" in request.headers.get("accept", "")
    return HTMLResponse(_TO_DOCS) if is_browser else RedirectResponse("docs")


def _without_last_slash(request: Request) -> Response:
    return RedirectResponse(f"..{request.scope['path'].rstrip('/')}")


def describe(routes: list[Route]) -> dict[str, Any]:
    shapes = {Problem, *(s for route in routes for s in (route.body, *route.replies.values()) if s)}
    schemas, definitions = TypeAdapter.json_schemas(
        [(shape, "validation", TypeAdapter(shape)) for shape in shapes],
        ref_template="#/components/schemas/{model}",
    )
    content = {shape: {"application/json": {"schema": s}} for (shape, _), s in schemas.items()}
    paths: dict[str, dict[str, Any]] = {}
    for route in routes:
        operation: dict[str, Any] = {
            "summary": route.summary,
            "tags": [route.right or "operations"],
            "parameters": _parameters(route),
            "security": [{"key": []}] if route.right else [],
            "responses": {
                str(status): {"description": HTTPStatus(status).phrase, "content": content[shape]}
                for status, shape in route.replies.items()
            }
            | {"default": {"description": "What went wrong", "content": content[Problem]}},
        }
        if route.body:
            operation["requestBody"] = {"required": True, "content": content[route.body]}
        paths.setdefault(route.path, {})[route.method.lower()] = operation
    return {
        "openapi": "3.1.0",
        "info": {"title": "Upwell", "version": version("upwell")},
        "servers": [{"url": "."}],
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _parameters(route: Route) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = []
    if "{id}" in route.path:
        found.append({"name": "id", "in": "path", "required": True, "schema": {"type": "string"}})
    fields = route.parameters.model_json_schema()["properties"] if route.parameters else {}
    for name, schema in fields.items():
        description = schema.pop("description", "")
        if name in route.repeatable:
            schema = {"type": "array", "items": {"type": "string"}}
        elif any(part.get("type") in ("object", "array") for part in schema.get("anyOf", ())):
            schema, description = {"type": "string"}, f"{description} As JSON."
        found.append({"name": name, "in": "query", "description": description, "schema": schema})
    return found
