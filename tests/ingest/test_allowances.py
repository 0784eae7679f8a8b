"""What a log keeps when it is full, and what the sender is told."""

import pytest

from tests.harness import consuming, event, eventually
from tests.running import serving
from upwell.ingest import ingest, trimming
from upwell.schema.messages import MAX_CONTEXT_BYTES
from upwell.schema.receipts import Receipt

LASTING = [("buy", 1), ("return", 1), ("rate", 1), ("like", 1), ("dislike", 1)]


@pytest.mark.parametrize("flood", ["impression", "view"])
def test_a_flood_of_one_kind_pushes_out_no_other(make_app, flood):
    app = make_app(events_per_user=20)
    kept = [event("u", kind, kind, value=value) for kind, value in LASTING]
    kept.append(event("u", "other", "view" if flood == "impression" else "impression"))
    app.send([event("seed", item) for item in ("other", "shown")] + kept)
    for page in range(1, 6):
        app.send([event("u", "shown", flood, page + line / 100) for line in range(20)])
    assert app.held("u") == sorted(["shown"] * 20 + [own["item_id"] for own in kept])
    assert not {"buy", "dislike"} & set(app.ids("u"))
    assert app.send(kept) == Receipt(duplicates=len(kept))
    assert app.send([event("u", "late", "buy"), event("u", "late", flood)]) == Receipt(too_old=1)


def test_a_waiting_sender_is_told_what_was_not_stored(any_bus_settings):
    settings = any_bus_settings.model_copy(update={"events_per_user": 10})
    events = [event("u", f"i{n}", minute=n) for n in range(15)]
    with consuming(settings), serving(settings, event_weights={"unknown": 1}) as api:

        def reply(kind, body):
            return api.post(f"/v1/{kind}?wait=true", json=body).json()

        assert reply("events", events) == {"accepted": 15, "applied": True, "trimmed": 5}
        assert reply("events", events[5:]) == {"accepted": 10, "applied": True}
        unstored = reply("events", [*events, event("u", "a", "unknown")])["not_stored"]
        assert unstored == {"too_old": 5, "rejected": 1}
        api.delete("/v1/items/i1")
        assert reply("items", {"item_id": "i1", "available": True})["not_stored"] == {"deleted": 1}


def test_receipts_that_share_a_publish_stay_apart(settings):
    with consuming(settings) as connection:
        line = b'{"user_id": "u", "item_id": "a", "type": "view", "timestamp": 1}'
        keys = [b"upwell-receipt:first", b"u", b"upwell-receipt:second", b"upwell-receipt:second"]
        offsets = connection.bus.publish("events", [(key, line) for key in keys])
        eventually(lambda: not connection.backlog(offsets))
        assert connection.store.counts.take_tallies(["first", "second"]) == [{}, {"duplicates": 2}]


def test_a_context_has_a_size_limit(app):
    sizes = (MAX_CONTEXT_BYTES - 20, MAX_CONTEXT_BYTES)
    receipt = app.send([event("u", f"i{size}", context={"text": "x" * size}) for size in sizes])
    assert receipt == Receipt(rejected=1)
    assert b"context: may hold 16,384 bytes at most" in app.letters[0]


def test_one_users_notes_stay_bounded_and_spare_their_buys(app, monkeypatch):
    monkeypatch.setattr(trimming, "MAX_NOTE_BYTES", 40_000)
    monkeypatch.setattr(trimming, "KEPT_NOTE_BYTES", 10_000)
    monkeypatch.setattr(ingest, "_MESSAGE_BYTES", 20_000)
    sizes, append = [], app.store.logs.append

    def watched(*arguments):
        refused, note_bytes = append(*arguments)
        sizes.append(note_bytes.max())
        return refused, note_bytes

    monkeypatch.setattr(app.store.logs, "append", watched)
    wordy = [
        event("u", f"i{n}", minute=n, context={"n": n, "text": "x" * 1000}) for n in range(200)
    ]
    receipt = app.send([event("u", "bought", "buy", context={"n": -1}), *wordy])
    stored = app.stored()
    assert 40_000 < max(sizes) <= 60_000
    assert receipt == Receipt(trimmed=201 - len(stored))
    assert [own["context"]["n"] for own in stored] == [-1, *range(201 - len(stored), 200)]
    assert app.refresh() == []
