"""The OpenAPI description of a route table, and the pages that show it."""

import asyncio
from functools import cache
from http import HTTPStatus
from importlib.metadata import version
from typing import Any, NotRequired

from pydantic import TypeAdapter
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Receive, Scope, Send
from typing_extensions import TypedDict

from upwell_services.serving.http import Route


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
    from fastapi_offline import FastAPIOffline

    pages, description = FastAPIOffline(title="Upwell", redoc_url=None), describe(routes)
    pages.openapi = lambda: description  # type: ignore[method-assign]
    pages.add_route("/", lambda _: RedirectResponse("docs"))
    return pages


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
