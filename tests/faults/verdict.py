"""Compares a deployment that has caught up with a run that met no fault."""

import contextlib
import uuid
from collections import Counter

import orjson

from tests.harness import App, event
from tests.servers import RedisServer
from upwell.engine.connection import connect
from upwell.errors import UnavailableError
from upwell.schema.messages import now_ms

ROUNDING = 2e-3


def catch_up(site):
    """A last event goes to each partition; once these count, so does all before them."""
    partitions = range(site.load.partitions)
    names = [f"last-{len(site.load.sent)}-{partition}" for partition in partitions]
    site.load.send([event(name, name) for name in names], partitions)

    def counted():
        with contextlib.suppress(UnavailableError), connect(site.settings) as connection:
            return App(connection).popularity().keys() >= set(names)

    site.wait_until(counted, "the consumers do not catch up")


def check_worker(site):
    since = now_ms()
    catch_up(site)
    with connect(site.settings) as connection:

        def refreshed():
            last = connection.store.last_refresh()
            return last.get("time", 0) >= since and not last.get("failed")

        site.wait_until(refreshed, "the worker does not refresh the models")


def differences(site):
    with RedisServer(site.folder / "clean", "--appendonly", "no") as server:

        @contextlib.contextmanager
        def clean_run(events):
            own = {"redis_url": server.url, "namespace": uuid.uuid4().hex}
            settings = type(site.settings)(**own, rating_scale=site.settings.rating_scale)
            with connect(settings) as connection:
                app = App(connection)
                app.send(events)
                yield app

        with connect(site.settings) as connection, clean_run(site.load.sent) as clean:
            app = App(connection)
            stored = app.stored()
            with clean_run(stored) as recomputed:
                return [
                    *_differing("events", _counted(stored), _counted(clean.stored())),
                    *_differing("popularity", app.popularity(), recomputed.popularity()),
                    *_differing("pairs", app.pairs(), recomputed.pairs()),
                ]


def _counted(events):
    return Counter(orjson.dumps(each, option=orjson.OPT_SORT_KEYS).decode() for each in events)


def _differing(what, found, expected):
    assert expected, f"the run made no {what}"
    values = {key: (found.get(key, 0), expected.get(key, 0)) for key in found | expected}
    wrong = [
        f"\n  {key} is {value:g}, not {right:g}"
        for key, (value, right) in values.items()
        if abs(value - right) > ROUNDING
    ]
    return [f"{what} differ: {len(wrong)} of {len(values)}{''.join(wrong[:4])}"] if wrong else []
