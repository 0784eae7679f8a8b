"""The latest dead letters, over HTTP."""

import asyncio
from collections import deque
from itertools import islice
from typing import Any

import orjson
from pydantic import BaseModel, ConfigDict, Field

from upwell.bus.base import Bus
from upwell.queries import validated
from upwell_services.serving.http import Reply, Request, Route
from upwell_services.serving.routes import Backend

MAX_READ = 200_000  # a bus gives its letters oldest first; Redis Streams keeps half as many
_SHOWN_CHARACTERS = 2000
_TEXTS = ("reason", "key", "key_base64", "message", "message_base64")


class Count(BaseModel):
    model_config = ConfigDict(extra="forbid")

    n: int = Field(default=20, ge=1, le=100)


def _latest(bus: Bus, n: int) -> dict[str, Any]:
    stored = bus.dead_letters()
    last = deque(enumerate(islice(stored, MAX_READ), 1), maxlen=n)
    return {
        "count": last[-1][0] if last else 0,
        "complete": next(stored, None) is None,
        "letters": [_shortened(orjson.loads(letter)) for _, letter in reversed(last)],
    }


def _shortened(letter: dict[str, Any]) -> dict[str, Any]:
    for name in _TEXTS:
        if len(letter.get(name) or "") > _SHOWN_CHARACTERS:
            letter |= {name: letter[name][:_SHOWN_CHARACTERS], "truncated": True}
    return letter


async def latest(backend: Backend, request: Request) -> Reply:
    n = validated(Count, request.parameters).n
    return Reply(await asyncio.to_thread(_latest, backend.connection.bus, n))


ROUTES = [
    Route(
        "GET",
        "/v1/dead-letters",
        latest,
        "The latest messages that the consumer refused",
        "read",
        Count,
        replies={200: dict[str, Any]},
    )
]
