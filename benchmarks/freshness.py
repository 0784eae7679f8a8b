"""From Kafka's acknowledgement of one user's events to a change in another user's list.

The standard stream runs at 5,000 events/s. For each sample, a watcher has viewed an item of its
own; three others then view that item and a brand-new one. The clock runs from the broker's
acknowledgement until the watcher's list, asked for in a loop, holds the new item.
"""

import contextlib
import multiprocessing
import time
from itertools import islice

import orjson

from benchmarks.common import app_producer, kafka_broker, redis_server, settings_for
from benchmarks.ingest import fill_topic
from benchmarks.load import percentiles
from benchmarks.stream import standard_stream
from tests.harness import eventually
from tests.running import service, serving, upwell
from upwell.engine.connection import connect

RATE, PRELOADED = 5000, 500_000


def background_traffic(kafka, topic, stream, stop):
    producer, began = app_producer(kafka), time.perf_counter()
    for number, payload in enumerate(islice(stream.payloads(), PRELOADED, None)):
        message = orjson.loads(payload)
        del message["timestamp"]
        producer.produce(topic, orjson.dumps(message), message["user_id"])
        if number % 25 == 0:
            producer.poll(0)
            began = began if number else time.perf_counter()
            if stop.wait(max(0, began + number / RATE - time.perf_counter())):
                break
    producer.flush()


def sample(api, producer, topic, number):
    anchor, new, watcher = f"anchor{number}", f"new{number}", f"watcher{number}"
    api.post("/v1/events?wait=true", json={"user_id": watcher, "item_id": anchor, "type": "view"})
    for other in range(3):
        for item in (anchor, new):
            event = {"user_id": f"other{number}-{other}", "item_id": item, "type": "view"}
            producer.produce(topic, orjson.dumps(event), event["user_id"])
    producer.flush()
    acknowledged = time.perf_counter()
    while f'"{new}"' not in api.get(f"/v1/users/{watcher}/recommendations").text:
        assert time.perf_counter() < acknowledged + 30, "the event never showed"
        time.sleep(0.001)
    return time.perf_counter() - acknowledged


def measure(samples=500):
    stream, forking = standard_stream(), multiprocessing.get_context("fork")
    with contextlib.ExitStack() as stack:
        kafka, server = stack.enter_context(kafka_broker()), stack.enter_context(redis_server())
        settings, stop = settings_for(server, kafka), forking.Event()
        topic = f"{settings.namespace}.events"
        fill_topic(settings, kafka, type(stream)(*(column[:PRELOADED] for column in stream)))
        stack.enter_context(service(settings, "consumer"))
        with connect(settings) as connection:
            eventually(lambda: connection.store.counts.tally().get("events") == PRELOADED)
        upwell(settings, "worker", "--once")
        api = stack.enter_context(serving(settings))
        traffic = forking.Process(target=background_traffic, args=(kafka, topic, stream, stop))
        traffic.start()
        stack.callback(traffic.join)
        stack.callback(stop.set)
        time.sleep(3)
        producer = app_producer(kafka)
        seconds = [sample(api, producer, topic, number) for number in range(samples)]
        assert traffic.is_alive(), "the background traffic ended early"
        return percentiles(seconds)
