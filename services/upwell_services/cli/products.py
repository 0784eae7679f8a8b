"""The demo shop's products. Kinds that are listed side by side are bought together."""

import itertools
import random
from collections.abc import Iterator
from dataclasses import dataclass

from upwell.schema.messages import Message

MODELS_PER_KIND = 7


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
# fmt: on


@dataclass(frozen=True)
class Product:
    item_id: str
    department: Department
    kind: str
    brand: str
    appeal: float
    listing: Message


def companion_kind(product: Product) -> str:
    """Kinds pair off in the order listed: the first with the second, and so on."""
    kinds = list(product.department.prices)
    return kinds[kinds.index(product.kind) ^ 1]


def make_products(chance: random.Random) -> Iterator[Product]:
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
