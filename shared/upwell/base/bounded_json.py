"""Refuses a request's JSON unread if it has too many values: building millions takes seconds."""

from typing import Any

from pydantic_core import from_json

MAX_JSON_VALUES = 200_000  # twice what the largest filters and lists of ids come to


def check_size(text: bytes) -> None:
    """Every value follows a comma or a bracket. Those within strings count too."""
    if len(text) > MAX_JSON_VALUES and sum(map(text.count, b",[{")) > MAX_JSON_VALUES:
        raise ValueError(f"a request may hold {MAX_JSON_VALUES:,} JSON values at most")


def decoded(text: str) -> Any:
    check_size(encoded := text.encode())
    return from_json(encoded, cache_strings=False)
