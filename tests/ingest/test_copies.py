"""A backup, an export and a rebuild are whole, whatever happens while they read."""

import pytest

from tests.harness import anonymous, event, visit
from upwell.ingest.rebuild import rebuild
from upwell.ingest.restoring import restore_record
from upwell.store import logs
from upwell.store.backup import write_backup

PEOPLE = 12


def restored(make_app, path):
    app = make_app()
    restore_record(app.store, app.connection.bus, path, app.settings)
    rebuild(app.store, app.settings)
    return app


@pytest.fixture
def busy(app, monkeypatch):
    """Each visitor is merged into a new or an old account, two after each page that is read."""
    app.send([anonymous(f"v{n}", f"i{n}") for n in range(PEOPLE)])
    app.send([event(f"u{n}", "own") for n in range(0, PEOPLE, 2)])
    monkeypatch.setattr(logs, "_PAGE", 2)
    waiting, scan = [f"{n}" for n in range(PEOPLE)], app.store.logs.scan

    def scan_with_merges(*, with_notes):
        for page in scan(with_notes=with_notes):
            yield page
            if app.skipped_scans <= 0:
                for n in [waiting.pop() for _ in waiting[:2]]:
                    app.change_user(f"u{n}", merge_from=f"v{n}")
        app.skipped_scans -= 1

    app.skipped_scans = 0
    monkeypatch.setattr(app.store.logs, "scan", scan_with_merges)
    yield app
    assert not waiting


EXPECTED = {f"i{n}": 1 for n in range(PEOPLE)} | {"own": PEOPLE // 2}


def test_an_export_has_each_event_once(busy):
    items = [own["item_id"] for own in busy.stored()]
    assert {item: items.count(item) for item in items} == EXPECTED


def test_a_rebuild_counts_each_event_once(busy):
    busy.skipped_scans = 1  # so that the merges meet the scan that counts
    rebuild(busy.store, busy.settings)
    assert busy.popularity() == EXPECTED


def test_a_backup_has_each_event_once_and_in_its_account(busy, make_app, tmp_path):
    write_backup(busy.store, tmp_path / "copy")
    app = restored(make_app, tmp_path / "copy")
    assert app.popularity() == EXPECTED
    assert sorted(map(str, app.stored())) == sorted(map(str, busy.stored()))


def test_an_erasure_and_events_during_a_backup_hold_in_its_restore(
    app, make_app, monkeypatch, tmp_path
):
    app.send([anonymous("secret", "a"), event("ann", "b")])
    scan = app.store.logs.scan

    def scan_with_writes(*, with_notes):
        pages = scan(with_notes=with_notes)
        yield next(pages)
        app.change_user("secret", deleted=True)
        app.send(visit("ann", "cd", minute=5))
        yield from pages

    monkeypatch.setattr(app.store.logs, "scan", scan_with_writes)
    write_backup(app.store, tmp_path / "copy")
    assert restored(make_app, tmp_path / "copy").popularity() == dict.fromkeys("bcd", 1)
