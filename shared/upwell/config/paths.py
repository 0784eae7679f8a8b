"""Paths into a message: JMESPath, with three more functions."""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jmespath
from jmespath.exceptions import JMESPathError
from jmespath.functions import Functions, signature

from upwell.schema.messages import rfc3339

Path = Callable[[Any], Any]

# JMESPath gives null for a missing field too. This stands in for a null that a message states.
STATED_NULL = "\0null"


class _Functions(Functions):
    @signature({"types": ["number", "string", "null"]})
    def _func_micros(self, value: float | str | None) -> str | None:
        return None if value is None else rfc3339(int(value) // 1000)

    @signature({"types": ["number", "string", "null"]})
    def _func_decimal(self, value: float | str | None) -> float | str | None:
        if value is None or value == STATED_NULL:
            return value
        try:
            if math.isfinite(number := float(value)):
                return number
        except ValueError:
            pass
        raise ValueError(
            f"{value!r} is not a number; for Debezium, set decimal.handling.mode=string"
        )

    @signature({"types": []}, {"types": []})
    def _func_nullif(self, value: Any, placeholder: Any) -> Any:
        return None if value == placeholder else value


_OPTIONS = jmespath.Options(custom_functions=_Functions())


@cache
def compiled(expression: str) -> Path:
    """Raises ValueError for a mistake that shows without a message."""
    try:
        parsed = jmespath.compile(expression)
    except JMESPathError as error:
        raise ValueError(f"{expression!r} is not JMESPath: {str(error).splitlines()[0]}") from None
    _check_calls(parsed.parsed)
    return partial(parsed.search, options=_OPTIONS)


def is_true(result: Any) -> bool:
    """As in JMESPath, where 0 is true."""
    return bool(result) or (result == 0 and result is not False)


def with_stated_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: with_stated_nulls(own) for name, own in value.items()}
    return STATED_NULL if value is None else value


def _check_calls(node: Any) -> None:
    """JMESPath itself looks a function up only when a message reaches the call."""
    if not isinstance(node, dict):
        return
    if node["type"] == "function_expression":
        name, given = node["value"], len(node["children"])
        if not (method := getattr(_Functions, f"_func_{name}", None)):
            raise ValueError(f"there is no function {name}()")
        needed = len(method.signature)
        if given < needed or (given > needed and not method.signature[-1].get("variadic")):
            raise ValueError(f"{name}() takes {needed} argument(s), not {given}")
    for child in node["children"]:
        _check_calls(child)
