"""A made-up shop for the demo, with shoppers whose tastes a recommender can find.

Each shopper favours one department, dips into a second, and has a favourite brand.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from upwell.schema.messages import Message
from upwell_services.cli.products import (
    DEPARTMENTS,
    Department,
    Product,
    companion_kind,
    make_products,
)

SHOPPERS = 600
HISTORY_DAYS = 21
HISTORY_VISITS = 3000
GUEST_SHARE = 0.35  # of visits; without them the switch has no newcomers to learn from

_DAY_MS = 86_400_000
_SEED = 7
_COUNTRIES = ("DE", "FR", "GB", "JP", "NL", "US")


@dataclass(frozen=True)
class Shopper:
    user_id: str
    favourite: Department
    sideline: Department
    brand: str
    country: str

    @property
    def profile(self) -> Message:
        return {
            "user_id": self.user_id,
            "attributes": {"country": self.country},
            "interests": [self.favourite.name],
        }


class Shop:
    """The same products, shoppers and history every time it is made."""

    def __init__(self) -> None:
        chance = random.Random(_SEED)
        self.products = list(make_products(chance))
        self.shoppers = [_make_shopper(number + 1, chance) for number in range(SHOPPERS)]
        self._departments = {p.item_id: p.department.name for p in self.products}
        self._shelves = {
            name: list(shelf)
            for name, shelf in itertools.groupby(self.products, lambda p: p.department.name)
        }

    def history(self, until_ms: int) -> list[Message]:
        """Weeks of events, oldest first. Their ids are fixed, so sending them again is harmless."""
        chance = random.Random(_SEED)
        events = []
        for shopper in itertools.islice(itertools.cycle(self.shoppers), HISTORY_VISITS):
            acts = list(self.visit(_perhaps_a_guest(shopper, chance), chance))
            moment = until_ms - chance.randrange(HISTORY_DAYS * _DAY_MS)
            for act in reversed(acts):
                moment -= chance.randrange(5_000, 90_000)
                events.append(act | {"timestamp": moment})
        events.sort(key=lambda event: event["timestamp"])
        return [event | {"event_id": f"past-{number}"} for number, event in enumerate(events)]

    def traffic(self, ask: Callable[[Message], Message | None]) -> Iterator[Message]:
        """Endless events with no timestamps. `ask` answers a query with a list, if it can."""
        chance = random.Random()
        while True:
            shopper = _perhaps_a_guest(chance.choice(self.shoppers), chance)
            if home := ask({"user_id": shopper.user_id}):
                yield from self._response(shopper, home, chance)
            for event in self.visit(shopper, chance):
                yield event
                scrolls_down = event["type"] == "view" and chance.random() < 0.3
                if scrolls_down and (similar := ask({"items": [event["item_id"]]})):
                    yield from self._response(shopper, similar, chance)

    def _response(
        self, shopper: Shopper, listed: Message, chance: random.Random
    ) -> Iterator[Message]:
        """A shopper reads down a list, tiring as they go, and clicks at most one product."""
        liking = {shopper.favourite.name: 0.12, shopper.sideline.name: 0.04}
        for rank, item in enumerate(listed["items"], 1):
            department = self._departments.get(item["item_id"], "")
            if chance.random() < liking.get(department, 0.01) / rank:
                event = {
                    "user_id": shopper.user_id,
                    "item_id": item["item_id"],
                    "recommendation_id": listed["recommendation_id"],
                }
                yield event | {"type": "click"}
                if chance.random() < 0.25:
                    yield event | {"type": "buy", "value": 1}
                return

    def visit(self, shopper: Shopper, chance: random.Random) -> Iterator[Message]:
        """A shopper browses one department, and perhaps buys a basket."""

        def act(event_type: str, product: Product) -> Message:
            return {"user_id": shopper.user_id, "item_id": product.item_id, "type": event_type}

        departments = (shopper.favourite, shopper.sideline, chance.choice(DEPARTMENTS))
        shelf = self._shelves[chance.choices(departments, (75, 18, 7))[0].name]
        basket: list[Product] = []
        for _ in range(chance.randint(2, 5)):
            product = _pick(shelf, shopper, chance)
            yield act("view", product)
            if chance.random() < 0.04:
                yield act("share", product)
            if product not in basket and chance.random() < 0.2:
                basket.append(product)
                yield act("cart", product)
        if basket and chance.random() < 0.6:
            kind = companion_kind(basket[0])
            companion = _pick([other for other in shelf if other.kind == kind], shopper, chance)
            if companion not in basket:
                basket.append(companion)
                yield act("cart", companion)
        if chance.random() < 0.7:
            yield from (act("buy", product) | {"value": 1} for product in basket)


def _perhaps_a_guest(shopper: Shopper, chance: random.Random) -> Shopper:
    """A guest has a shopper's tastes, and comes only once."""
    if chance.random() < GUEST_SHARE:
        return replace(shopper, user_id=f"guest-{chance.getrandbits(40):x}")
    return shopper


def _pick(shelf: list[Product], shopper: Shopper, chance: random.Random) -> Product:
    weights = [product.appeal * (3 if product.brand == shopper.brand else 1) for product in shelf]
    return chance.choices(shelf, weights)[0]


def _make_shopper(number: int, chance: random.Random) -> Shopper:
    favourite, sideline = chance.sample(DEPARTMENTS, 2)
    brand, country = chance.choice(favourite.brands), chance.choice(_COUNTRIES)
    return Shopper(f"shopper-{number}", favourite, sideline, brand, country)
