"""The event, item and user messages: one definition for Kafka, HTTP and files.

They are TypedDicts, which pydantic validates three times as fast as models.
"""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Annotated, Any, Literal, Protocol, Required

from pydantic import (
    Field,
    GetPydanticSchema,
    TypeAdapter,
    ValidationError,
    WithJsonSchema,
    with_config,
)
from pydantic_core import core_schema as schema
from pydantic_core import to_json
from typing_extensions import TypedDict

from upwell.errors import InvalidInputError

Kind = Literal["events", "items", "users"]
KINDS: tuple[Kind, ...] = ("events", "items", "users")
DEAD_LETTERS = "dead-letters"  # the one other topic
ID_FIELDS: dict[Kind, str] = {"items": "item_id", "users": "user_id"}

MAX_MESSAGE_BYTES = 256 * 1024
MAX_CONTEXT_BYTES = 16 * 1024
MAX_ID_LENGTH = 512
MAX_VALUE = 1e15
MAX_VECTOR_LENGTH = 4096

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LAST_MILLISECOND = 253_402_300_799_999  # the year 9999
_FIRST_MILLISECOND = -62_135_596_800_000  # the year 1
FIRST_REAL_MILLISECOND = _FIRST_MILLISECOND + 365 * 86_400_000  # an earlier time means null
# From the year 2001 to 2286. A number of any other length may be a date's digits.
FIRST_PLAIN_MILLISECOND, _LAST_PLAIN_MILLISECOND = 10**12, 10**13
UNSET_SECOND = _FIRST_MILLISECOND // 1000
_DIGITS_OF_A_DATE = re.compile(
    r"(19|20|21)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(([01]\d|2[0-3])([0-5]\d){1,2})?(\.0)?"
)


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def rfc3339(milliseconds: int) -> str:
    moment = _EPOCH + timedelta(milliseconds=milliseconds)
    return moment.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _milliseconds(moment: datetime) -> int | None:
    """Go and .NET write a time that was never set as the start of the year 1."""
    time = min(round(moment.timestamp() * 1000), _LAST_MILLISECOND)
    return None if time < FIRST_REAL_MILLISECOND else time


def _unless_a_date(time: str | float) -> str | float:
    if _DIGITS_OF_A_DATE.fullmatch(str(time)):
        raise ValueError("these digits are a date, and have no zone")
    return _FIRST_MILLISECOND if time in (UNSET_SECOND, str(UNSET_SECOND)) else time


def _one_of(expected: str, *choices: schema.CoreSchema) -> GetPydanticSchema:
    """The first choice that fits, with one plain error in place of one for each choice."""
    union = schema.union_schema(
        list(choices),
        mode="left_to_right",
        custom_error_type="invalid",
        custom_error_message=f"must be {expected}",
    )
    return GetPydanticSchema(lambda _source, _handler: union)


_IDS = (
    schema.str_schema(strict=True, min_length=1, max_length=MAX_ID_LENGTH),
    schema.no_info_after_validator_function(
        str, schema.int_schema(strict=True, gt=-(10**40), lt=10**40)
    ),
)
_MOMENT = schema.no_info_after_validator_function(
    _milliseconds, schema.datetime_schema(tz_constraint="aware")
)
Id = Annotated[str, _one_of(f"an integer, or a string of 1 to {MAX_ID_LENGTH} characters", *_IDS)]
# Many clients write an absent string as "".
OptionalId = Annotated[
    str | None,
    _one_of(
        f"an integer, or a string of up to {MAX_ID_LENGTH} characters",
        *_IDS,
        schema.none_schema(),
        schema.no_info_after_validator_function(lambda _: None, schema.literal_schema([""])),
    ),
    WithJsonSchema({"type": ["string", "integer", "null"]}),
]
# Validated into epoch milliseconds.
Time = Annotated[
    int,
    _one_of(
        "an RFC 3339 time with a zone, or epoch seconds or milliseconds, and not a date's digits",
        schema.int_schema(strict=True, ge=FIRST_PLAIN_MILLISECOND, le=_LAST_PLAIN_MILLISECOND),
        *(
            schema.chain_schema(
                [schema.no_info_after_validator_function(_unless_a_date, form), _MOMENT]
            )
            for form in (
                schema.str_schema(strict=True, min_length=9),  # fewer digits may be a year
                schema.float_schema(strict=True),
            )
        ),
    ),
    WithJsonSchema({"anyOf": [{"type": "string", "format": "date-time"}, {"type": "number"}]}),
]
_SCALARS = (
    schema.str_schema(strict=True),
    schema.bool_schema(strict=True),
    schema.int_schema(strict=True, ge=-(2**63), lt=2**64),
    schema.float_schema(strict=True, allow_inf_nan=False),
)
Scalar = Annotated[Any, _one_of("a string, number or boolean", *_SCALARS, schema.none_schema())]
Attribute = Annotated[
    Any,
    _one_of(
        "a string, number or boolean, or a list of them",
        *_SCALARS,
        schema.none_schema(),
        schema.list_schema(schema.union_schema(list(_SCALARS), mode="left_to_right")),
    ),
]
Vector = Annotated[
    list[Annotated[float, Field(allow_inf_nan=False)]], Field(max_length=MAX_VECTOR_LENGTH)
]


def _example(**message: Any) -> Any:
    return with_config(json_schema_extra={"examples": [message]})


@_example(user_id="u1", item_id="sku-9", type="view")
class Event(TypedDict, total=False):
    """Something a user or visitor did. Needs one of `user_id`, `anonymous_id`, `session_id`."""

    user_id: OptionalId
    anonymous_id: OptionalId
    session_id: OptionalId
    item_id: Required[Id]
    type: Required[str]
    timestamp: Time | None
    value: Annotated[float, Field(ge=-MAX_VALUE, le=MAX_VALUE, allow_inf_nan=False)] | None
    event_id: OptionalId
    recommendation_id: OptionalId
    context: dict[str, Scalar] | None
    page_trust: Literal["low", "none"] | None


@_example(item_id="sku-9", title="Trail shoe", categories=["shoes"], attributes={"price": 89.0})
class Item(TypedDict, total=False):
    """A change to an item. Fields left out stay as they are; a null clears one."""

    item_id: Required[Id]
    title: str | None
    description: str | None
    categories: list[Id] | None
    tags: list[Id] | None
    available: bool | None
    attributes: dict[str, Attribute] | None
    published_at: Time | None
    expires_at: Time | None
    url: str | None
    image_url: str | None
    group_id: OptionalId
    embedding: Vector | None
    updated_at: Time | None
    deleted: bool | None


@_example(user_id="u1", attributes={"country": "DE"}, interests=["running"])
class User(TypedDict, total=False):
    """A change to a user. Fields left out stay as they are; a null clears one."""

    user_id: Required[Id]
    attributes: dict[str, Attribute] | None
    interests: list[Id] | None
    follows: list[Id] | None
    merge_from: OptionalId
    updated_at: Time | None
    deleted: bool | None
    visitor_only: bool | None


SHAPES: dict[Kind, type] = {"events": Event, "items": Item, "users": User}
TIME_FIELDS = ("timestamp", "published_at", "expires_at", "updated_at")

Message = dict[str, Any]
_TIME: TypeAdapter[int | None] = TypeAdapter(Time)


def owner_of(event: Message) -> str:
    """The id under which an event is stored and served; empty if it names nobody."""
    return event.get("user_id") or event.get("anonymous_id") or event.get("session_id") or ""


def with_readable_times(message: Message) -> Message:
    """A validated message as users write it."""
    times = [name for name in TIME_FIELDS if message.get(name) is not None]
    return message | {name: rfc3339(message[name]) for name in times}


def first_problem(error: ValidationError) -> InvalidInputError:
    problem = error.errors(include_url=False, include_input=False)[0]
    return InvalidInputError(
        ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
    )


@lru_cache(256)
def milliseconds_of(value: str | float) -> int:
    try:
        found = _TIME.validate_python(value)
    except ValidationError as error:
        raise InvalidInputError("filter", f"{value!r} {first_problem(error).problem}") from None
    return _FIRST_MILLISECOND if found is None else found


class EventSettings(Protocol):
    """The settings that decide which events are valid."""

    @property
    def event_weights(self) -> dict[str, float]: ...

    @property
    def event_aliases(self) -> dict[str, str]: ...

    @property
    def rating_scale(self) -> tuple[float, float] | None: ...


class MessageParser:
    """Validates one message, as JSON bytes, and returns it in normal form.

    Normal form: ids are strings, times are epoch milliseconds, and the type is its own name.
    """

    def __init__(self, kind: Kind, settings: EventSettings) -> None:
        adapter: TypeAdapter[Message] = TypeAdapter(SHAPES[kind])
        self._validate: Callable[[bytes], Message] = adapter.validator.validate_json
        self._is_event = kind == "events"
        self._types = settings.event_aliases | {name: name for name in settings.event_weights}
        self._rating_scale = settings.rating_scale

    def parse(self, payload: bytes) -> Message:
        if len(payload) > MAX_MESSAGE_BYTES:
            raise InvalidInputError("", f"a message may hold {MAX_MESSAGE_BYTES:,} bytes at most")
        try:
            message = self._validate(payload)
        except ValidationError as error:
            raise first_problem(error) from None
        if not self._is_event:
            if message.get("visitor_only") and not message.get("deleted"):
                raise InvalidInputError(
                    "visitor_only", "goes with deleted; visitors have no profile"
                )
            return message
        if not owner_of(message):
            raise InvalidInputError("user_id", "one of user_id, anonymous_id, session_id is needed")
        is_large = len(payload) > MAX_CONTEXT_BYTES
        if is_large and len(to_json(message.get("context"))) > MAX_CONTEXT_BYTES:
            raise InvalidInputError("context", f"may hold {MAX_CONTEXT_BYTES:,} bytes at most")
        name = message["type"] = self._types.get(message["type"]) or self._type(message["type"])
        if name == "rate":
            self._check_rating(message.get("value"))
        elif name == "buy" and (message.get("value") or 0) < 0:
            message["type"], message["value"] = "return", -message["value"]
        return message

    def _type(self, spelling: str) -> str:
        if name := self._types.get(spelling.lower()):
            return name
        raise InvalidInputError(
            "type", f"unknown type {spelling[:100]!r}; add it to event_weights or event_aliases"
        )

    def _check_rating(self, rating: float | None) -> None:
        if rating is None:
            raise InvalidInputError("value", "a rate event needs its rating")
        if self._rating_scale and not self._rating_scale[0] <= rating <= self._rating_scale[1]:
            low, high = self._rating_scale
            raise InvalidInputError("value", f"{rating:g} is off the scale {low:g} to {high:g}")
