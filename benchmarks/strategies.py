"""What each strategy costs to fit, and to serve through HTTP, on a small and a large shop.

Every method is enabled, and the shop has ratings, contexts, profiles, follows, text and vectors for
them to learn from. One item is in half of all events. The user `heavy` has the longest log that is
kept, and follows 1,000 others. One client asks for one list, or 10 ratings, at a time; a figure is
the median in ms. A fit is timed by the worker, once its kernels are compiled. That of `blend`
includes four more fits of each method that learns from events; it has no median if the
switch was held back.
"""

import contextlib
import http.client
import logging
from itertools import islice
from logging.handlers import BufferingHandler
from typing import NamedTuple

import numpy as np
import orjson

from benchmarks.common import redis_server
from benchmarks.options import timed
from benchmarks.stream import START_MS, catalogue, standard_stream
from tests.harness import App
from tests.running import serving
from upwell.engine.connection import connect
from upwell.settings import Settings


class Size(NamedTuple):
    events: int
    users: int
    items: int


SIZES = {"small": Size(20_000, 1000, 2000), "large": Size(200_000, 10_000, 20_000)}
LONGEST_LOG = Settings.model_fields["events_per_user"].default
TASTES, DIMENSIONS, GAP_MS, RATED_SHARE = 20, 64, 10_000, 0.3
RULES = [{"when": {"age": {"gte": 18}}, "prefer": {"price": {"lte": {"$user": "age"}}}}]
OPTIONS = {"strategies": "all", "methods": {"rules": RULES}}


def items_of(size, random):
    for item in map(orjson.loads, catalogue(size.items)):
        yield item | {"embedding": random.normal(size=DIMENSIONS).round(3).tolist()}


def users_of(size, random):
    for user, name in enumerate([*(f"u{user}" for user in range(size.users)), "heavy"]):
        followed = random.integers(size.users, size=1000 if name == "heavy" else 10)
        yield {
            "user_id": name,
            "attributes": {"age": int(random.integers(18, 80)), "club": f"k{user % TASTES}"},
            "interests": [f"c{user % TASTES}"],
            "follows": [f"u{other}" for other in followed],
        }


def events_of(size, random):
    """Users keep to the items whose number, like theirs, leaves one remainder by `TASTES`."""
    count = size.events + LONGEST_LOG
    stream = standard_stream(count, size.users, size.items // TASTES)
    items = np.where(random.random(count) < 0.5, 0, stream.items * TASTES + stream.users % TASTES)
    is_heavy = random.permutation(count) < LONGEST_LOG
    items[is_heavy & (items > 0)] = random.integers(size.items, size=count)[is_heavy & (items > 0)]
    stars = random.normal(3.3 + items % 3 / 2, 1).round().clip(1, 5)
    is_rating, devices = random.random(count) < RATED_SHARE, random.integers(3, size=count)
    for at in range(count):
        yield {
            "user_id": "heavy" if is_heavy[at] else f"u{stream.users[at]}",
            "item_id": f"i{items[at]}",
            "timestamp": START_MS + at * GAP_MS,
            "context": {"device": f"d{devices[at]}"},
        } | ({"type": "rate", "value": int(stars[at])} if is_rating[at] else {"type": "view"})


@contextlib.contextmanager
def stocked(size, **options):
    """An app on a Redis of its own that holds the shop."""
    random = np.random.default_rng(0)
    with (
        redis_server() as server,
        connect(Settings(redis_url=server.url, **OPTIONS | options)) as connection,
    ):
        app = App(connection)
        for kind, made in {"items": items_of, "users": users_of, "events": events_of}.items():
            messages = made(size, random)
            while batch := list(islice(messages, 10_000)):
                app.send(batch, kind)
        yield app


def fit_seconds(app):
    """By strategy, from the lines that a refresh logs."""
    logger, lines = logging.getLogger("upwell.training.training"), BufferingHandler(1000)
    logger.setLevel(logging.INFO)
    logger.addHandler(lines)
    try:
        assert app.refresh() == []
    finally:
        logger.removeHandler(lines)
    seconds = dict(line.args for line in lines.buffer)
    return seconds | {"blend": seconds.get("switch")}


def time_strategies(api, size, seconds, count=40):
    client, random = (
        http.client.HTTPConnection("127.0.0.1", api.base_url.port),
        np.random.default_rng(0),
    )
    ordinary = [f"u{user}" for user in random.integers(size.users, size=count)]
    groups = {"ms": ordinary, "longest log, ms": ["heavy"] * count}
    items = [f"i{item}" for item in random.integers(size.items, size=10)]

    def list_request(name, user):
        return "GET", f"/v1/users/{user}/recommendations?strategy={name}", None

    def ratings_request(name, user):
        body = {"user_id": user, "items": items, "strategy": name}
        return "POST", "/v1/ratings", orjson.dumps(body)

    def medians(request, name):
        return {
            group: timed(client, [request(name, user) for user in users])
            for group, users in groups.items()
        }

    lists, ratings, unready = {}, {}, dict.fromkeys(groups, np.nan)
    for strategy in api.get("/v1/strategies").json()["strategies"]:
        name = strategy["name"]
        fit = {"fit, s": seconds[name]} if name in seconds else {}
        lists[name] = fit | (medians(list_request, name) if strategy["ready"] else unready)
        if api.post("/v1/ratings", content=ratings_request(name, "heavy")[2]).is_success:
            ratings[name] = medians(ratings_request, name)
    return {"lists": lists, "ratings": ratings}


def measure(sizes=SIZES):
    with stocked(Size(5000, 200, 2000), learn_switch=False) as app:
        fit_seconds(app)  # compiles the kernels
    figures = {}
    for name, size in sizes.items():
        with stocked(size) as app:
            seconds = fit_seconds(app)
            with serving(app.settings, **OPTIONS) as api:
                figures[name] = time_strategies(api, size, seconds)
    return figures
