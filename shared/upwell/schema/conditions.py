"""Filters: their JSON form, and the conditions that it is parsed into."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from upwell.base.bounded_json import decoded
from upwell.errors import InvalidInputError
from upwell.schema.comparing import Value, values_of

MAX_DEPTH, MAX_TESTS, MAX_VALUES = 8, 100, 10_000  # in one filter
MAX_REQUEST_TESTS, MAX_REQUEST_VALUES, MAX_REQUEST_BYTES = 250, 50_000, 8 << 20

ITEM_ID = "item_id"
ITEM_TIMES = ("published_at", "expires_at")
OWN_FIELDS = ("categories", "tags", "group_id", *ITEM_TIMES)

ORDERINGS = ("lt", "lte", "gt", "gte")
_SETS = ("in", "not_in", "all")
_OPERATORS = ("eq", "ne", *ORDERINGS, *_SETS, "exists")
_SOURCES = ("$user", "$item", "$context")
_FIELD_ALIASES = {"category": "categories", "tag": "tags"}
_RESERVED = frozenset((ITEM_ID, *OWN_FIELDS))
_LONGEST_CACHED = 1024  # characters, which bounds the cache in bytes too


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


class Allowance:
    """What all the filters of one request may hold, with their references filled in."""

    def __init__(self) -> None:
        self._tests = self._values = self._bytes = 0

    def spend_comparisons(self, condition: Condition, option: str) -> None:
        self._tests += _comparisons_in(condition)
        self._check(self._tests, MAX_REQUEST_TESTS, "comparisons", option)

    def spend_values(self, values: tuple[Value, ...], option: str) -> None:
        self._values += len(values)
        self._check(self._values, MAX_REQUEST_VALUES, "values", option)
        self._bytes += len("".join(map(str, values)).encode(errors="surrogatepass"))
        self._check(self._bytes, MAX_REQUEST_BYTES, "bytes of values", option)

    @staticmethod
    def _check(spent: int, limit: int, what: str, option: str) -> None:
        if spent > limit:
            raise InvalidInputError(option, _too_many(limit, what))


def _too_many(limit: int, what: str) -> str:
    return f"a request's filters may hold {limit:,} {what} in all, at most"


def field_name(spelling: str) -> str:
    if spelling.startswith("attributes."):
        return attribute_field(spelling.removeprefix("attributes."))
    return _FIELD_ALIASES.get(spelling, spelling)


def attribute_field(name: str) -> str:
    """An attribute goes by its bare name, unless one of the item's own fields has that."""
    return f"attributes.{name}" if name in _RESERVED else name


def all_of(*conditions: Condition | None) -> Condition | None:
    parts = tuple(filter(None, conditions))
    return Group("and", parts) if len(parts) > 1 else next(iter(parts), None)


def tests_in(condition: Condition) -> Iterator[Test]:
    if isinstance(condition, Test):
        yield condition
    else:
        for part in condition.parts:
            yield from tests_in(part)


def item_fields_in(test: Test) -> list[str]:
    if isinstance(test.values, Reference) and test.values.source == "$item":
        return [test.field, test.values.field]
    return [test.field]


def _comparisons_in(condition: Condition) -> int:
    """An empty group counts as one, since it costs as much."""
    return 1 if isinstance(condition, Test) else sum(map(_comparisons_in, condition.parts)) or 1


def resolved(condition: Condition, values: Callable[[Test], tuple[Any, ...]]) -> Condition:
    if isinstance(condition, Group):
        return Group(condition.joiner, tuple(resolved(part, values) for part in condition.parts))
    return Test(condition.field, condition.operator, values(condition))


def parsed(source: Any) -> Condition:
    """From a filter as JSON text, or as the objects that it decodes to. Raises ValueError."""
    if isinstance(source, Test | Group):
        return source
    if isinstance(source, str):
        return _cached_text(source) if len(source) <= _LONGEST_CACHED else _parsed_text(source)
    return _Parser().condition(source, 1)


def _parsed_text(text: str) -> Condition:
    if not isinstance(source := decoded(text), dict):
        raise ValueError("a filter is a JSON object")
    return parsed(source)


_cached_text = lru_cache(256)(_parsed_text)


class _Parser:
    """Counts as it goes, so that it never reads far into a filter that is too large."""

    def __init__(self) -> None:
        self._comparisons = self._values = 0

    def condition(self, source: Any, depth: int) -> Condition:
        if depth > MAX_DEPTH:
            raise ValueError(f"a filter may be nested {MAX_DEPTH} deep at most")
        if not isinstance(source, dict):
            raise ValueError('a filter is an object, such as {"price": {"lte": 50}}')
        parts: list[Condition] = []
        for name, wanted in source.items():
            if name == "not":
                parts.append(Group("not", (self.condition(wanted, depth + 1),)))
            elif name in ("and", "or"):
                if not isinstance(wanted, list) or len(wanted) > MAX_TESTS:
                    raise ValueError(f"{name} takes a list of up to {MAX_TESTS} filters")
                parts.append(self._group(name, [self.condition(p, depth + 1) for p in wanted]))
            elif isinstance(wanted, dict) and wanted and wanted.keys().isdisjoint(_SOURCES):
                parts += (self._counted(_test(name, *entry)) for entry in wanted.items())
            else:
                operator = "in" if isinstance(wanted, list) else "eq"
                parts.append(self._counted(_test(name, operator, wanted)))
        return self._group("and", parts)

    def _group(self, joiner: str, parts: list[Condition]) -> Condition:
        if not parts:
            return self._counted(Group(joiner, ()))
        return parts[0] if len(parts) == 1 else Group(joiner, tuple(parts))

    def _counted(self, comparison: Condition) -> Condition:
        self._comparisons += 1
        if self._comparisons > MAX_TESTS:
            raise ValueError(f"a filter may hold {MAX_TESTS} comparisons at most")
        if isinstance(comparison, Test) and not isinstance(comparison.values, Reference):
            self._values += len(comparison.values)
        if self._values > MAX_REQUEST_VALUES:
            raise ValueError(_too_many(MAX_REQUEST_VALUES, "values"))
        return comparison


def _test(field: str, operator: str, operand: Any) -> Test:
    if operator not in _OPERATORS:
        raise ValueError(f"{field}: {operator!r} is not one of {', '.join(_OPERATORS)}")
    if operator == "exists" and not isinstance(operand, bool):
        raise ValueError(f"{field}: exists takes true or false")
    if isinstance(operand, dict) and len(operand) == 1:
        ((source, name),) = operand.items()
        if source in _SOURCES and isinstance(name, str):
            # Only items have the aliases: a context's `category` is just that.
            name = field_name(name) if source == "$item" else name.removeprefix("attributes.")
            return Test(field_name(field), operator, Reference(source, name))
    if isinstance(operand, list) != (operator in _SETS):
        raise ValueError(
            f"{field}: {operator} takes {'a list' if operator in _SETS else 'one value'}"
        )
    if isinstance(operand, list) and len(operand) > MAX_VALUES:
        raise ValueError(f"{field}: a list may hold {MAX_VALUES:,} values at most")
    values = values_of(operand)
    if operand is None or not _are_values(values):
        raise ValueError(f'{field}: give strings, numbers, booleans or {{"$user": "FIELD"}}')
    return Test(field_name(field), operator, values)


def _are_values(values: tuple[Any, ...]) -> bool:
    numbers = [value for value in values if not isinstance(value, str)]
    are_numbers = all(issubclass(kind, int | float) for kind in set(map(type, numbers)))
    return are_numbers and all(-1e300 < number < 1e300 for number in numbers)
