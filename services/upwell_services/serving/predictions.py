"""The routes for predicted ratings and interests."""

from functools import partial

from upwell.errors import InvalidInputError
from upwell.pipeline import predicting
from upwell.pipeline.predicting import InterestOptions, Interests, Ratings, RatingsQuery
from upwell.queries import validated
from upwell_services.serving.http import Reply, Request, Route
from upwell_services.serving.routes import Backend


async def ratings(backend: Backend, request: Request) -> Reply:
    for name in request.parameters:
        raise InvalidInputError(name, "this route takes its options in the body")
    query = validated(RatingsQuery, request.body)
    return Reply(await backend.lists.ask(partial(predicting.ratings, query)))


async def interests(backend: Backend, request: Request) -> Reply:
    options = validated(InterestOptions, request.parameters)
    return Reply(await backend.lists.ask(partial(predicting.interests, request.id, options)))


ROUTES = [
    Route(
        "POST",
        "/v1/ratings",
        ratings,
        "A user's predicted ratings",
        "read",
        body=RatingsQuery,
        replies={200: Ratings},
    ),
    Route(
        "GET",
        "/v1/users/{id}/interests",
        interests,
        "The brands, genres or tags that a user would like",
        "read",
        InterestOptions,
        replies={200: Interests},
    ),
]
