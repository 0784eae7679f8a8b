"""A mapping as the settings file declares it, checked when it is loaded."""

import tomllib
from functools import cache
from importlib.resources import files
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator

from upwell.config.paths import compiled
from upwell.schema.fields import NEEDED_IDS, OBJECT_FIELDS, fields_of
from upwell.schema.messages import DEAD_LETTERS, KINDS, Kind


def _checked(expression: str) -> str:
    if expression:
        compiled(expression)
    return expression


Expression = Annotated[str, AfterValidator(_checked)]  # "" switches a preset's off
# A path for each field, or a table of paths for attributes and context; also `where` and `each`.
Output = dict[str, str | dict[str, str]]
MappingName = Annotated[str, Field(pattern=r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$")]


@cache
def presets() -> dict[str, Any]:
    return tomllib.loads(files("upwell.config").joinpath("presets.toml").read_text("utf-8"))


class Mapping(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    preset: str | None = None
    topics: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]] = []
    format: Literal["json", "connect"] = "json"
    split: Expression = ""  # the records of a message that holds many
    where: Expression = ""
    name: Expression = ""  # a record's event name
    types: dict[str, str] = {}  # by event name; with none, the name is the type
    events: Output = {}
    items: Output = {}
    users: Output = {}

    def outputs(self) -> dict[Kind, Output]:
        return {kind: getattr(self, kind) for kind in KINDS if getattr(self, kind)}

    def check_against(self, name: str, known_types: set[str], namespace: str) -> None:
        for event, own in self.types.items():
            if own and own.lower() not in known_types:
                raise ValueError(f"mappings.{name}.types: {event!r} names the unknown type {own!r}")
        for topic in self.topics:
            if topic in (f"{namespace}.{own}" for own in (*KINDS, DEAD_LETTERS)):
                raise ValueError(f"mappings.{name}.topics: {topic} is Upwell's own")

    @model_validator(mode="before")
    @classmethod
    def _lay_over_preset(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(preset := given.get("preset"), str):
            return given
        if preset not in presets():
            raise ValueError(f"there is no preset {preset!r}; use {', '.join(presets())}")
        return _laid_over(presets()[preset], given)

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if not self.outputs():
            raise ValueError("give a preset, or a table of events, items or users")
        if self.events and not self.name:
            raise ValueError("events need `name`, the path to an event's name")
        for kind, output in self.outputs().items():
            _check_output(kind, output)
        return self


def _laid_over(under: Any, over: Any) -> Any:
    if not (isinstance(under, dict) and isinstance(over, dict)):
        return over
    return under | {name: _laid_over(under.get(name), own) for name, own in over.items()}


def _check_output(kind: Kind, output: Output) -> None:
    known = ["where", "each", *(name for name in fields_of(kind) if name != "type")]
    for field, given in output.items():
        if field not in known:
            raise ValueError(f"{kind}.{field} is not a field; use {', '.join(known)}")
        if isinstance(given, dict) and field not in OBJECT_FIELDS:
            raise ValueError(f"{kind}.{field} takes one path, not a table")
        try:
            for expression in given.values() if isinstance(given, dict) else [given]:
                _checked(expression)
        except ValueError as error:
            raise ValueError(f"{kind}.{field}: {error}") from None
    for choices in NEEDED_IDS[kind]:
        if not any(map(output.get, choices)):
            raise ValueError(f"{kind} need a path for {' or '.join(choices)}")
