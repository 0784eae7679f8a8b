"""Drives a running, disposable Gorse on loopback. Its data and `recommend` settings are replaced.

GORSE_URL is its address, such as http://127.0.0.1:8088, and GORSE_KEY its `admin_api_key`. It needs
a `dashboard_password`, without which it does not purge, and both `fit_period`s longer than the run:
the benchmarks start every cycle themselves.
"""

import contextlib
import os
import time
from datetime import UTC, datetime
from itertools import islice

import httpx

_BATCH = 1000
_LOADING, _PER_USER, _LAST = "Load Dataset", "Generate recommendation", "Collect Garbage in Cache"
# Any change of settings ends Gorse's cycle and starts another. It gives that one up at once if a
# list's score is no number, which is the only way to change how it serves without a refresh.
_NO_CYCLE = {"name": "no-cycle", "score": "item.ItemId"}


def feedback(user, item, kind, milliseconds):
    moment = datetime.fromtimestamp(milliseconds / 1000, UTC).isoformat()
    return {"FeedbackType": kind, "UserId": user, "ItemId": item, "Timestamp": moment}


@contextlib.contextmanager
def connected():
    if not {"GORSE_URL", "GORSE_KEY"} <= os.environ.keys():
        raise SystemExit(f"Set GORSE_URL and GORSE_KEY.\n\n{__doc__}")
    url, headers = httpx.URL(os.environ["GORSE_URL"]), {"X-Api-Key": os.environ["GORSE_KEY"]}
    if url.host != "127.0.0.1":
        raise SystemExit(f"GORSE_URL must be on 127.0.0.1, since this empties it; got {url}")
    with httpx.Client(base_url=url, headers=headers, timeout=600, trust_env=False) as http:
        yield Gorse(http)


class Gorse:
    def __init__(self, http):
        self.http, self.port = http, http.base_url.port

    def call(self, method, path, **request):
        response = self.http.request(method, f"/api/{path}", **request)
        assert response.is_success, f"{path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def purge(self):
        everything = "delete_users,delete_items,delete_feedback,delete_cache"
        self.call("POST", "purge", data={"check_list": everything})

    def send(self, rows, kind="feedback"):
        rows = iter(rows)
        while batch := list(islice(rows, _BATCH)):
            self.call("POST", kind, json=batch)

    def recommend(self, user):
        return self.call("GET", f"recommend/{user}")

    def serve_with(self, settings):
        lists = [_NO_CYCLE, *settings["non-personalized"]]
        self._configure(settings | {"non-personalized": lists})

    @contextlib.contextmanager
    def cycle(self, settings, *, per_user=False):
        """Starts a cycle, yields a test of whether it is done, and on leaving ends it.

        With no ranker or factors, no request reads what the pass over all users stores, so the
        cycle is done when that pass begins.
        """
        began = datetime.now(UTC)
        self._configure(settings)
        try:
            yield lambda: (_LAST if per_user else _PER_USER) in self._tasks_since(began)
        finally:
            ended = datetime.now(UTC)
            self.serve_with(settings)
            _wait_for(lambda: _LOADING in self._tasks_since(ended))

    def refresh(self, settings, *, per_user=False):
        with self.cycle(settings, per_user=per_user) as is_done:
            _wait_for(is_done)

    def _configure(self, settings):
        self.call("POST", "dashboard/config", json={"recommend": settings})

    def _tasks_since(self, moment):
        tasks = self.call("GET", "dashboard/tasks")
        own = [task for task in tasks if datetime.fromisoformat(task["StartTime"]) >= moment]
        assert not any(task["Error"] for task in own), own
        return {task["Name"] for task in own}


def _wait_for(condition, seconds=4 * 3600):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "Gorse's cycle never ended; its log says why"
        time.sleep(0.2)
