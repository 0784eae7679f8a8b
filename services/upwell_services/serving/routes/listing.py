"""The routes that make lists."""

from functools import partial
from typing import Any

from upwell.errors import InvalidInputError
from upwell.ranking import strategies
from upwell.schema.queries import Options, Query, TrendingOptions, WhyNot, validated
from upwell.schema.replies import Absence, Recommendations
from upwell_services.serving.http import Reply, Request
from upwell_services.serving.routes.base import Backend, Routes, body_of

routes = Routes()
_listing = partial(routes.add, right="read", replies={200: Recommendations}, for_pages=True)


@_listing("GET /v1/users/{id}/recommendations", parameters=Options)
async def personal(backend: Backend, request: Request) -> Reply:
    """A user's or visitor's personal list"""
    return await _listed(backend, request, _query(request, Options, user_id=request.id))


@_listing("GET /v1/items/{id}/similar", parameters=Options)
async def similar(backend: Backend, request: Request) -> Reply:
    """Items that go with this one"""
    query = _query(request, Options, items=[request.id])
    return await _listed(backend, request, query, strategies.RULES)


@_listing("GET /v1/trending", parameters=TrendingOptions)
async def trending(backend: Backend, request: Request) -> Reply:
    """What is popular now"""
    return await _listed(backend, request, _query(request, TrendingOptions), "trending")


@_listing("POST /v1/recommendations", body=Query)
async def general(backend: Backend, request: Request) -> Reply:
    """Any list"""
    return await _listed(backend, request, body_of(request, Query))


@routes.add("POST /v1/why-not", "read", body=WhyNot, replies={200: Absence})
async def why_not(backend: Backend, request: Request) -> Reply:
    """Why a list lacks an item"""
    return await _listed(backend, request, body_of(request, WhyNot))


def _query(request: Request, options: type[Options], **subject: Any) -> Query:
    for name in request.parameters:
        if name not in options.model_fields:
            raise InvalidInputError(name, f"not an option; use {', '.join(options.model_fields)}")
    return validated(Query, request.parameters | subject)


async def _listed(
    backend: Backend, request: Request, query: Query, usual_strategy: str | None = None
) -> Reply:
    query = query.decided(usual_strategy=usual_strategy, visitors_only=request.visitors_only)
    if request.visitors_only and _may_leave_a_trace(query):
        query = query.decided(counted=await backend.page_lists.is_counted(request.client))
    return Reply(await backend.lists.ask(query))


def _may_leave_a_trace(query: Query) -> bool:
    """Whether it could enrol a visitor in an experiment, or try a new item."""
    return bool(query.user_id or query.anonymous_id or query.explore or query.scenario)
