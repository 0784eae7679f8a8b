"""Reading files within a fixed amount of memory, on any number of cores."""

import duckdb
import pytest

from upwell.errors import UpwellError
from upwell.files.options import ReadOptions
from upwell.files.reader import read_files
from upwell.files.sql import scratch_database, shortage
from upwell.settings import Settings


def connect_with(monkeypatch, **defaults):
    connect = duckdb.connect
    monkeypatch.setattr(duckdb, "connect", lambda config: connect(config=defaults | config))


@pytest.mark.parametrize(("cores", "threads"), [(1, 1), (64, 4)])
def test_threads_do_not_grow_with_the_cores(cores, threads, monkeypatch, tmp_path):
    connect_with(monkeypatch, threads=cores)
    with scratch_database(tmp_path) as database:
        assert database.execute("SELECT current_setting('threads')").fetchall() == [(threads,)]


@pytest.mark.parametrize(
    ("memory", "disk", "advice"),
    [("1MB", "1GB", "out of memory.*widest columns"), ("32MB", "1KB", "out of disk.*TMPDIR")],
)
def test_a_shortage_is_named_for_what_it_is(memory, disk, advice, monkeypatch, tmp_path):
    path = tmp_path / "events.parquet"
    rows = "SELECT i AS user_id, repeat(md5(i::VARCHAR), 6) AS item_id FROM range(300000) t(i)"
    with duckdb.connect() as database:
        database.execute(f"COPY ({rows}) TO '{path}' (ROW_GROUP_SIZE 10000)")
    connect_with(monkeypatch, threads=1, max_temp_directory_size=disk)
    monkeypatch.setattr("upwell.files.sql._MEMORY_LIMIT", memory)
    with (
        pytest.raises(UpwellError, match=advice),
        read_files("events", [path], ReadOptions(type="view"), Settings()),
    ):
        pass


def test_memory_that_the_system_refused_is_asked_for():
    error = duckdb.OutOfMemoryException("Failed to allocate block of 262144 bytes (bad allocation)")
    assert shortage(error, "").endswith("Free 1GB on this machine.")
