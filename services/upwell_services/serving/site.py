"""The dashboard and the demo's storefront: static files, which get their data from the API."""

from functools import cache, partial
from importlib.resources import files

from starlette.exceptions import HTTPException

from upwell_services.serving.demo import DEMO_SCENARIO
from upwell_services.serving.http import Document, Reply, Request, Route
from upwell_services.serving.routes import Backend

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


@cache
def _documents() -> dict[str, Document]:
    return {
        file.name: Document(file.read_bytes(), f"{media_type}; charset=utf-8", _HEADERS)
        for file in (files(__package__) / "pages").iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }


async def page(name: str | None, backend: Backend, request: Request) -> Reply:
    name = name or request.id
    if name.startswith("shop.") and DEMO_SCENARIO not in backend.connection.settings.scenarios:
        raise HTTPException(404, "The storefront exists only under `upwell demo`.")
    if name not in _documents():
        raise HTTPException(404, "The pages have no such file.")
    return Reply(_documents()[name])


ROUTES = [
    Route("GET", "/dashboard", partial(page, "dashboard.html"), "The dashboard", None),
    Route("GET", "/shop", partial(page, "shop.html"), "The storefront of `upwell demo`", None),
    Route("GET", "/pages/{id}", partial(page, None), "The pages' scripts and styles", None),
]
