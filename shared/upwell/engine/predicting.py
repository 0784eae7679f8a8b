"""Answers about a user that are not lists of items: their ratings, and their interests."""

from collections import defaultdict
from typing import Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from upwell.algorithms.base import Person, Rater
from upwell.engine.mirror import Mirror
from upwell.engine.recommender import person_in
from upwell.errors import InvalidInputError
from upwell.ranking import strategies
from upwell.ranking.asking import Ask
from upwell.ranking.page import Page
from upwell.ranking.subject import LONG
from upwell.schema.conditions import field_name
from upwell.schema.messages import Id, Scalar, now_ms
from upwell.schema.queries import MAX_LIST_LENGTH, Query
from upwell.schema.replies import Interest, Interests, Rating, Ratings

_LISTED = 50  # recommended items whose values count as interests


class RatingsQuery(BaseModel):
    model_config = ConfigDict(
        extra="forbid", json_schema_extra={"examples": [{"user_id": "u1", "items": ["sku-9"]}]}
    )

    user_id: Id
    items: list[Id] = Field(min_length=1, max_length=MAX_LIST_LENGTH)
    context: dict[str, Scalar] | None = None
    strategy: str = "rating-blend"


class InterestOptions(BaseModel):
    model_config = ConfigDict(extra="forbid")

    field: str = Field(description="`categories`, `tags`, or an attribute such as `brand`.")
    n: int = Field(default=10, ge=1, le=MAX_LIST_LENGTH, description="How many values.")


def ratings(query: RatingsQuery, mirror: Mirror) -> Ratings:
    """In the order asked. An unknown user or item gets what the model expects of any."""
    ask = _asked(mirror, Query(user_id=query.user_id, context=query.context))
    scene = ask.scene
    strategies.check(scene, query.strategy)
    if not isinstance(model := scene.signals.get(query.strategy), Rater):
        raise InvalidInputError("strategy", f"{query.strategy} ranks items, but predicts no rating")
    items = np.array([ask.ids.get(name, len(ask.ids)) for name in query.items], np.int32)
    known = items < len(ask.ids)
    items[known] = scene.catalogue.variants.products_of(items[known])
    items, places = np.unique(items, return_inverse=True)
    person = Person(ask.log, scene.weighting, scene.popularity.time, ask.profile, query.context)
    predicted = model.predict(person, items)[places].tolist()
    listed = zip(query.items, predicted, strict=True)
    return Ratings(
        strategy=query.strategy,
        scale=scene.weighting.scale,
        ratings=[Rating(item_id=name, rating=round(rating, 3)) for name, rating in listed],
    )


def interests(user: str, options: InterestOptions, mirror: Mirror) -> Interests:
    """A value's share of the user's items, less their dislikes, plus its share of their list."""
    ask = _asked(mirror, Query(user_id=user, n=_LISTED))
    column = ask.scene.catalogue.column(field_name(options.field), "field")
    ask.scene.rows.clear()
    listed = [entry.item for entry in Page(ask, ask.scene.settings.strategy).filled(0)]
    by_rank = 1 / np.arange(1, len(listed) + 1)
    own = ask.subject.tastes[LONG]
    scores = defaultdict[Any, float](float)
    for items, weights in ((own.items.tolist(), own.weights), (listed, by_rank)):
        for item, share in zip(items, (weights / np.abs(weights).sum()).tolist(), strict=True):
            for value in dict.fromkeys(column.get(item)):
                scores[value] += share / 2
    met = {value for item in own.items.tolist() for value in column.get(item)}
    values = sorted((v for v in scores if scores[v] > 0), key=scores.__getitem__, reverse=True)
    return Interests(
        field=options.field,
        values=[
            Interest(value=value, score=round(scores[value], 6), new=value not in met)
            for value in values[: options.n]
        ],
    )


def _asked(mirror: Mirror, query: Query) -> Ask:
    (held,) = mirror.read([person_in(query)])
    return Ask.of(mirror.scene, mirror.store.items.ids, query, now_ms(), held)
