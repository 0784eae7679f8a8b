"""A batch that Redis is wiped under must leave nothing of itself behind."""

import contextlib
import itertools

import pytest

from tests.harness import App, random_events
from tests.ingest.test_ingest import assert_same_state
from upwell.errors import UnavailableError
from upwell.store.counts import OffsetsMovedError


@pytest.mark.usefixtures("uncompacted")
def test_a_wipe_before_any_round_trip_loses_and_doubles_nothing(make_app, monkeypatch):
    events = random_events(1, 60, users=4)
    clean = make_app()
    clean.send(events)
    for step in itertools.count():
        app = make_app()
        first, second = app.chunk("events", events[:30]), app.chunk("events", events[30:], 1)
        app.apply(first)
        run, trips = app.store.server.run, itertools.count()

        def wiping(commands, run=run, trips=trips, step=step, name=app.settings.namespace):
            if next(trips) == step:
                run([("DEL", *run([("KEYS", f"{name}:*")])[0])])
            return run(commands)

        with monkeypatch.context() as patch:
            patch.setattr(app.store.server, "run", wiping)
            with contextlib.suppress(UnavailableError, OffsetsMovedError):
                app.apply(second)
        if next(trips) <= step:
            break
        # Another order gives the items other ids.
        replay = App(app.connection)
        replay.apply(second)
        replay.apply(first)
        assert_same_state(replay, clean)
    assert step > 10
