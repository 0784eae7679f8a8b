"""Requests to the API: paths, options, keys and errors."""

from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import quote

import httpx
import orjson

from upwell.client.config import Config
from upwell.client.failures import BusyError, RefusedError
from upwell.client.retrying import retried
from upwell.client.shapes import Id
from upwell.errors import InvalidInputError, UnavailableError, UpwellError
from upwell.schema.messages import Message

_BUSY = frozenset({429, 502, 503, 504})
_STRUCTURED = frozenset({"filter", "boost", "bury", "pin", "promote", "max_per"})


def segment(name: Id) -> str:
    """An id as part of a path. Bare dots would be resolved as "here" and "up"."""
    if name is None or name == "":
        raise InvalidInputError("id", "must not be empty")
    return quote(str(name), safe="").replace(".", "%2E")


def as_parameters(options: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: orjson.dumps(value).decode() if name in _STRUCTURED else value
        for name, value in options.items()
        if value is not None
    }


def as_body(options: Mapping[str, Any]) -> bytes:
    return orjson.dumps({name: value for name, value in options.items() if value is not None})


class Http:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._client = httpx.AsyncClient(
            base_url=config.url or "", timeout=config.timeout, transport=config.transport
        )

    async def read(
        self, path: str, options: Mapping[str, Any] | None = None, body: bytes | None = None
    ) -> Any:
        config, method = self._config, "GET" if body is None else "POST"
        attempt = partial(self.once, method, path, config.read_key, options, body)
        return _reply(await retried(attempt, config.read_retries, config.backoff))

    async def write(self, path: str, body: bytes, *, wait: bool) -> Any:
        config, options = self._config, {"wait": wait or None}
        attempt = partial(self.once, "POST", path, config.write_key, options, body)
        return _reply(await retried(attempt, config.write_retries, config.backoff))

    async def once(
        self,
        method: str,
        path: str,
        key: str | None = None,
        options: Mapping[str, Any] | None = None,
        body: bytes | None = None,
    ) -> httpx.Response:
        if not self._config.url:
            raise UpwellError("Reads and wait=True go over HTTP: give the client the API's URL.")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        if body is not None:
            headers["Content-Type"] = "application/json"
        try:
            response = await self._client.request(
                method, path, params=as_parameters(options or {}), content=body, headers=headers
            )
        except httpx.TransportError as error:
            raise UnavailableError(f"No answer to {method} {path}: {error!r}") from error
        if not response.is_success:
            raise _failure(response)
        return response

    async def close(self) -> None:
        await self._client.aclose()


def _content(response: httpx.Response) -> Message:
    """Empty if it is not a JSON object, and so is a proxy's and not Upwell's."""
    try:
        content = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        return {}
    return content if isinstance(content, dict) else {}


def _reply(response: httpx.Response) -> Message:
    if content := _content(response):
        return content
    raise UpwellError(f"The answer from {response.url.path} is not Upwell's. Check the URL.")


def _failure(response: httpx.Response) -> UpwellError:
    problem = _content(response)
    status, detail = response.status_code, problem.get("detail", response.reason_phrase)
    if status in _BUSY:
        seconds = response.headers.get("retry-after", "")
        return BusyError(f"{status}: {detail}", int(seconds) if seconds.isdecimal() else 0)
    return RefusedError(status, detail, problem.get("field", ""), problem.get("index"))
