"""Reads files of any size as batches of valid messages, events in time order."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb

from upwell.errors import InvalidInputError, UpwellError
from upwell.files.follows import CREATE_PAIRS, GATHER_PAIRS
from upwell.files.loading import TableLoader
from upwell.files.options import ReadOptions
from upwell.files.sql import scratch_database, shortage
from upwell.files.staging import CREATE_STAGED, Layout, stage
from upwell.files.times import check_time_options
from upwell.schema.messages import Kind, MessageParser
from upwell.settings import Settings

BATCH_ROWS = 20_000


class Reject(NamedTuple):
    path: Path
    unit: str
    number: int
    reason: str

    def __str__(self) -> str:
        return f"{self.path}, {self.unit} {self.number}: {self.reason}"


class Batch(NamedTuple):
    payloads: list[bytes]  # compact JSON that MessageParser accepts
    rejects: list[Reject]


@dataclass(frozen=True)
class Reading:
    """Iterate for the batches. Ties in time, and items and users, keep the order of the files."""

    paths: Sequence[Path]
    layouts: list[Layout]  # one for each path
    total: int  # payloads and rejects together
    _database: duckdb.DuckDBPyConnection
    parser: MessageParser

    def __iter__(self) -> Iterator[Batch]:
        parse = self.parser.parse
        with _shortages_explained():
            rows = self._database.execute(
                "SELECT encode(payload), problem, file, line FROM staged "
                "ORDER BY moment NULLS LAST, file, line"
            )
            while fetched := rows.fetchmany(BATCH_ROWS):
                payloads, rejects = [], []
                for payload, problem, file, line in fetched:
                    if problem is None:
                        try:
                            parse(payload)
                        except InvalidInputError as error:
                            problem = _reason(error)
                        else:
                            payloads.append(payload)
                            continue
                    rejects.append(Reject(self.paths[file], self.layouts[file].unit, line, problem))
                yield Batch(payloads, rejects)


@contextmanager
def read_files(
    kind: Kind,
    paths: Sequence[Path],
    options: ReadOptions,
    settings: Settings,
    on_progress: Callable[[int], None] = lambda _bytes_read: None,
) -> Iterator[Reading]:
    """Reads every file on entry, so that one that is unclear stops the job before it begins."""
    _check_options(kind, options, settings)
    with (
        tempfile.TemporaryDirectory(prefix="upwell-") as folder,
        scratch_database(Path(folder)) as database,
    ):
        check_time_options(database, options)
        loader = TableLoader(database, Path(folder), kind, options)
        layouts = []
        bytes_before = 0

        def on_position(position: int) -> None:
            on_progress(bytes_before + position)

        with _shortages_explained():
            database.execute(CREATE_STAGED).execute(CREATE_PAIRS)
            for file, path in enumerate(paths):
                try:
                    table = loader.load(path, on_position)
                    if table.columns:
                        layouts.append(stage(file, table, kind, options, settings))
                    else:
                        layouts.append(Layout({}, [], ["The file has no rows."], table.unit))
                except UpwellError as error:
                    raise UpwellError(f"{path}: {error}") from None
                database.execute("DROP TABLE IF EXISTS source")
                bytes_before += path.stat().st_size
                on_progress(bytes_before)
            database.execute(GATHER_PAIRS)
            ((total,),) = database.execute("SELECT count(*) FROM staged").fetchall()
        yield Reading(paths, layouts, total, database, MessageParser(kind, settings))


def _check_options(kind: Kind, options: ReadOptions, settings: Settings) -> None:
    types = [*options.map_type.values(), *([options.type] if options.type else [])]
    if types and kind != "events":
        raise UpwellError("--type and --map-type apply to events only")
    if options.type and (options.map_type or "type" in options.column):
        raise UpwellError("--type gives every row one type, so no type column is read or mapped")
    for name in types:
        if name.lower() not in settings.event_weights | settings.event_aliases:
            raise UpwellError(
                f"Unknown event type {name!r}. Add it to the setting event_weights, "
                f"or use one of {', '.join(settings.event_weights)}"
            )


def _reason(error: InvalidInputError) -> str:
    if error.problem == "Field required":
        return f"{error.field}: missing"
    if error.problem.startswith("unknown type"):
        return f"{error}, or rename it with --map-type THEIRS=OURS"
    return str(error)


@contextmanager
def _shortages_explained() -> Iterator[None]:
    try:
        yield
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:
        folder = f"{tempfile.gettempdir()}, or point TMPDIR at a larger disk"
        raise UpwellError(shortage(error, folder)) from None
