"""Fills Numba's cache by taking the demo shop from its events to its lists, on a private Redis."""

import tempfile
from pathlib import Path

import orjson

from upwell.engine.delivery import Delivery
from upwell.engine.mirror import Mirror
from upwell.engine.recommender import recommend
from upwell.ranking.strategies import readiness
from upwell.ranking.warming import warm
from upwell.schema.messages import Kind, Message, now_ms
from upwell.schema.queries import Query
from upwell.settings import Settings
from upwell_services.cli.session import consumer_for, session
from upwell_services.cli.shop import Shop
from upwell_services.worker.service import work_once


def compile_kernels(folder: Path) -> None:
    shop, settings = Shop(), Settings(data_dir=folder, switch_examples=1000)
    messages: dict[Kind, list[Message]] = {
        "items": [product.listing for product in shop.products],
        "users": [shopper.profile for shopper in shop.shoppers],
        "events": shop.history(until_ms=now_ms()),
    }
    with consumer_for(settings) as check_consumer, session(settings) as connection:
        for kind, own in messages.items():
            delivery = Delivery(connection, kind, check_consumer)
            delivery.send(list(map(orjson.dumps, own)))
            delivery.wait()
        for _ in range(2):  # the second refresh starts from the first one's models
            work_once(connection)
        warm(settings)
        mirror = Mirror(connection.store, settings)
        mirror.catch_up(connection.store.state())
        mirror.install(mirror.load_new_models())
        subjects = {"user_id": shop.shoppers[0].user_id}, {"items": [shop.products[0].item_id]}
        for strategy in readiness(mirror.scene):
            recommend(mirror, [Query(**s, strategy=strategy, explain=True) for s in subjects])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compile_kernels(Path(scratch))
