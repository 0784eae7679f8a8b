"""What each option and route costs through HTTP, on 1,000 and on 1,000,000 items.

One client asks for one list at a time, for varied users; the figure is the median in ms, and its
ratio to a plain page. The log has 200,000 events. The rules serve, with ALS and content fitted.
"""

import http.client
import time
from urllib.parse import urlencode

import numpy as np
import orjson

from benchmarks.serving import stocked
from benchmarks.stream import standard_stream
from tests.running import serving

CHEAP = {"price": {"lte": 30}}
PERSONAL, SIMILAR = "/v1/users/u{user}/recommendations", "/v1/items/i{item}/similar"
CASES = {
    "plain": (PERSONAL, {}),
    "filter": (PERSONAL, {"filter": CHEAP}),
    "filter passing 1%": (PERSONAL, {"category": "c7"}),
    "filter and diversity": (PERSONAL, {"filter": CHEAP, "diversity": 0.5}),
    "1% filter and diversity": (PERSONAL, {"category": "c7", "diversity": 0.5}),
    "not my own": (PERSONAL, {"filter": {"not": {"brand": {"$user": "user_id"}}}}),
    "cap per brand": (PERSONAL, {"max_per": {"brand": 1}}),
    "boost": (PERSONAL, {"boost": [{"filter": {"brand": "b7"}, "factor": 3}]}),
    "bury": (PERSONAL, {"bury": CHEAP}),
    "pin": (PERSONAL, {"pin": [{"item_id": "i7"}]}),
    "promote": (PERSONAL, {"promote": [{"filter": {"brand": "b7"}, "share": 0.2}]}),
    "max_age": (PERSONAL, {"max_age": "1000d"}),
    "fields": (PERSONAL, {"fields": "title,price"}),
    "explain": (PERSONAL, {"explain": "true"}),
    "100 items": (PERSONAL, {"n": 100}),
    "buy again": (PERSONAL, {"scenario": "again"}),
    "similar": (SIMILAR, {}),
    "similar, dearer": (SIMILAR, {"filter": {"price": {"gt": {"$item": "price"}}}}),
    "similar, same brand": (SIMILAR, {"filter": {"brand": {"$item": "brand"}}}),
    "alternatives": (SIMILAR, {"scenario": "alternatives"}),
    "trending": ("/v1/trending", {}),
    "best sellers": ("/v1/trending", {"type": "buy"}),
    "user export": ("/v1/users/u{user}/export", {}),
}
BODIES = {
    "basket of 20": ("/v1/recommendations", lambda items: {"items": items[:20]}),
    "basket of 500": ("/v1/recommendations", lambda items: {"items": items}),
    "200 candidates": ("/v1/recommendations", lambda items: {"candidates": items[:200]}),
    "why not": ("/v1/why-not", lambda items: {"item_id": items[0]}),
}


def timed(client, requests):
    seconds = []
    for method, path, body in requests:
        began = time.perf_counter()
        client.request(method, path, body)
        with client.getresponse() as response:
            reply = response.read()
        seconds.append(time.perf_counter() - began)
        assert response.status == 200, reply
    return float(np.median(seconds)) * 1000


def time_cases(port, stream, count=200):
    client, figures = http.client.HTTPConnection("127.0.0.1", port), {}
    picks = np.random.default_rng(0).integers(len(stream.users) - 500, size=count)
    for name, (path, options) in CASES.items():
        texts = {
            k: orjson.dumps(v) if isinstance(v, dict | list) else v for k, v in options.items()
        }
        paths = [path.format(user=stream.users[at], item=stream.items[at]) for at in picks]
        figures[name] = timed(client, [("GET", f"{p}?{urlencode(texts)}", None) for p in paths])
    for name, (path, body) in BODIES.items():
        bodies = [
            body([f"i{item}" for item in stream.items[at : at + 500]])
            | {"user_id": f"u{stream.users[at]}"}
            for at in picks
        ]
        figures[name] = timed(client, [("POST", path, orjson.dumps(each)) for each in bodies])
    return {name: {"ms": ms, "ratio": ms / figures["plain"]} for name, ms in figures.items()}


def measure(sizes=(1000, 1_000_000)):
    figures = {}
    for items in sizes:
        stream = standard_stream(200_000, 10_000, items)
        with stocked(stream, items, learn_switch=False) as settings, serving(settings) as api:
            figures[f"{items:,} items"] = time_cases(api.base_url.port, stream)
    return figures
