"""The routes that operators and their tools call."""

import asyncio
import time
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from upwell.errors import UnavailableError
from upwell.metrics.prometheus import exposition
from upwell.queries import validated
from upwell.store.metrics import KEPT_MINUTES
from upwell_services.serving.http import Document, Reply, Request, Route
from upwell_services.serving.routes import Backend


class Span(BaseModel):
    model_config = ConfigDict(extra="forbid")

    minutes: int = Field(default=60, ge=1, le=KEPT_MINUTES)


async def prometheus(backend: Backend, request: Request) -> Reply:
    metrics = backend.connection.store.metrics
    try:
        text = await asyncio.to_thread(lambda: exposition(metrics.totals(), metrics.gauges()))
    except UnavailableError:
        text = exposition({}, {}, redis_up=False)
    return Reply(Document(text, "text/plain; version=0.0.4; charset=utf-8"))


async def by_minute(backend: Backend, request: Request) -> Reply:
    metrics, now = backend.connection.store.metrics, int(time.time() // 60)
    span = range(now - validated(Span, request.parameters).minutes + 1, now + 1)
    counts, gauges = await asyncio.to_thread(lambda: (metrics.minutes(span), metrics.gauges()))
    return Reply({"first_minute": span[0], "minutes": counts, "now": gauges})


ROUTES = [
    Route("GET", "/metrics", prometheus, "The namespace's metrics, for Prometheus", "read"),
    Route(
        "GET",
        "/v1/metrics",
        by_minute,
        "The same by minute",
        "read",
        Span,
        replies={200: dict[str, Any]},
    ),
]
