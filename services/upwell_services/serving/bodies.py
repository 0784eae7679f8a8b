"""Reads a request's body, and inflates it, within a limit."""

import asyncio
import zlib
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.types import Receive

MAX_BODY_BYTES = 16 * 1024 * 1024
MAX_PAGE_BODY_BYTES = 2 * 1024 * 1024  # with a publishable key, which anyone may hold
_MAX_GZIP_MEMBERS = 64  # each costs a copy of all that follows it
_GZIP_NAMES = (b"gzip", b"x-gzip")
_GZIP_FORMAT = 16 + zlib.MAX_WBITS


async def read_body(receive: Receive, headers: Mapping[bytes, bytes], limit: int) -> bytes:
    """The limit holds for the body as it is sent, and again once it is inflated."""
    encoding = headers.get(b"content-encoding", b"").lower()
    if encoding not in (b"", b"identity", *_GZIP_NAMES):
        raise HTTPException(
            415,
            f"The Content-Encoding {encoding[:100].decode('latin-1')!r} is not supported."
            " Send the body as it is, or as gzip.",
            {"accept-encoding": "gzip"},
        )
    if int(headers.get(b"content-length", b"").lstrip(b"0") or 0) > limit:
        raise _too_large(limit)
    body = await _received(receive, limit)
    return await asyncio.to_thread(_inflated, body, limit) if encoding in _GZIP_NAMES else body


async def _received(receive: Receive, limit: int) -> bytes:
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise HTTPException(400, "The body was cut short.")
        body += message.get("body", b"")
        if len(body) > limit:
            raise _too_large(limit)
        if not message.get("more_body"):
            return bytes(body)


def _inflated(compressed: bytes, limit: int) -> bytes:
    body = bytearray()
    for _ in range(_MAX_GZIP_MEMBERS):
        member = zlib.decompressobj(_GZIP_FORMAT)
        try:
            body += member.decompress(compressed, limit + 1 - len(body))
        except zlib.error:
            raise HTTPException(400, "The body is not the gzip that its header names.") from None
        if len(body) > limit:
            raise _too_large(limit)
        if not member.eof:
            raise HTTPException(400, "The gzip body was cut short.")
        if not (compressed := member.unused_data):
            return bytes(body)
    raise HTTPException(400, f"A gzip body may have {_MAX_GZIP_MEMBERS} members at most.")


def _too_large(limit: int) -> HTTPException:
    return HTTPException(413, f"A body may hold {limit:,} bytes at most, before and after gzip.")
