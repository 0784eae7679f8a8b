"""`upwell demo`: the whole stack, with a made-up shop and its traffic."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sysconfig
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING, Any

import click
import httpx
import orjson

from upwell.engine.delivery import Delivery
from upwell.engine.embedded import DEMO_STORE
from upwell.errors import UnavailableError
from upwell.schema.messages import Kind, Message, now_ms
from upwell.settings import Settings, load_settings
from upwell_services.cli.shop import Shop
from upwell_services.cli.stack import Stack, running_stack
from upwell_services.serving.demo import DEMO_SCENARIO

if TYPE_CHECKING:
    from upwell.engine.connection import Connection

DEMO_NAMESPACE = "upwell-demo"
DEMO_REFRESH_SECONDS = 120.0
DEMO_SWITCH_EXAMPLES = 2000  # learning the switch is most of the demo's work
DEMO_EVENTS_PER_SECOND = 10

# A shopper with no history. Sent last, so the shop is complete once serving knows them.
_NEWCOMER = "newcomer"
# Its type is unknown, so the dashboard has a dead letter to show.
_MISTAKE = {"user_id": "shopper-1", "item_id": "sku-1", "type": "wishlist"}


def run_demo(flags: dict[str, Any]) -> None:
    with running_stack(_demo_settings(flags), store=DEMO_STORE) as stack:
        from upwell.engine.connection import (
            connect,  # slow, so not before the services have started
        )

        click.echo("Opening the demo shop. The first start takes longer: it compiles the kernels.")
        shop = Shop()
        with connect(stack.settings) as connection:
            stack.wait_until_ready()
            if not stack.answers(f"/v1/users/{_NEWCOMER}"):
                _seed(stack, connection, shop)
            click.echo(_invitation(stack, shop, flags))
            _send_traffic(stack, connection, shop)


def _demo_settings(flags: dict[str, Any]) -> Settings:
    variants = {"best-sellers": {"strategy": "popular"}, "personal": {}}
    experiment = {"scenario": DEMO_SCENARIO, "variants": variants}
    # The services read these for themselves.
    os.environ["UPWELL_SCENARIOS"] = json.dumps({DEMO_SCENARIO: {}})
    os.environ["UPWELL_EXPERIMENTS"] = json.dumps({"home-page": experiment})
    os.environ["UPWELL_SWITCH_EXAMPLES"] = str(DEMO_SWITCH_EXAMPLES)
    settings = load_settings(**flags)
    changes: dict[str, object] = {"refresh_seconds": DEMO_REFRESH_SECONDS}
    # On shared servers, a namespace from the environment or the file is that of the real data.
    if (settings.redis_url or settings.kafka_bootstrap_servers) and not flags["namespace"]:
        changes["namespace"] = DEMO_NAMESPACE
    return settings.model_copy(update=changes)


def _seed(stack: Stack, connection: Connection, shop: Shop) -> None:
    def deliver(kind: Kind, messages: Iterable[Message]) -> None:
        delivery = Delivery(connection, kind, stack.check)
        delivery.send([orjson.dumps(message) for message in messages])
        delivery.wait()

    deliver("items", (product.listing for product in shop.products))
    deliver("users", (shopper.profile for shopper in shop.shoppers))
    deliver("events", shop.history(until_ms=now_ms()))
    deliver("users", [{"user_id": _NEWCOMER, "attributes": {"country": "NL"}}])


def _send_traffic(stack: Stack, connection: Connection, shop: Shop) -> None:
    def ask(query: Message) -> Message | None:
        placement = (
            {"scenario": DEMO_SCENARIO} if "user_id" in query else {"strategy": "cooccurrence"}
        )
        with suppress(httpx.HTTPError):
            reply = stack.http.post("/v1/recommendations", json=query | placement)
            return dict(reply.raise_for_status().json())
        return None

    for event in chain([_MISTAKE], shop.traffic(ask)):
        with suppress(UnavailableError):  # the services report an outage themselves
            connection.bus.publish("events", [(event["user_id"].encode(), orjson.dumps(event))])
        stack.watch(1 / DEMO_EVENTS_PER_SECOND)


def _invitation(stack: Stack, shop: Shop, flags: dict[str, Any]) -> str:
    shopper, product = shop.shoppers[0], shop.products[0]
    has_keys = stack.settings.read_keys or stack.settings.write_keys
    curl = "curl -H 'Authorization: Bearer YOUR_KEY'" if has_keys else "curl"
    api = f"{stack.url}/v1"
    event = f'{{"user_id": "{_NEWCOMER}", "item_id": "{product.item_id}", "type": "buy"}}'
    return f"""
The demo is ready.

  Storefront  {stack.url}/shop
  Dashboard   {stack.url}/dashboard
  API pages   {stack.url}/docs

{len(shop.products)} products and {len(shop.shoppers)} shoppers, who keep shopping. Ctrl-C stops it.
One of their events is bad on purpose, to show a dead letter.

What is popular, and the list of a shopper who is into {shopper.favourite.name}:
  {curl} '{api}/trending?fields=title'
  {curl} '{api}/users/{shopper.user_id}/recommendations?fields=title'
  {_recommend_line(stack.settings, shopper.user_id, flags)}

A newcomer buys {product.listing["title"]}, and their very next list follows suit:
  {curl} '{api}/events?wait=true' -H 'Content-Type: application/json' -d '{event}'
  {curl} '{api}/users/{_NEWCOMER}/recommendations?fields=title'
"""


def _recommend_line(settings: Settings, user_id: str, flags: dict[str, Any]) -> str:
    """Repeats what another terminal needs to reach the same data."""
    # `make demo` runs from a virtual environment that is not on PATH.
    program = "upwell" if shutil.which("upwell") else f"{sysconfig.get_path('scripts')}/upwell"
    words = [program, "recommend", user_id]
    for name in ("data_dir", "kafka_bootstrap_servers"):
        if flags[name]:
            words += [f"--{name.replace('_', '-')}", flags[name]]
    if flags["redis_url"]:
        words += ["--redis-url", "YOUR_REDIS_URL"]  # it may hold a password
    if flags["namespace"] or settings.namespace == DEMO_NAMESPACE:
        words += ["--namespace", settings.namespace]
    return shlex.join(words)
