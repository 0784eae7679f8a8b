"""The routes of the API."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any, NotRequired

import orjson
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from typing_extensions import TypedDict

from upwell import experiments
from upwell.connection import Connection
from upwell.documents import current, is_live
from upwell.errors import InvalidInputError, UnavailableError
from upwell.export import everything_on
from upwell.messages import ID_FIELDS, SHAPES, Id, Item, Kind, User, with_readable_times
from upwell.mirror.mirror import Mirror
from upwell.pipeline import strategies
from upwell.queries import (
    Absence,
    Options,
    Query,
    Recommendations,
    TrendingOptions,
    WhyNot,
    validated,
)
from upwell.settings import Experiment
from upwell_services.serving.http import Reply, Request, Route
from upwell_services.serving.lists import Lists
from upwell_services.serving.writes import Accepted, Writes


@dataclass(frozen=True)
class Backend:
    connection: Connection
    lists: Lists
    writes: Writes


class WriteOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    wait: bool = Field(default=False, description="Answer once every list reflects the write.")


class Strategy(TypedDict):
    name: str
    ready: bool
    ndcg: NotRequired[float]  # at 10, on the traffic that the last refresh held back


class Strategies(TypedDict):
    strategies: list[Strategy]
    switch: dict[str, Any]


class Status(TypedDict):
    status: str


class Merge(BaseModel):
    model_config = ConfigDict(extra="forbid")

    visitor: Id = Field(alias="from")


async def _list(
    backend: Backend, request: Request, options: type[Options], usual: str | None, **subject: Any
) -> Reply:
    for name in (
        request.parameters.keys() - options.model_fields.keys() if request.parameters else ()
    ):
        raise InvalidInputError(name, f"not an option; use {', '.join(options.model_fields)}")
    query = validated(Query, request.parameters | subject)
    return Reply(
        await backend.lists.ask(
            query.decided(usual_strategy=usual, visitors_only=request.visitors_only)
        )
    )


async def personal(backend: Backend, request: Request) -> Reply:
    return await _list(backend, request, Options, None, user_id=request.id)


async def similar(backend: Backend, request: Request) -> Reply:
    return await _list(backend, request, Options, strategies.RULES, items=[request.id])


async def trending(backend: Backend, request: Request) -> Reply:
    return await _list(backend, request, TrendingOptions, "trending")


async def general(shape: type[Query], backend: Backend, request: Request) -> Reply:
    for name in request.parameters:
        raise InvalidInputError(name, "this route takes its options in the body")
    query = validated(shape, request.body)
    return Reply(await backend.lists.ask(query.decided(visitors_only=request.visitors_only)))


async def merge(backend: Backend, request: Request) -> Reply:
    message = {"user_id": request.id, "merge_from": validated(Merge, request.body).visitor}
    return await write("users", backend, request._replace(body=orjson.dumps(message)))


async def export_user(backend: Backend, request: Request) -> Reply:
    return Reply(await asyncio.to_thread(everything_on, backend.connection.store, request.id))


async def list_scenarios(backend: Backend, request: Request) -> Reply:
    names = sorted(backend.lists.settings.scenarios)
    return Reply({"scenarios": names, "reload_error": backend.lists.reload_error})


async def list_experiments(backend: Backend, request: Request) -> Reply:
    def described(name: str, experiment: Experiment) -> dict[str, Any]:
        count = backend.connection.store.experiments.counts
        counts = {
            variant: count(experiments.arm_of(name, variant)) for variant in experiment.variants
        }
        return {
            "name": name,
            "scenario": experiment.scenario,
            "variants": experiments.results(counts),
        }

    running = backend.lists.settings.experiments.items()
    return Reply({"experiments": [await asyncio.to_thread(described, *each) for each in running]})


async def write(kind: Kind, backend: Backend, request: Request) -> Reply:
    wait = bool(request.parameters) and validated(WriteOptions, request.parameters).wait
    accepted = await backend.writes.accept(
        kind, request.body, wait=wait, visitors_only=request.visitors_only
    )
    return Reply(accepted, 200 if accepted["applied"] else 202)


async def delete(kind: Kind, backend: Backend, request: Request) -> Reply:
    message = orjson.dumps({ID_FIELDS[kind]: request.id, "deleted": True})
    return await write(kind, backend, request._replace(body=message))


async def read_item(backend: Backend, request: Request) -> Reply:
    def document(mirror: Mirror) -> bytes:
        item = mirror.store.items.ids.get(request.id)
        if mirror.scene.offline:
            raise UnavailableError("Redis does not answer")
        return b"" if item is None else mirror.store.catalogue.read([item])[0]

    if not is_live(fields := current(await backend.lists.ask(document))):
        raise HTTPException(404, "No item is declared under this id.")
    return Reply(with_readable_times(fields))


async def read_user(backend: Backend, request: Request) -> Reply:
    _, (log,), (document,) = await asyncio.to_thread(backend.connection.store.read, [request.id])
    if is_live(fields := current(document)):
        return Reply(with_readable_times(fields))
    if not log:
        raise HTTPException(404, "Nothing is held under this id.")
    return Reply({"user_id": request.id})


async def list_strategies(backend: Backend, request: Request) -> Reply:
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


async def health(backend: Backend, request: Request) -> Reply:
    return Reply(Status(status="ok"))


async def readiness(backend: Backend, request: Request) -> Reply:
    return (
        Reply(Status(status="ok")) if backend.lists.ready else Reply(Status(status="starting"), 503)
    )


_LIST = {200: Recommendations}
_OBJECT = {200: dict[str, Any]}
_WRITE = {200: Accepted, 202: Accepted}


def _publishing(kind: Kind, summary: str) -> Route:
    body = SHAPES[kind] | list[SHAPES[kind]]  # type: ignore[valid-type]
    return Route(
        "POST",
        f"/v1/{kind}",
        partial(write, kind),
        summary,
        "write",
        WriteOptions,
        body,
        _WRITE,
        kind == "events",
    )


def _deleting(kind: Kind, summary: str) -> Route:
    path = f"/v1/{kind}/{{id}}"
    return Route(
        "DELETE", path, partial(delete, kind), summary, "write", WriteOptions, None, _WRITE
    )


def _listing(path: str, handler: Any, summary: str, options: type[Options] = Options) -> Route:
    return Route("GET", path, handler, summary, "read", options, None, _LIST, for_pages=True)


ROUTES = [
    _listing("/v1/users/{id}/recommendations", personal, "A user's or visitor's personal list"),
    _listing("/v1/items/{id}/similar", similar, "Items that go with this one"),
    _listing("/v1/trending", trending, "What is popular now", TrendingOptions),
    Route(
        "POST",
        "/v1/recommendations",
        partial(general, Query),
        "Any list",
        "read",
        None,
        Query,
        _LIST,
        True,
    ),
    Route(
        "POST",
        "/v1/why-not",
        partial(general, WhyNot),
        "Why a list lacks an item",
        "read",
        None,
        WhyNot,
        {200: Absence},
    ),
    _publishing("events", "Send one event or an array"),
    _publishing("items", "Declare or change items"),
    _publishing("users", "Declare or change users"),
    Route("GET", "/v1/items/{id}", read_item, "An item", "read", replies={200: Item}),
    Route("GET", "/v1/users/{id}", read_user, "A user's profile", "read", replies={200: User}),
    Route(
        "POST",
        "/v1/users/{id}/merge",
        merge,
        "Join a visitor to an account",
        "write",
        WriteOptions,
        Merge,
        _WRITE,
    ),
    Route(
        "GET",
        "/v1/users/{id}/export",
        export_user,
        "All that is held on a user",
        "read",
        replies=_OBJECT,
    ),
    Route("GET", "/v1/scenarios", list_scenarios, "The scenarios", "read", replies=_OBJECT),
    Route(
        "GET",
        "/v1/experiments",
        list_experiments,
        "The experiments' results",
        "read",
        replies=_OBJECT,
    ),
    _deleting("items", "Take an item out of every list"),
    _deleting("users", "Erase a user's profile and events"),
    Route(
        "GET",
        "/v1/strategies",
        list_strategies,
        "The strategies",
        "read",
        replies={200: Strategies},
    ),
    Route("GET", "/healthz", health, "The process is alive", None, replies={200: Status}),
    Route(
        "GET", "/readyz", readiness, "It can serve lists", None, replies={200: Status, 503: Status}
    ),
]
