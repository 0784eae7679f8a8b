"""The scratch DuckDB database in which files are converted, and pieces of its SQL."""

import glob
from pathlib import Path

import duckdb

_MEMORY_LIMIT = "1GB"
_MAX_THREADS = 4  # each holds buffers that cannot spill, and DuckDB would start one for each core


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
    database.execute(f"SET threads = least(current_setting('threads'), {_MAX_THREADS})")
    return database


def shortage(error: duckdb.Error, folder: str) -> str:
    """What DuckDB ran out of, and what helps. `folder` says where it spills."""
    said = str(error).splitlines()[0]
    # It calls a full disk a lack of memory too.
    if not isinstance(error, duckdb.OutOfMemoryException) or "offload" in said:
        return f"Ran out of disk space ({said}). Make room in {folder}."
    if "used)" in said:  # its own limit, so a larger machine would not help
        advice = f"Rows are converted in {_MEMORY_LIMIT}, so leave out the widest columns."
    else:
        advice = f"Free {_MEMORY_LIMIT} on this machine."
    return f"Ran out of memory ({said}). {advice}"


def literal(text: str) -> str:
    """Text as an SQL string."""
    return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def read_json_lines(path: Path, types: dict[str, str]) -> str:
    """The SQL that reads a JSON Lines file of our own making."""
    columns = ", ".join(f"'{name}': '{sql_type}'" for name, sql_type in types.items())
    return (
        f"read_json({literal(glob.escape(str(path)))}, format = 'newline_delimited', "
        f"hive_partitioning = false, columns = {{{columns}}})"
    )


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"
