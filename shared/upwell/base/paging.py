"""Cuts a long iterable into lists, so that no one command or step is large."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import TypeVar

Element = TypeVar("Element")


def pages_of(elements: Iterable[Element], size: int) -> Iterator[list[Element]]:
    remaining = iter(elements)
    while page := list(islice(remaining, size)):
        yield page
