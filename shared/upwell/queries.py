"""What a list can be asked for, and the answer."""

from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError
from typing_extensions import TypedDict

from upwell.messages import Id, first_problem

MAX_LIST_LENGTH = 1000
MAX_IDS = 10_000

Model = TypeVar("Model", bound=BaseModel)
Ids = Annotated[list[Id], Field(max_length=MAX_IDS)]


class Options(BaseModel):
    """Options of every list."""

    model_config = ConfigDict(extra="forbid")

    n: int = Field(default=10, ge=1, le=MAX_LIST_LENGTH, description="How many items.")
    category: Ids = Field(default_factory=list, description="Only items in one of these.")
    exclude: Ids = Field(default_factory=list, description="Item ids to leave out.")
    strategy: str | None = Field(default=None, description="One strategy, in place of the switch.")
    fields: str = Field(default="", description="Returned with each item: `title,url,price`.")


class Query(Options):
    """The general form. With neither a user nor items, it asks what is trending."""

    user_id: Id | None = None
    items: Ids = Field(default_factory=list, description="A basket or a visit, oldest first.")


class ListedItem(TypedDict):
    item_id: str
    score: float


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
