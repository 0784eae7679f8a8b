"""What a list can be asked for, and the answer."""

from typing import Annotated, Any, NotRequired, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from upwell.messages import Id, Scalar, first_problem

MAX_LIST_LENGTH = 1000
MAX_IDS = 10_000

Model = TypeVar("Model", bound=BaseModel)


def _listed(value: object) -> object:
    return [value] if isinstance(value, str | int) else value


def _split(value: object) -> object:
    texts = _listed(value)
    if isinstance(texts, list) and all(isinstance(text, str) for text in texts):
        return [name.strip() for text in texts for name in text.split(",") if name.strip()]
    return value


Ids = Annotated[list[Id], Field(max_length=MAX_IDS), BeforeValidator(_listed)]


class Options(BaseModel):
    """Options of every list."""

    model_config = ConfigDict(extra="forbid")

    n: int = Field(default=10, ge=1, le=MAX_LIST_LENGTH, description="How many items.")
    category: Ids = Field(default_factory=list, description="Only items in one of these.")
    exclude: Ids = Field(default_factory=list, description="Item ids to leave out.")
    strategy: str | None = Field(default=None, description="One strategy, in place of the switch.")
    fields: Annotated[list[str], BeforeValidator(_split), Field(max_length=100)] = Field(
        default_factory=list, description="Returned with each item: `title,url,price`."
    )


class Query(Options):
    """The general form. With neither a user nor items, it asks for a newcomer's list."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"user_id": "u1", "n": 5}]})

    user_id: Id | None = None
    items: Ids = Field(default_factory=list, description="A basket or a visit, oldest first.")
    context: dict[str, Scalar] | None = Field(default=None, description="As in an event.")


class ListedItem(TypedDict):
    item_id: str
    score: float
    shelf: NotRequired[str]


class Recommendations(TypedDict):
    recommendation_id: str
    strategy: str
    next_cursor: str | None
    items: list[ListedItem]


def validated(model: type[Model], values: dict[str, Any] | bytes) -> Model:
    validator = model.__pydantic_validator__
    try:
        found: Model = (
            validator.validate_json(values)
            if isinstance(values, bytes)
            else validator.validate_python(values)
        )
    except ValidationError as error:
        raise first_problem(error) from None
    return found
