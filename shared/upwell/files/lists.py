"""Writes users' lists to a file: a JSON line for each user, or a CSV row for each item."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from upwell.errors import UpwellError
from upwell.files.formats import COMPRESSIONS, FORMATS, extensions
from upwell.files.writer import write_records
from upwell.schema.messages import Message

Lists = Iterable[tuple[str, Mapping[str, Any]]]

_OWN_COLUMNS = ("user_id", "rank", "recommendation_id")


def list_format(path: Path) -> str:
    if (form := FORMATS.get(extensions(path)[0])) not in ("csv", "jsonl"):
        raise UpwellError(
            f"{path}: end the name with .jsonl or .csv; {', '.join(COMPRESSIONS)} may follow"
        )
    return str(form)


def write_lists(lists: Lists, fields: Sequence[str], path: Path) -> None:
    """`path` is replaced whole, or not at all."""
    if list_format(path) == "csv":
        # An item may have a field called "rank" too.
        columns = {f"item.{name}" if name in _OWN_COLUMNS else name: name for name in fields}
        header = ["user_id", "rank", "item_id", "score", *columns, "recommendation_id"]
        write_records(_rows(lists, columns), list(dict.fromkeys(header)), path)
    else:
        write_records(_lines(lists), (), path)


def _lines(lists: Lists) -> Iterator[Message]:
    for user, answer in lists:
        line = {"user_id": user, **answer}
        del line["next_cursor"]
        yield line


def _rows(lists: Lists, columns: dict[str, str]) -> Iterator[Message]:
    for user, answer in lists:
        listing = {"user_id": user, "recommendation_id": answer["recommendation_id"]}
        for rank, item in enumerate(answer["items"], 1):
            fields = {column: item.get(name) for column, name in columns.items()}
            yield item | fields | listing | {"rank": rank}
