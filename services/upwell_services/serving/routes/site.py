"""The dashboard and the demo's storefront: static files, which get their data from the API."""

from functools import cache
from importlib.resources import files

from starlette.exceptions import HTTPException

from upwell_services.serving.demo import DEMO_SCENARIO
from upwell_services.serving.http import Document, Reply, Request
from upwell_services.serving.routes.base import Backend, Routes

_MEDIA_TYPES = {
    "html": "text/html",
    "css": "text/css",
    "js": "text/javascript",
    "svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none';"
    " require-trusted-types-for 'script'"
)
_HEADERS = (
    ("content-security-policy", _POLICY),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-cache"),
)

routes = Routes()


@cache
def _documents() -> dict[str, Document]:
    return {
        file.name: Document(file.read_bytes(), f"{media_type}; charset=utf-8", _HEADERS)
        for file in (files("upwell_services.serving") / "pages").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }


@routes.add("GET /dashboard", None)
async def dashboard(backend: Backend, request: Request) -> Reply:
    """The dashboard"""
    return _file(backend, "dashboard.html")


@routes.add("GET /shop", None)
async def shop(backend: Backend, request: Request) -> Reply:
    """The storefront of `upwell demo`"""
    return _file(backend, "shop.html")


@routes.add("GET /pages/{id}", None)
async def part(backend: Backend, request: Request) -> Reply:
    """The pages' scripts and styles"""
    return _file(backend, request.id)


def _file(backend: Backend, name: str) -> Reply:
    if name.startswith("shop.") and DEMO_SCENARIO not in backend.connection.settings.scenarios:
        raise HTTPException(404, "The storefront exists only under `upwell demo`.")
    if name not in _documents():
        raise HTTPException(404, "The pages have no such file.")
    return Reply(_documents()[name])
