"""One file, loaded as the DuckDB table `source`: its `line` numbers, then c0, c1, ..."""

from dataclasses import dataclass, field
from typing import Any, Literal

import duckdb

# A "cell" is text whose type must be worked out; "exported" is a cell that Upwell wrote.
Form = Literal["cell", "exported", "string", "integer", "decimal", "boolean", "json"]


@dataclass(frozen=True)
class Column:
    name: str
    sql: str
    form: Form

    @property
    def text(self) -> str:
        return f"({self.sql} ->> '$')" if self.form == "json" else f"{self.sql}::VARCHAR"


@dataclass
class Table:
    """Lines that are not rows at all are in the table `malformed (line, problem)`."""

    database: duckdb.DuckDBPyConnection
    columns: list[Column] = field(default_factory=list)
    unit: str = "line"
    separator: str = ""
    notes: list[str] = field(default_factory=list)

    def aggregate(self, *expressions: str) -> tuple[Any, ...]:
        return self.database.execute(f"SELECT {', '.join(expressions)} FROM source").fetchall()[0]

    def repeats(self, column: Column) -> int:
        """How many cells equal an earlier one."""
        return int(self.aggregate(f"count({column.text}) - count(DISTINCT {column.text})")[0])
