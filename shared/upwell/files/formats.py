"""What reading and writing agree on: extensions, compression and the columns of an export."""

import bz2
import gzip
import lzma
import re
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import duckdb

from upwell.errors import UpwellError
from upwell.messages import SHAPES, Kind

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

FORMATS = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
    ".pq": "parquet",
}
COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": partial(gzip.open, compresslevel=6),
    ".zst": zstd.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
}
DAMAGE = (OSError, EOFError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError)
LIST_FIELDS = ("categories", "tags", "interests", "follows")
OBJECT_FIELDS = ("context", "attributes")
BOOLEAN_FIELDS = ("available", "deleted")
TEXT_FIELDS = ("title", "description", "url", "image_url")

_MEMORY_LIMIT = "1GB"

# An exported cell takes an apostrophe if it could be a formula, or be mistaken for a blank.
_NEEDS_GUARD = re.compile(r"(?!-[0-9]+\Z)(?:[=+\-@' \t\r\n]|\Z)")
GUARDED = r"^'([=+\-@' \t\r\n]|$)"


def guarded(text: str) -> str:
    return "'" + text if _NEEDS_GUARD.match(text) else text


def fields_of(kind: Kind) -> list[str]:
    return list(SHAPES[kind].__annotations__)


def extensions(path: Path) -> tuple[str, str]:
    """The extension of the content, and that of its compression (empty if there is none)."""
    last = path.suffix.lower()
    return (Path(path.stem).suffix.lower(), last) if last in COMPRESSIONS else (last, "")


@contextmanager
def unpacked(path: Path, stored: IO[bytes]) -> Iterator[tuple[str, IO[bytes]]]:
    """The extension and the bytes of what the open file `stored` holds."""
    extension, compression = extensions(path)
    if compression:
        with COMPRESSIONS[compression](stored, "rb") as content:
            yield extension, content
    elif extension == ".zip":
        with zipfile.ZipFile(stored) as archive:
            names = [n for n in archive.namelist() if not re.search(r"/$|(^|/)\.|^__MACOSX", n)]
            if len(names) != 1:
                raise UpwellError(
                    f"the archive holds {len(names)} files; unpack it and name the ones to read"
                )
            with archive.open(names[0]) as content:
                yield Path(names[0]).suffix.lower(), content
    else:
        yield extension, stored


def scratch_database(folder: Path) -> duckdb.DuckDBPyConnection:
    """A database that spills into `folder` whatever outgrows its memory."""
    database = duckdb.connect(
        config={
            "temp_directory": str(folder),
            "memory_limit": _MEMORY_LIMIT,
            "autoinstall_known_extensions": False,
        }
    )
    database.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return database
