"""Messages, options and replies as a caller sees them, before the server normalises anything."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NotRequired, Required, TypedDict

Id = str | int
Ids = Id | Sequence[Id]
Time = datetime | str | float  # with a zone, or epoch seconds or milliseconds
Duration = str | float  # such as "24h", or seconds
Scalar = str | float | bool | None
Attributes = Mapping[str, Scalar | Sequence[Scalar]]
Filter = Mapping[str, Any]
Json = dict[str, Any]


class Event(TypedDict, total=False):
    user_id: Id | None
    anonymous_id: Id | None
    session_id: Id | None
    item_id: Required[Id]
    type: Required[str]
    timestamp: Time | None
    value: float | None
    event_id: Id | None
    recommendation_id: str | None
    context: Mapping[str, Scalar] | None


class Item(TypedDict, total=False):
    item_id: Required[Id]
    title: str | None
    description: str | None
    categories: Sequence[Id] | None
    tags: Sequence[Id] | None
    available: bool | None
    attributes: Attributes | None
    published_at: Time | None
    expires_at: Time | None
    url: str | None
    image_url: str | None
    group_id: Id | None
    embedding: Sequence[float] | None
    updated_at: Time | None
    deleted: bool | None


class User(TypedDict, total=False):
    user_id: Required[Id]
    attributes: Attributes | None
    interests: Sequence[Id] | None
    follows: Sequence[Id] | None
    merge_from: Id | None
    updated_at: Time | None
    deleted: bool | None


class Boost(TypedDict):
    filter: Filter
    factor: float


class Pin(TypedDict):
    item_id: Id
    position: NotRequired[int]


class Promotion(TypedDict):
    filter: Filter
    share: float


class Options(TypedDict, total=False):
    """Of every list. None leaves an option unset."""

    n: int | None
    category: Ids | None
    exclude: Ids | None
    filter: Filter | None
    max_age: Duration | None
    scenario: str | None
    strategy: str | None
    cursor: str | None
    explain: bool | None
    fields: str | Sequence[str] | None
    leave_out: Literal["acted", "bought", "nothing"] | None
    boost: Sequence[Boost] | None
    bury: Filter | None
    pin: Sequence[Pin] | None
    promote: Sequence[Promotion] | None
    max_per: Mapping[str, int] | None
    diversity: float | None
    explore: float | None


class TrendingOptions(Options, total=False):
    window: Duration | None
    type: str | None


class Query(TrendingOptions, total=False):
    user_id: Id | None
    items: Sequence[Id] | None
    candidates: Sequence[Id] | None
    context: Mapping[str, Scalar] | None


class Reason(TypedDict, total=False):
    """A signal's share in an item's score, with the user's items behind it; or a rule."""

    signal: str
    share: float
    because: list[str]
    rule: str


class ListedItem(TypedDict):
    """Also holds the `fields` that were asked for."""

    item_id: str
    score: float
    shelf: NotRequired[str]
    reasons: NotRequired[list[Reason]]


class Recommendations(TypedDict):
    recommendation_id: str
    strategy: str
    next_cursor: str | None
    items: list[ListedItem]
    degraded: NotRequired[bool]
    experiment: NotRequired[str]
    variant: NotRequired[str]


class Absence(TypedDict):
    item_id: str
    listed: bool
    reason: str
    detail: str
    rank: int | None


class Rating(TypedDict):
    item_id: str
    rating: float


class Ratings(TypedDict):
    strategy: str
    scale: list[float]  # the lowest rating and the highest
    ratings: list[Rating]


class Interest(TypedDict):
    value: str | float
    score: float
    new: bool


class Interests(TypedDict):
    field: str
    values: list[Interest]


class UserExport(TypedDict):
    user_id: str
    profile: User | None
    merged_visitors: list[str]
    events: list[Event]


class Scenarios(TypedDict):
    scenarios: list[str]
    reload_error: str | None


class Experiment(TypedDict):
    name: str
    scenario: str | None
    variants: list[Json]


class Experiments(TypedDict):
    experiments: list[Experiment]


class Accepted(TypedDict):
    accepted: int
    applied: bool
    ignored_fields: NotRequired[list[str]]


class Strategy(TypedDict):
    name: str
    ready: bool
    ndcg: NotRequired[float]


class Strategies(TypedDict):
    strategies: list[Strategy]
    switch: Json
