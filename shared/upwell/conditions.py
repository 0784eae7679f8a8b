"""Filters: their JSON form, and the conditions that it is parsed into."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from pydantic_core import from_json

MAX_DEPTH, MAX_TESTS, MAX_VALUES = 8, 100, 10_000

ORDERINGS = ("lt", "lte", "gt", "gte")
_SETS = ("in", "not_in", "all")
_OPERATORS = ("eq", "ne", *ORDERINGS, *_SETS, "exists")
_SOURCES = ("$user", "$item", "$context")
_FIELD_ALIASES = {"category": "categories", "tag": "tags"}


class Reference(NamedTuple):
    """A field of the user, of the anchor item or of the request's context."""

    source: str
    field: str


class Test(NamedTuple):
    field: str
    operator: str
    values: tuple[Any, ...] | Reference


class Group(NamedTuple):
    joiner: str  # and, or, not
    parts: tuple["Condition", ...]


Condition = Test | Group


def field_name(spelling: str) -> str:
    return _FIELD_ALIASES.get(spelling) or spelling.removeprefix("attributes.")


def plain(value: Any) -> Any:
    """Booleans become words, since Python would take True for 1."""
    return str(value).lower() if isinstance(value, bool) else value


def values_of(value: Any) -> tuple[Any, ...]:
    return () if value is None else tuple(map(plain, value if isinstance(value, list) else [value]))


def all_of(*conditions: Condition | None) -> Condition | None:
    parts = tuple(filter(None, conditions))
    return Group("and", parts) if len(parts) > 1 else next(iter(parts), None)


def negated(condition: Condition) -> Condition:
    return Group("not", (condition,))


def tests_in(condition: Condition) -> Iterator[Test]:
    if isinstance(condition, Test):
        yield condition
    else:
        for part in condition.parts:
            yield from tests_in(part)


def resolved(condition: Condition, values: Callable[[Test], tuple[Any, ...]]) -> Condition:
    if isinstance(condition, Group):
        return Group(condition.joiner, tuple(resolved(part, values) for part in condition.parts))
    return Test(condition.field, condition.operator, values(condition))


def parsed(source: Any) -> Condition:
    """From a filter as JSON text, or as the objects that it decodes to. Raises ValueError."""
    if isinstance(source, Test | Group):
        return source
    if isinstance(source, str):
        return _parsed_text(source)
    condition = _parsed(source, 1)
    if sum(1 for _ in tests_in(condition)) > MAX_TESTS:
        raise ValueError(f"a filter may hold {MAX_TESTS} comparisons at most")
    return condition


@lru_cache(256)
def _parsed_text(text: str) -> Condition:
    if not isinstance(source := from_json(text), dict):
        raise ValueError("a filter is a JSON object")
    return parsed(source)


def _parsed(source: Any, depth: int) -> Condition:
    if depth > MAX_DEPTH:
        raise ValueError(f"a filter may be nested {MAX_DEPTH} deep at most")
    if not isinstance(source, dict):
        raise ValueError('a filter is an object, such as {"price": {"lte": 50}}')
    parts: list[Condition] = []
    for name, wanted in source.items():
        if name == "not":
            parts.append(negated(_parsed(wanted, depth + 1)))
        elif name in ("and", "or"):
            if not isinstance(wanted, list) or len(wanted) > MAX_TESTS:
                raise ValueError(f"{name} takes a list of up to {MAX_TESTS} filters")
            parts.append(Group(name, tuple(_parsed(part, depth + 1) for part in wanted)))
        elif isinstance(wanted, dict) and wanted and wanted.keys().isdisjoint(_SOURCES):
            parts += (_test(name, operator, operand) for operator, operand in wanted.items())
        else:
            parts.append(_test(name, "in" if isinstance(wanted, list) else "eq", wanted))
    return parts[0] if len(parts) == 1 else Group("and", tuple(parts))


def _test(field: str, operator: str, operand: Any) -> Test:
    if operator not in _OPERATORS:
        raise ValueError(f"{field}: {operator!r} is not one of {', '.join(_OPERATORS)}")
    if operator == "exists" and not isinstance(operand, bool):
        raise ValueError(f"{field}: exists takes true or false")
    if isinstance(operand, dict) and len(operand) == 1:
        ((source, name),) = operand.items()
        if source in _SOURCES and isinstance(name, str):
            return Test(field_name(field), operator, Reference(source, field_name(name)))
    if isinstance(operand, list) != (operator in _SETS):
        raise ValueError(
            f"{field}: {operator} takes {'a list' if operator in _SETS else 'one value'}"
        )
    values = values_of(operand)
    if len(values) > MAX_VALUES:
        raise ValueError(f"{field}: a list may hold {MAX_VALUES:,} values at most")
    if operand is None or not all(map(_is_value, values)):
        raise ValueError(f'{field}: give strings, numbers, booleans or {{"$user": "FIELD"}}')
    return Test(field_name(field), operator, values)


def _is_value(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, int | float) and abs(value) < 1e300)
