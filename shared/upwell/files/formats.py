"""What reading and writing agree on: extensions, compression and guarded cells."""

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

from upwell.errors import UpwellError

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

# An exported cell takes an apostrophe if it could be a formula, or be mistaken for a blank.
_NEEDS_GUARD = re.compile(r"(?!-[0-9]+\Z)(?:[=+\-@' \t\r\n]|\Z)")
GUARDED = r"^'([=+\-@' \t\r\n]|$)"


def guarded(text: str) -> str:
    return "'" + text if _NEEDS_GUARD.match(text) else text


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
            try:
                content = archive.open(names[0])
            except RuntimeError as error:  # a password, or a method that zipfile lacks
                raise UpwellError(f"cannot be unpacked here ({error}); unpack it first") from None
            with content:
                yield Path(names[0]).suffix.lower(), content
    else:
        yield extension, stored
