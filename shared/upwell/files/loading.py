"""Loads delimited text, JSON Lines or Parquet as a `Table`."""

import io
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import duckdb
import orjson

from upwell.errors import UpwellError
from upwell.files.delimited import DelimitedText
from upwell.files.formats import DAMAGE, FORMATS, GUARDED, unpacked
from upwell.files.options import ReadOptions
from upwell.files.sql import literal, read_json_lines
from upwell.files.table import Column, Form, Table
from upwell.schema.fields import fields_of
from upwell.schema.messages import Kind

_LINES_PER_REPORT = 10_000
_MAX_COLUMNS = 2000
_NOT_JSON_LINES = "not JSON Lines, which has one object on each line; `jq -c '.[]'` splits an array"
_BLANKS = r"('', 'NULL', 'null', '\N', 'NaN', 'nan', 'N/A', 'n/a', '#N/A')"


class TableLoader:
    def __init__(
        self, database: duckdb.DuckDBPyConnection, folder: Path, kind: Kind, options: ReadOptions
    ) -> None:
        self._database, self._folder, self._kind, self._options = database, folder, kind, options

    def load(self, path: Path, on_position: Callable[[int], None]) -> Table:
        self._database.execute("CREATE OR REPLACE TABLE malformed (line BIGINT, problem VARCHAR)")
        try:
            with path.open("rb") as stored, unpacked(path, stored) as (extension, content):
                if extension in (".xls", ".xlsx", ".ods"):
                    raise UpwellError("this is a workbook; save the sheet as CSV")
                form = self._options.format or FORMATS.get(extension, "csv")
                if form == "parquet":
                    return self._parquet(path if content is stored else content)

                def on_progress() -> None:
                    on_position(stored.tell() if stored.seekable() else 0)

                try:
                    text = io.TextIOWrapper(content, self._options.encoding, newline="")
                except LookupError as error:
                    raise UpwellError(f"--encoding: {error}") from None
                return (self._delimited if form == "csv" else self._json_lines)(text, on_progress)
        except UnicodeError as error:
            raise UpwellError(
                f"cannot be read as text ({error}); name its encoding with --encoding, "
                "such as cp1252 or utf-16"
            ) from None
        except DAMAGE as error:
            raise UpwellError(f"cannot be read: {error}") from None

    def _delimited(self, text: IO[str], on_progress: Callable[[], None]) -> Table:
        rows = DelimitedText(text, self._kind, self._options)
        names = [name.strip() or f"column_{n}" for n, name in enumerate(rows.header, 1)]
        if repeated := [name for name in names if names.count(name) > 1]:
            raise UpwellError(
                f"two columns are named {repeated[0]!r}; rename one, or use --skip 1 with --names"
            )
        form: Form = "exported" if set(names) >= set(fields_of(self._kind)) else "cell"
        columns = [Column(name, f"c{n}", form) for n, name in enumerate(names)]
        spooled = self._spool(rows, on_progress)
        trim = "trim" if form == "cell" else ""
        cells = [f"{trim}(content[{n}]) AS {column.sql}" for n, column in enumerate(columns, 1)]
        cleaned = [f"{_cleaned(column)} AS {column.sql}" for column in columns]
        self._database.execute(f"""
            CREATE OR REPLACE TABLE source AS FROM (
                SELECT line, {", ".join(cleaned)}
                FROM (SELECT line, {", ".join(cells)} FROM {spooled})
            ) WHERE coalesce({", ".join(column.sql for column in columns)}) IS NOT NULL""")
        table = Table(self._database, columns, separator=rows.separator)
        if rows.lines_above_header:
            table.notes.append(f"Lines passed over above the header: {rows.lines_above_header}.")
        return table

    def _json_lines(self, text: IO[str], on_progress: Callable[[], None]) -> Table:
        run = self._database.execute
        lines = ((line, [document]) for line, document in enumerate(text, 1) if document.strip())
        run(f"""CREATE OR REPLACE TABLE documents AS
                SELECT line, content[1] AS document,
                       coalesce(try(json_type(document)) = 'OBJECT', false) AS readable
                FROM {self._spool(lines, on_progress)}""")
        first = run("SELECT document FROM documents LIMIT 1").fetchall()
        if first and first[0][0].strip() in ("[", "{"):
            raise UpwellError(_NOT_JSON_LINES)
        run("""INSERT INTO malformed
               SELECT line, 'not a JSON object' FROM documents WHERE NOT readable""")
        keys = run("""SELECT key FROM (
                          SELECT unnest(json_keys(document)) AS key FROM documents WHERE readable
                      ) GROUP BY key ORDER BY key""").fetchmany(_MAX_COLUMNS + 1)
        if first and not keys:
            raise UpwellError(_NOT_JSON_LINES)
        if len(keys) > _MAX_COLUMNS:
            raise UpwellError(f"its objects have over {_MAX_COLUMNS:,} different keys")
        columns = [Column(key, f"c{n}", "json") for n, (key,) in enumerate(keys)]
        if columns:
            pointers = ["/" + c.name.replace("~", "~0").replace("/", "~1") for c in columns]
            picked = [f"parts[{n}] AS {column.sql}" for n, column in enumerate(columns, 1)]
            run(f"""CREATE OR REPLACE TABLE source AS SELECT line, {", ".join(picked)} FROM (
                SELECT line, json_extract(document, [{", ".join(map(literal, pointers))}]) AS parts
                FROM documents WHERE readable)""")
        run("DROP TABLE documents")
        return Table(self._database, columns)

    def _spool(
        self, rows: Iterable[tuple[int, list[str] | str]], on_progress: Callable[[], None]
    ) -> str:
        """Hands rows to DuckDB, and returns the SQL that reads them as (line, content).

        DuckDB's own readers give no line numbers, and a file is its fastest way in from Python.
        """
        good, bad = self._folder / "rows", self._folder / "malformed"
        dumps, newline = orjson.dumps, orjson.OPT_APPEND_NEWLINE
        with good.open("wb") as good_file, bad.open("wb") as bad_file:
            for line, content in rows:
                file = bad_file if isinstance(content, str) else good_file
                file.write(dumps({"line": line, "content": content}, option=newline))
                if line % _LINES_PER_REPORT == 0:
                    on_progress()
        problems = read_json_lines(bad, {"line": "BIGINT", "content": "VARCHAR"})
        self._database.execute(f"INSERT INTO malformed FROM {problems}")
        return read_json_lines(good, {"line": "BIGINT", "content": "VARCHAR[]"})

    def _parquet(self, content: Path | IO[bytes]) -> Table:
        # Under a name of ours, since DuckDB would take a "*" or "[" in the real one as a pattern.
        copy = self._folder / "source.parquet"
        copy.unlink(missing_ok=True)
        if isinstance(content, Path):
            copy.symlink_to(content.resolve())
        else:
            with copy.open("wb") as target:
                shutil.copyfileobj(content, target)
        file = f"read_parquet({literal(str(copy))}, hive_partitioning = false)"
        columns, values = [], []
        try:
            described = self._database.execute(f"DESCRIBE FROM {file}").fetchall()
            for n, (name, sql_type, *_) in enumerate(described):
                form, value = _typed(f"#{n + 1}", sql_type)
                columns.append(Column(name, f"c{n}", form))
                values.append(f"{value} AS c{n}")
            self._database.execute(
                "CREATE OR REPLACE TABLE source AS "
                f"SELECT row_number() OVER () AS line, {', '.join(values)} FROM {file}"
            )
        except duckdb.OutOfMemoryException:
            raise  # no fault of the file's
        except duckdb.Error as error:
            cause = str(error).splitlines()[0].replace(str(copy), "it")
            raise UpwellError(f"cannot be read as Parquet ({cause})") from None
        return Table(self._database, columns, unit="row")


def _cleaned(column: Column) -> str:
    cell = column.sql
    if column.form == "exported":
        return f"if(regexp_matches({cell}, {literal(GUARDED)}), {cell}[2:], nullif({cell}, ''))"
    return f"if({cell} IN {_BLANKS}, NULL, {cell})"


def _typed(column: str, sql_type: str) -> tuple[Form, str]:
    if sql_type.endswith(("]", "JSON")) or sql_type.startswith(("STRUCT", "MAP", "VARIANT")):
        return "json", f"to_json({column})"
    if sql_type.endswith(("INT", "INTEGER", ",0)")):
        return "integer", column
    if sql_type == "DOUBLE":
        return "decimal", f"if(isnan({column}), NULL, {column})"
    if sql_type.startswith(("FLOAT", "DECIMAL")):
        # By way of text, so that a 32-bit 2.55 does not become 2.549999952.
        return "decimal", f"nullif({column}::VARCHAR, 'nan')::DOUBLE"
    if sql_type == "BOOLEAN":
        return "boolean", column
    return "string", f"{column}::VARCHAR"
