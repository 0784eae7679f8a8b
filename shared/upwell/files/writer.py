"""Writes messages to a file that the reader takes back unchanged."""

import csv
import io
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import duckdb
import orjson

from upwell.errors import UpwellError
from upwell.files.formats import (
    BOOLEAN_FIELDS,
    COMPRESSIONS,
    FORMATS,
    LIST_FIELDS,
    OBJECT_FIELDS,
    extensions,
    fields_of,
    guarded,
    scratch_database,
)
from upwell.files.tables import literal, read_json_lines
from upwell.messages import TIME_FIELDS, Kind, Message

_PARQUET_TYPES = {
    "value": "DOUBLE",
    "embedding": "DOUBLE[]",
    **dict.fromkeys(TIME_FIELDS, "TIMESTAMPTZ"),
    **dict.fromkeys(LIST_FIELDS, "VARCHAR[]"),
    **dict.fromkeys(BOOLEAN_FIELDS, "BOOLEAN"),
    **dict.fromkeys(OBJECT_FIELDS, "JSON"),
}


def format_for(path: Path) -> str:
    extension, compression = extensions(path)
    form = FORMATS.get(extension)
    if form is None:
        raise UpwellError(
            f"{path}: end the name with .jsonl, .csv or .parquet; "
            f"{', '.join(COMPRESSIONS)} may follow the first two"
        )
    if form == "parquet" and compression:
        raise UpwellError(f"{path}: Parquet is compressed already; leave out {compression}")
    return form


def write_file(kind: Kind, messages: Iterable[Message], path: Path) -> int:
    """Returns how many were written. `path` is replaced whole, or not at all."""
    form = format_for(path)
    with replacing(path) as draft:
        with compressing(draft, path) as file:
            count = (_write_csv if form == "csv" else _write_json_lines)(kind, messages, file)
        try:
            if form == "parquet":
                _as_parquet(kind, draft).replace(draft)
        except duckdb.IOException as error:
            raise UpwellError(f"Cannot write {path}: {error}") from None
    return count


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a draft, which takes the place of `path` if the block succeeds."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(prefix=".upwell-", dir=target.parent) as folder:
            yield (draft := Path(folder) / "draft")
            if target.exists():
                draft.chmod(target.stat().st_mode)
            draft.replace(target)
    except OSError as error:
        raise UpwellError(f"Cannot write {path}: {error.strerror or error}") from None


@contextmanager
def compressing(draft: Path, path: Path) -> Iterator[IO[bytes]]:
    """The draft, open for writing, compressed as the name of `path` asks."""
    with COMPRESSIONS.get(extensions(path)[1], open)(draft, "wb") as file:
        file.write(b"")  # without a write, zstd leaves no valid empty file
        yield file


def _write_json_lines(_kind: Kind, messages: Iterable[Message], file: IO[bytes]) -> int:
    count = 0
    for message in messages:
        file.write(orjson.dumps(message, option=orjson.OPT_APPEND_NEWLINE))
        count += 1
    return count


def _write_csv(kind: Kind, messages: Iterable[Message], file: IO[bytes]) -> int:
    fields, count = fields_of(kind), 0
    # Spreadsheets take a file for UTF-8 only if it has the byte-order mark.
    file.write("\ufeff".encode())
    with io.TextIOWrapper(file, "utf-8", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(fields)
        for message in messages:
            writer.writerow([cell(message.get(field)) for field in fields])
            count += 1
    return count


def cell(value: object) -> str:
    if value is None:
        return ""
    return guarded(value) if isinstance(value, str) else orjson.dumps(value).decode()


def _as_parquet(kind: Kind, json_lines: Path) -> Path:
    target = json_lines.with_suffix(".parquet")
    types = {field: _PARQUET_TYPES.get(field, "VARCHAR") for field in fields_of(kind)}
    with scratch_database(json_lines.parent) as database:
        database.execute(
            f"COPY (FROM {read_json_lines(json_lines, types)}) "
            f"TO {literal(str(target))} (FORMAT parquet, COMPRESSION zstd)"
        )
    return target
