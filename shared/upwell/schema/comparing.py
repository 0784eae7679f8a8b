"""What a filter takes a value to mean: which values are the same, and how they are ordered."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

Value = str | int | float
Key = str | float

# The scales that values are ordered on. Text such as "19.99" is on the last two.
NUMBER, DECIMAL, TEXT = "number", "decimal", "text"

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,39}")
_DECIMAL = re.compile(r"-?(?:0|[1-9][0-9]{0,39})(\.[0-9]{1,40})?")
_TIME = re.compile(
    r"(\d{4}-\d\d-\d\d)(?:[Tt ](\d\d:\d\d(?::\d\d)?)(?:\.(\d{1,9}))?(?:[Zz]|([+-][\d:]{2,5}))?)?",
    re.ASCII,
)


def values_of(held: Any) -> tuple[Value, ...]:
    """A field's values. Booleans become words, since Python would take True for 1."""
    values = () if held is None else tuple(held) if isinstance(held, list) else (held,)
    if bool not in map(type, values):
        return values
    return tuple(str(value).lower() if isinstance(value, bool) else value for value in values)


def id_of(value: Value) -> str:
    """An integer means its decimal string, even if it was written as 7.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def key_of(value: Value) -> Key:
    """Two values are the same when their keys are equal."""
    if isinstance(value, str):
        return _in_utc(value) if value[4:5] == "-" else value
    return value if isinstance(value, float) and not value.is_integer() else id_of(value)


def number_of(value: Value) -> float | None:
    """The number that is the same value, if one is."""
    if isinstance(value, str):
        return int(value) if _INTEGER.fullmatch(value) else None
    return value


def by_scale(values: Iterable[Value]) -> dict[str, list[Any]]:
    """These values as each scale orders them. A scale that has none of them is left out."""
    scales: dict[str, list[Any]] = {}
    for value in values:
        if not isinstance(value, str):
            scales.setdefault(NUMBER, []).append(value)
            continue
        scales.setdefault(TEXT, []).append(key_of(value))
        if decimal := _DECIMAL.fullmatch(value):
            scales.setdefault(DECIMAL, []).append(float(value) if decimal[1] else int(value))
    return scales


def bounds_by_scale(values: Iterable[Value]) -> dict[str, list[Any]]:
    """What an ordering compares each scale's values with. Two texts always compare as text."""
    given = by_scale(values)
    numbers = given.get(NUMBER, [])
    bounds = {NUMBER: numbers + given.get(DECIMAL, []), DECIMAL: numbers, TEXT: given.get(TEXT)}
    return {scale: found for scale, found in bounds.items() if found}


def _in_utc(text: str) -> str:
    """A date or a time in one fixed form, so that its order as text is its order in time."""
    if not (found := _TIME.fullmatch(text)):
        return text
    date, clock, fraction, offset = found.groups("")
    try:
        moment = datetime.fromisoformat(f"{date}T{clock or '00:00'}{offset or 'Z'}").astimezone(UTC)
    except (ValueError, OverflowError):
        return text
    return f"{moment.isoformat()[:19]}.{fraction:0<9}Z"
