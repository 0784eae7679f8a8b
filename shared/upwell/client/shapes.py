"""Messages and options as a caller writes them.

The server's own types are those after validation, where an id is text and a time is a number.
"""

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
    page_trust: Literal["low", "none"] | None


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
    visitor_only: bool | None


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
    anonymous_id: Id | None
    items: Sequence[Id] | None
    candidates: Sequence[Id] | None
    context: Mapping[str, Scalar] | None


class UserExport(TypedDict):
    user_id: str
    profile: User | None
    merged_visitors: list[str]
    events: list[Event]
