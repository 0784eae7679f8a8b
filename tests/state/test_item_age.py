"""What makes an item new, for exploration, `max_age` and `newest`."""

import pytest

from tests.harness import DAY, App, event
from upwell.ingest.rebuild import rebuild
from upwell.ingest.restoring import restore_record
from upwell.schema.documents import first_declaration, known_from_events, merged
from upwell.schema.messages import now_ms
from upwell.store.backup import write_backup


def views(item, users, days_ago=0):
    time = now_ms() - days_ago * DAY
    return [event(f"{item}-{days_ago}-{n}", item) | {"timestamp": time} for n in range(users)]


def declare(app, *items, **fields):
    app.send([{"item_id": item, "title": item} | fields for item in items], "items")


@pytest.fixture
def shop(app):
    """Its traffic began a month ago."""
    app.send(views("staple", 5, 30))
    app.store.server.call("HSET", app.store._state, "began", now_ms() - 30 * DAY)
    app.ask()
    return app


def new_items(app):
    """Those that are explored, and those under a week old. A restart must change neither."""
    found = []
    for process in (app, App(app.connection)):
        recent, scene = process.ids(max_age="7d", n=100), process.mirror.scene
        explored = scene.newcomers.items(scene.catalogue, now_ms()).tolist()
        names = process.mirror.store.items.names
        born = scene.catalogue.born(slice(len(names))).tolist()
        found.append(({names[item] for item in explored}, set(recent), born))
    assert found[0] == found[1]
    return found[0][:2]


def test_a_catalogue_that_is_sent_again_stays_old(shop):
    declare(shop, "a", "b", updated_at=now_ms() - 400 * DAY)
    shop.ask()
    declare(shop, "a", "b", "fresh")
    assert new_items(shop) == ({"fresh"}, {"fresh"})


def test_an_item_that_is_deleted_and_declared_again_stays_old(shop):
    declare(shop, "a", updated_at=now_ms() - 400 * DAY)
    declare(shop, "a", deleted=True)
    declare(shop, "a")
    assert new_items(shop) == (set(), set())


def test_an_earlier_declaration_that_arrives_late_dates_the_item(shop):
    declare(shop, "a")
    assert new_items(shop) == ({"a"}, {"a"})
    declare(shop, "a", updated_at=now_ms() - 400 * DAY)
    assert new_items(shop) == (set(), set())


@pytest.mark.parametrize("users", [1, 2, 5])
@pytest.mark.parametrize("change", [{"attributes": {"stock": 3}}, {"title": "Old"}])
def test_a_first_change_does_not_renew_an_item_known_from_events(shop, users, change):
    shop.send(views("old", users, 400))
    for _ in range(2):
        shop.send([{"item_id": "old"} | change], "items")
    shop.send(views("old", 4))
    assert new_items(shop) == (set(), set())


@pytest.mark.parametrize("steps", ["declared", "declared viewed", "viewed declared", "viewed"])
def test_one_backdated_view_leaves_a_new_item_new(shop, steps):
    for step in steps.split():
        declare(shop, "new") if step == "declared" else shop.send(views("new", 5))
    shop.send(views("new", 1, 400))
    assert new_items(shop) == ({"new"} if "declared" in steps else set(), {"new"})


def test_so_it_does_through_a_rebuild_and_a_restore(shop, make_app, tmp_path):
    shop.send(views("new", 5))
    shop.send(views("new", 1, 400))
    rebuild(shop.store, shop.settings)
    write_backup(shop.store, tmp_path / "copy")
    restored = make_app()
    restore_record(restored.store, restored.connection.bus, tmp_path / "copy", restored.settings)
    rebuild(restored.store, restored.settings)
    assert new_items(shop) == new_items(restored) == (set(), {"new"})


def test_a_history_that_is_imported_after_the_catalogue_dates_its_items(shop):
    declare(shop, "old", "new")
    shop.send(views("old", 3, 400) + views("new", 1, 400))
    assert new_items(shop) == ({"new"}, {"new"})
    rebuild(shop.store, shop.settings)
    assert new_items(shop) == ({"new"}, {"new"})


def test_published_at_decides_when_it_is_given(shop):
    shop.send(views("reissued", 5, 400))
    declare(shop, "reissued", published_at=now_ms() - DAY)
    declare(shop, "archived", published_at=now_ms() - 400 * DAY)
    assert new_items(shop) == ({"reissued"}, {"reissued"})


def test_each_variant_has_its_own_age(shop):
    declare(shop, "red", "blue", "green", group_id="shirt")
    shop.ask()
    shop.send(views("red", 3, 400) + views("blue", 3, 400))
    assert new_items(shop) == ({"green"}, {"green"})


def test_a_document_remembers_that_events_came_first():
    document = known_from_events(50)
    changes = [(50, {"title": "a"}), (60, {"title": "b"}), (70, {"deleted": True}), (40, {})]
    for offset, (time, change) in enumerate(changes):
        document = merged(document, [((time, offset), {"item_id": "a"} | change)])
        assert first_declaration(document) == (min(time, 50), False)
