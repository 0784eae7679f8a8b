import re
from pathlib import Path
from unittest.mock import Mock

import orjson
import pytest
from click.testing import CliRunner

from upwell.engine.delivery import Delivery
from upwell.errors import UpwellError
from upwell_services.cli.transfer import export_command, import_command

LOG = "Shopper;SKU;Action;When\n007;a;Peek;02/01/2024 10:00\n007;b;buy;03/01/2024 10:00\n"
FLAGS = [
    *("--column", "user_id=Shopper", "--column", "timestamp=When", "--map-type", "peek=view"),
    *("--date-format", "%d/%m/%Y"),
]
EVENTS = [
    {"user_id": "007", "item_id": "a", "type": "view", "timestamp": "2024-01-02T10:00:00.000Z"},
    {"user_id": "007", "item_id": "b", "type": "buy", "timestamp": "2024-01-03T10:00:00.000Z"},
]


@pytest.fixture(autouse=True)
def _in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))


def run(command, *arguments):
    return CliRunner().invoke(command, arguments, catch_exceptions=False)


def test_a_dry_run_shows_the_mapping_samples_and_counts():
    Path("log.csv").write_text(LOG)
    result = run(import_command, "events", "log.csv", "--dry-run", *FLAGS)
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "log.csv",
        "  user_id           <- Shopper",
        "  item_id           <- SKU",
        "  type              <- Action",
        "  timestamp         <- When",
        "  When: times with no zone are taken as UTC (see --time-zone).",
        *(orjson.dumps(event).decode() for event in EVENTS),
        "Dry run: would import 2 events (1 view, 1 buy). Rejected: 0.",
    ]
    assert [path.name for path in Path().iterdir()] == ["log.csv"]


def test_many_rejected_rows_go_to_a_file():
    Path("log.csv").write_text(LOG + "short\n" * 25)
    result = run(import_command, "events", "log.csv", "--dry-run", *FLAGS)
    assert result.exit_code == 1
    assert result.stderr.count("Rejected log.csv, line") == 10
    listed = Path(re.search(r"All 25 rejected rows are in (.*)", result.stderr)[1]).read_text()
    assert listed.splitlines() == [
        f"log.csv, line {line}: expected 4 cells, found 1" for line in range(4, 29)
    ]


def test_good_rows_are_stored_once_and_an_export_changes_nothing():
    Path("log.csv").write_text(LOG + ";c;buy;\n")
    first = run(import_command, "events", "log.csv", "log.csv", *FLAGS)
    assert first.exit_code == 1
    assert first.stdout.endswith("Imported 2 events. Duplicates: 2. Rejected: 2.\n")
    assert run(export_command, "events", "out.jsonl").stdout == "Exported 2 events to out.jsonl.\n"
    assert list(map(orjson.loads, Path("out.jsonl").read_text().splitlines())) == EVENTS
    again = run(import_command, "events", "out.jsonl")
    assert again.exit_code == 0
    assert again.stdout.endswith("Imported 0 events. Duplicates: 2. Rejected: 0.\n")


def test_an_import_ends_when_its_own_consumer_does(monkeypatch, capfd):
    Path("log.csv").write_text(LOG)
    assert run(import_command, "events", "log.csv", *FLAGS).exit_code == 0
    monkeypatch.setenv("UPWELL_EVENT_WEIGHTS", '{"view": 9}')
    with pytest.raises(UpwellError, match="`upwell consumer` has ended"):
        run(import_command, "events", "log.csv", *FLAGS)
    assert "event_weights.view is 9 here" in capfd.readouterr().err


def test_large_messages_go_to_the_bus_a_few_at_a_time():
    connection = Mock(**{"backlog.return_value": 0, "bus.publish.return_value": {}})
    payloads = [b"%d" % number * 200_000 for number in range(10)] * 10
    Delivery(connection, "items").send(payloads)
    calls = [[each for _, each in call.args[1]] for call in connection.bus.publish.mock_calls]
    assert [payload for call in calls for payload in call] == payloads
    assert max(sum(map(len, call)) for call in calls) < 5_000_000
