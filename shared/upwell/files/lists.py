"""Writes users' lists to a file: a JSON line for each user, or a CSV row for each item."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import orjson

from upwell.errors import UpwellError
from upwell.files.formats import COMPRESSIONS, FORMATS, extensions
from upwell.files.writer import cell, compressing, replacing

Lists = Iterable[tuple[str, Mapping[str, Any]]]


def list_format(path: Path) -> str:
    if (form := FORMATS.get(extensions(path)[0])) not in ("csv", "jsonl"):
        raise UpwellError(
            f"{path}: end the name with .jsonl or .csv; {', '.join(COMPRESSIONS)} may follow"
        )
    return str(form)


def write_lists(lists: Lists, fields: Sequence[str], path: Path) -> None:
    """`path` is replaced whole, or not at all."""
    form = list_format(path)
    with replacing(path) as draft, compressing(draft, path) as file:
        if form == "csv":
            _write_csv(lists, fields, file)
        else:
            _write_json_lines(lists, file)


def _write_json_lines(lists: Lists, file: IO[bytes]) -> None:
    for user, answer in lists:
        line = {"user_id": user, **answer}
        del line["next_cursor"]
        file.write(orjson.dumps(line, option=orjson.OPT_APPEND_NEWLINE))


def _write_csv(lists: Lists, fields: Sequence[str], file: IO[bytes]) -> None:
    columns = list(dict.fromkeys(["item_id", "score", *fields]))
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(map(cell, ["user_id", "rank", *columns, "recommendation_id"]))
        for user, answer in lists:
            for rank, item in enumerate(answer["items"], 1):
                row = [user, rank, *map(item.get, columns), answer["recommendation_id"]]
                writer.writerow(map(cell, row))
