"""Writes messages to a file that the reader takes back unchanged."""

import csv
import io
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import duckdb
import orjson

from upwell.errors import UpwellError
from upwell.files.formats import COMPRESSIONS, FORMATS, extensions, guarded
from upwell.files.sql import literal, read_json_lines, scratch_database, shortage
from upwell.schema.fields import BOOLEAN_FIELDS, LIST_FIELDS, OBJECT_FIELDS, fields_of
from upwell.schema.messages import TIME_FIELDS, Kind, Message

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
    return write_records(messages, fields_of(kind), path)


def write_records(records: Iterable[Message], fields: Sequence[str], path: Path) -> int:
    form = format_for(path)
    with replacing(path) as draft:
        with COMPRESSIONS.get(extensions(path)[1], open)(draft, "wb") as file:
            file.write(b"")  # without a write, zstd leaves no valid empty file
            if form == "csv":
                count = _write_csv(records, fields, file)
            else:
                count = _write_json_lines(records, file)
        try:
            if form == "parquet":
                _as_parquet(draft, fields).replace(draft)
        except duckdb.IOException as error:
            raise UpwellError(f"Cannot write {path}: {error}") from None
        except duckdb.OutOfMemoryException as error:
            raise UpwellError(f"Cannot write {path}: {shortage(error, 'its folder')}") from None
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


def _write_json_lines(records: Iterable[Message], file: IO[bytes]) -> int:
    count = 0
    for record in records:
        file.write(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
        count += 1
    return count


def _write_csv(records: Iterable[Message], fields: Sequence[str], file: IO[bytes]) -> int:
    count = 0
    # Spreadsheets take a file for UTF-8 only if it has the byte-order mark.
    with io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        writer = csv.writer(text)
        writer.writerow(map(_cell, fields))
        for record in records:
            writer.writerow(map(_cell, map(record.get, fields)))
            count += 1
    return count


def _cell(value: object) -> str:
    if value is None:
        return ""
    return guarded(value) if isinstance(value, str) else orjson.dumps(value).decode()


def _as_parquet(json_lines: Path, fields: Sequence[str]) -> Path:
    target = json_lines.with_suffix(".parquet")
    types = {field: _PARQUET_TYPES.get(field, "VARCHAR") for field in fields}
    with scratch_database(json_lines.parent) as database:
        database.execute(
            f"COPY (FROM {read_json_lines(json_lines, types)}) "
            f"TO {literal(str(target))} (FORMAT parquet, COMPRESSION zstd)"
        )
    return target
