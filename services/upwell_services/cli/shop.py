"""A made-up shop for the demo: products, and shoppers whose tastes a recommender can find.

Each shopper favours one department, dips into a second, and has a favourite brand. Products that
are listed side by side below are bought together.
"""

import itertools
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from upwell.messages import Message

SHOPPERS = 600
HISTORY_DAYS = 21
HISTORY_VISITS = 3000
MODELS_PER_KIND = 7
GUEST_SHARE = 0.35  # of visits; without them the switch has no newcomers to learn from

_DAY_MS = 86_400_000
_SEED = 7


@dataclass(frozen=True)
class Department:
    name: str
    prices: dict[str, int]  # the usual price of each kind of product
    brands: tuple[str, ...]
    qualities: tuple[str, ...]
    uses: tuple[str, ...]
    emoji: str  # one for each kind


# fmt: off
DEPARTMENTS = (
    Department(
        "running",
        {"trail shoes": 120, "socks": 14, "shorts": 38, "wind jacket": 95, "hydration vest": 85,
         "sports watch": 210},
        ("Ridge", "Fleetmark", "Strydo"),
        ("lightweight", "breathable", "reflective", "waterproof"),
        ("race day", "muddy trails", "winter training"),
        "👟🧦🩳🧥🎽⌚",
    ),
    Department(
        "camping",
        {"tent": 240, "sleeping bag": 130, "sleeping mat": 70, "lantern": 30, "gas stove": 55,
         "backpack": 140},
        ("Ridge", "Pinefold", "Northmoor"),
        ("ultralight", "packable", "four-season", "rugged"),
        ("weekends in the hills", "family campsites", "long treks"),
        "⛺🛌🏕🏮🔥🎒",
    ),
    Department(
        "coffee",
        {"burr grinder": 110, "espresso beans": 16, "pour-over dripper": 26, "kettle": 65,
         "brew scale": 45, "travel mug": 24},
        ("Emberly", "Slowdrip", "Casa Tosta"),
        ("barista", "classic", "small-batch", "signature"),
        ("slow mornings", "the office", "cafe taste at home"),
        "⚙🌰☕🫖⚖🥤",
    ),
    Department(
        "kitchen",
        {"chef's knife": 85, "cutting board": 35, "skillet": 50, "casserole": 120,
         "mixing bowl": 20, "baking tray": 18},
        ("Emberly", "Hearthwell", "Olivane"),
        ("professional", "hand-finished", "heavy-duty", "easy-clean"),
        ("weeknight dinners", "Sunday baking", "cooking for a crowd"),
        "🔪🪵🍳🥘🥣🍪",
    ),
    Department(
        "garden",
        {"herb planter": 28, "seed kit": 12, "trowel": 15, "gloves": 14, "pruning shears": 32,
         "watering can": 25},
        ("Fernhollow", "Pinefold", "Loam & Leaf"),
        ("recycled", "weatherproof", "heritage", "compact"),
        ("balconies", "vegetable beds", "spring planting"),
        "🪴🌱⛏🧤✂💧",
    ),
    Department(
        "audio",
        {"turntable": 280, "amplifier": 320, "bookshelf speakers": 240, "headphones": 160,
         "microphone": 110, "earbuds": 90},
        ("Tonewick", "Halcyra", "Voltline"),
        ("wireless", "studio", "low-noise", "retro"),
        ("late-night listening", "home recording", "small rooms"),
        "💿🎛🔊🎧🎤🎵",
    ),
    Department(
        "office",
        {"standing desk": 420, "desk chair": 290, "desk lamp": 55, "monitor arm": 75,
         "keyboard": 95, "mouse": 45},
        ("Voltline", "Plumbry", "Deskwright"),
        ("ergonomic", "adjustable", "quiet", "slim"),
        ("working from home", "long days", "shared desks"),
        "🗄🪑💡🖥⌨🖱",
    ),
    Department(
        "cycling",
        {"helmet": 80, "bike lights": 40, "chain lock": 45, "pannier": 70, "mini pump": 25,
         "repair kit": 18},
        ("Spokeway", "Fleetmark", "Gravello"),
        ("urban", "all-weather", "featherweight", "high-visibility"),
        ("the daily commute", "gravel roads", "summer tours"),
        "⛑🔦🔒👜💨🔧",
    ),
    Department(
        "yoga",
        {"yoga mat": 60, "cork block": 16, "stretch strap": 12, "leggings": 55, "bolster": 48,
         "meditation cushion": 42},
        ("Stillwater", "Strydo", "Asanda"),
        ("organic", "non-slip", "soft-touch", "travel"),
        ("morning practice", "hot classes", "winding down"),
        "🧘🧱🎗👖🛋📿",
    ),
    Department(
        "art",
        {"sketchbook": 15, "pencil set": 20, "watercolours": 38, "brush set": 26, "canvas": 18,
         "easel": 75},
        ("Ochre & Co", "Plumbry", "Inkmere"),
        ("artist-grade", "student", "pocket", "archival"),
        ("painting outdoors", "evening classes", "daily sketching"),
        "📒✏🎨🖌🖼📐",
    ),
)
_MODEL_NAMES = (
    "Alder", "Aster", "Basalt", "Cove", "Dune", "Finch", "Harbour", "Juniper", "Kestrel", "Lark",
    "Meadow", "Nova", "Orbit", "Quill", "Sorrel", "Summit", "Tarn", "Vale", "Willow", "Zephyr",
)
_COLOURS = ("black", "slate", "sand", "moss", "navy", "rust", "white")
_PROMISES = (
    "Made to last.", "Comes with a two-year guarantee.", "Ships in plastic-free packaging.",
    "Makes a good gift.", "New this season.",
)
_COUNTRIES = ("DE", "FR", "GB", "JP", "NL", "US")
# fmt: on


@dataclass(frozen=True)
class Product:
    item_id: str
    department: Department
    kind: str
    brand: str
    appeal: float
    listing: Message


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
        self.products = list(_make_products(chance))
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
            if (
                chance.random()
                < liking.get(self._departments.get(item["item_id"], ""), 0.01) / rank
            ):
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
            kind = _companion_kind(basket[0])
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


def _companion_kind(product: Product) -> str:
    """Kinds pair off in the order listed: the first with the second, and so on."""
    kinds = list(product.department.prices)
    return kinds[kinds.index(product.kind) ^ 1]


def _make_products(chance: random.Random) -> Iterator[Product]:
    numbers = itertools.count(1)
    for department in DEPARTMENTS:
        kinds = zip(department.prices.items(), department.emoji, strict=True)
        for (kind, usual_price), emoji in kinds:
            for model in chance.sample(_MODEL_NAMES, MODELS_PER_KIND):
                item_id = f"sku-{next(numbers)}"
                brand = chance.choice(department.brands)
                quality = chance.choice(department.qualities)
                use = chance.choice(department.uses)
                listing = {
                    "item_id": item_id,
                    "title": f"{brand} {model} {quality} {kind}",
                    "description": f"{quality.capitalize()} {kind} by {brand}, for {use}. "
                    + chance.choice(_PROMISES),
                    "categories": [department.name, kind],
                    "tags": [quality, use],
                    "attributes": {
                        "brand": brand,
                        "kind": kind,
                        "emoji": emoji + "\N{VARIATION SELECTOR-16}",  # in colour
                        "colour": chance.choice(_COLOURS),
                        "price": round(round(usual_price * chance.uniform(0.7, 1.5)) - 0.01, 2),
                    },
                }
                appeal = chance.lognormvariate(0, 0.8)
                yield Product(item_id, department, kind, brand, appeal, listing)


def _make_shopper(number: int, chance: random.Random) -> Shopper:
    favourite, sideline = chance.sample(DEPARTMENTS, 2)
    brand, country = chance.choice(favourite.brands), chance.choice(_COUNTRIES)
    return Shopper(f"shopper-{number}", favourite, sideline, brand, country)
