"""What a list can be asked for, and the answer."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
)

from upwell.base.bounded_json import check_size, decoded
from upwell.errors import InvalidInputError
from upwell.schema.conditions import Condition, Group, Test, all_of, parsed
from upwell.schema.messages import Id, OptionalId, Scalar, first_problem

MAX_LIST_LENGTH = 1000
MAX_IDS = 10_000
MAX_RULES = 10

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_NAMED_DURATIONS = {"hour": "1h", "today": "1d", "day": "1d", "week": "7d", "month": "30d"}

Model = TypeVar("Model", bound=BaseModel)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _split(value: object) -> object:
    texts = _listed(value)
    if isinstance(texts, list) and all(isinstance(text, str) for text in texts):
        return [name.strip() for text in texts for name in text.split(",") if name.strip()]
    return value


def _decoded(value: object) -> object:
    """A URL carries a structured option as JSON text."""
    return decoded(value) if isinstance(value, str) else value


def _seconds(value: object) -> object:
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"(\d+(?:\.\d+)?)([smhdw]?)", _NAMED_DURATIONS.get(value, value)):
        return float(found[1]) * _SECONDS[found[2] or "s"]
    raise ValueError("give seconds, or a duration such as 30m, 12h or 7d")


Ids = Annotated[list[Id], Field(max_length=MAX_IDS), BeforeValidator(_listed)]
Filter = Annotated[Condition, PlainValidator(parsed), WithJsonSchema({"type": "object"})]
Duration = Annotated[
    float,
    Field(gt=0, le=1e10),
    BeforeValidator(_seconds),
    WithJsonSchema({"type": ["string", "number"]}),
]
_Json = BeforeValidator(_decoded)


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Boost(_Strict):
    filter: Filter
    factor: float = Field(gt=0, le=1e6)


class Pin(_Strict):
    item_id: Id
    position: int = Field(default=1, ge=1)


class Promotion(_Strict):
    filter: Filter
    share: float = Field(gt=0, le=1)


def _about(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default=default, description=description, **limits)


class Scenario(_Strict):
    """The options that a placement can hold."""

    n: int = _about("How many items.", 10, ge=1, le=MAX_LIST_LENGTH)
    strategy: str | None = _about("One strategy, in place of the default.")
    category: Ids | None = _about("Only items in one of these.")
    exclude: Ids | None = _about("Item ids to leave out.")
    filter: Filter | None = _about('Only items that pass, such as `{"price": {"lte": 50}}`.')
    max_age: Duration | None = _about("Only items published this recently, such as `2d`.")
    leave_out: Literal["acted", "bought", "nothing"] = _about(
        "Which of the user's own items.", "acted"
    )
    boost: Annotated[list[Boost] | None, _Json] = _about("Multiply scores.", max_length=MAX_RULES)
    bury: Filter | None = _about("These come only after all others.")
    pin: Annotated[list[Pin] | None, _Json] = _about("Items at fixed positions.", max_length=100)
    promote: Annotated[list[Promotion] | None, _Json] = _about(
        "Reserve slots.", max_length=MAX_RULES
    )
    max_per: Annotated[dict[str, Annotated[int, Field(ge=1)]] | None, _Json] = _about(
        'Caps, such as `{"brand": 2}`.', max_length=MAX_RULES
    )
    diversity: float = _about("How much unlike each other the items should be.", 0.0, ge=0, le=1)
    explore: float | None = _about("The share of slots for trying new items.", ge=0, le=0.5)
    explain: bool = _about("Give each item's reasons.", False)
    fields: Annotated[list[str] | None, BeforeValidator(_split)] = _about(
        "Returned with each item: `title,url,price`.", max_length=100
    )


class Options(Scenario):
    """The options of every list."""

    scenario: str | None = _about("A placement from the settings, whose options apply too.")
    cursor: str | None = _about("The last page's `next_cursor`.")


class TrendingOptions(Options):
    window: Duration | None = _about("Count only activity this recent, such as `24h`.")
    type: str | None = _about("Count only this type of event, such as `buy`.")


class Query(TrendingOptions):
    """The general form. With neither a user nor items, it asks for a newcomer's list."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "u1", "n": 5}]})

    user_id: OptionalId = _about("The account of this id if there is one, and else the visitor.")
    anonymous_id: OptionalId = _about(
        "A visitor. With `user_id`, it serves if there is no account."
    )
    items: Ids | None = _about("A basket or a visit, oldest first.")
    candidates: Ids | None = _about("Rank only these.")
    context: dict[str, Scalar] | None = _about("As in an event.")

    # What a route decides, and a caller cannot.
    usual_strategy: ClassVar[str | None] = None
    visitors_only: ClassVar[bool] = False
    counted: ClassVar[bool] = True  # by experiments, and among new items' tries

    def decided(self, **decisions: Any) -> Self:
        self.__dict__.update(decisions)
        return self


class WhyNot(Query):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"user_id": "u1", "item_id": "sku-9"}]}
    )

    item_id: Id


def overlaid(under: Scenario, over: Model) -> Model:
    """`over` wins where it gives an option, except that its filters and rules add to `under`'s."""
    changes = {}
    for name in under.model_fields_set:
        value = getattr(under, name)
        if name not in over.model_fields_set or (own := getattr(over, name)) is None:
            changes[name] = value
        elif value and name in ("exclude", "boost", "pin", "promote"):
            changes[name] = value + own
        elif value and name in ("filter", "bury"):
            changes[name] = Group("and" if name == "filter" else "or", (value, own))
        elif value and name == "max_age":
            changes[name] = min(value, own)
        elif value and name == "max_per":
            changes[name] = own | {
                field: min(cap, own.get(field, cap)) for field, cap in value.items()
            }
    if under.category and getattr(over, "category", None):
        within = Test("categories", "in", tuple(under.category))
        changes["filter"] = all_of(changes.get("filter") or getattr(over, "filter", None), within)
    return over.model_copy(update=changes)


def validated(model: type[Model], values: dict[str, Any] | bytes) -> Model:
    validator = model.__pydantic_validator__
    check = validator.validate_json if isinstance(values, bytes) else validator.validate_python
    try:
        if isinstance(values, bytes):
            check_size(values)
        found: Model = check(values)  # type: ignore[arg-type]
    except ValidationError as error:
        raise first_problem(error) from None
    except ValueError as error:
        raise InvalidInputError("", str(error)) from None
    return found
