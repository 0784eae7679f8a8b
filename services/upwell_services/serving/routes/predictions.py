"""The routes for predicted ratings and interests."""

from functools import partial

from upwell.engine import predicting
from upwell.engine.predicting import InterestOptions, RatingsQuery
from upwell.schema.queries import validated
from upwell.schema.replies import Interests, Ratings
from upwell_services.serving.http import Reply, Request
from upwell_services.serving.routes.base import Backend, Routes, body_of

routes = Routes()


@routes.add("POST /v1/ratings", "read", body=RatingsQuery, replies={200: Ratings})
async def ratings(backend: Backend, request: Request) -> Reply:
    """A user's predicted ratings"""
    query = body_of(request, RatingsQuery)
    return Reply(await backend.lists.ask(partial(predicting.ratings, query)))


@routes.add(
    "GET /v1/users/{id}/interests", "read", parameters=InterestOptions, replies={200: Interests}
)
async def interests(backend: Backend, request: Request) -> Reply:
    """The brands, genres or tags that a user would like"""
    options = validated(InterestOptions, request.parameters)
    return Reply(await backend.lists.ask(partial(predicting.interests, request.id, options)))
