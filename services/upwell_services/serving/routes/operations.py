"""The routes that operators and their tools call."""

import asyncio
from typing import Any

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from upwell.bus import dead_letters
from upwell.bus.erased_letters import screened
from upwell.engine.mirror import Mirror
from upwell.errors import UnavailableError
from upwell.feedback import experiments
from upwell.metrics.prometheus import exposition
from upwell.ranking import strategies
from upwell.schema.queries import validated
from upwell.schema.replies import Strategies, Strategy
from upwell.settings import Experiment
from upwell.store.metrics import KEPT_MINUTES, last_minutes
from upwell_services.serving.http import Document, Reply, Request
from upwell_services.serving.routes.base import OBJECT, Backend, Routes

routes = Routes()


class Status(TypedDict):
    status: str


class Span(BaseModel, extra="forbid"):
    minutes: int = Field(default=60, ge=1, le=KEPT_MINUTES)


class Count(BaseModel, extra="forbid"):
    n: int = Field(default=20, ge=1, le=100)


@routes.add("GET /healthz", None, replies={200: Status})
async def health(backend: Backend, request: Request) -> Reply:
    """The process is alive"""
    return Reply(Status(status="ok"))


@routes.add("GET /readyz", None, replies={200: Status, 503: Status})
async def readiness(backend: Backend, request: Request) -> Reply:
    """It can serve lists"""
    if not backend.lists.ready:
        return Reply(Status(status="starting"), 503)
    return Reply(Status(status="ok"))


@routes.add("GET /metrics", "read")
async def prometheus(backend: Backend, request: Request) -> Reply:
    """The namespace's metrics, for Prometheus"""
    metrics = backend.connection.store.metrics
    try:
        text = await asyncio.to_thread(lambda: exposition(metrics.totals(), metrics.gauges()))
    except UnavailableError:
        text = exposition({}, {}, redis_up=False)
    return Reply(Document(text, "text/plain; version=0.0.4; charset=utf-8"))


@routes.add("GET /v1/metrics", "read", parameters=Span, replies=OBJECT)
async def by_minute(backend: Backend, request: Request) -> Reply:
    """The same by minute"""
    metrics = backend.connection.store.metrics
    span = last_minutes(validated(Span, request.parameters).minutes)
    counts, gauges = await asyncio.to_thread(lambda: (metrics.minutes(span), metrics.gauges()))
    return Reply({"first_minute": span[0], "minutes": counts, "now": gauges})


@routes.add("GET /v1/strategies", "read", replies={200: Strategies})
async def list_strategies(backend: Backend, request: Request) -> Reply:
    """The strategies"""

    def described(mirror: Mirror) -> Strategies:
        ready, report = strategies.readiness(mirror.scene), dict(mirror.scene.switch.report)
        scores = report.pop("ndcg", {})
        listed = [Strategy(name=name, ready=ready[name]) for name in sorted(ready)]
        for strategy in listed:
            if strategy["name"] in scores:
                strategy["ndcg"] = scores[strategy["name"]]
        serving = strategies.BLEND if ready[strategies.BLEND] else strategies.RULES
        return Strategies(strategies=listed, switch={"serving": serving} | report)

    return Reply(await backend.lists.ask(described))


@routes.add("GET /v1/scenarios", "read", replies=OBJECT)
async def list_scenarios(backend: Backend, request: Request) -> Reply:
    """The scenarios"""
    names = sorted(backend.lists.settings.scenarios)
    return Reply({"scenarios": names, "reload_error": backend.lists.reload_error})


@routes.add("GET /v1/experiments", "read", replies=OBJECT)
async def list_experiments(backend: Backend, request: Request) -> Reply:
    """The experiments' results"""

    def described(name: str, experiment: Experiment) -> dict[str, Any]:
        count = backend.connection.store.experiments.counts
        counts = {each: count(experiments.arm_of(name, each)) for each in experiment.variants}
        variants = experiments.results(counts)
        return {"name": name, "scenario": experiment.scenario, "variants": variants}

    running = backend.lists.settings.experiments.items()
    return Reply({"experiments": [await asyncio.to_thread(described, *each) for each in running]})


@routes.add("GET /v1/dead-letters", "read", parameters=Count, replies=OBJECT)
async def latest_letters(backend: Backend, request: Request) -> Reply:
    """The latest messages that the consumer refused"""

    def latest(count: int) -> dict[str, Any]:
        held, letters = backend.connection.bus.last_letters(count)
        opened = screened((letter for _, letter in letters), backend.connection.store.logs)
        return {"count": held, "letters": list(map(dead_letters.shortened, opened))}

    return Reply(await asyncio.to_thread(latest, validated(Count, request.parameters).n))
