"""Thompson sampling over new items, for a small share of slots.

An item's chance of being wanted has a Beta posterior: its acts are the successes, and the times
that it was tried without one the failures. Each slot goes to the highest draw.
"""

import secrets

import numpy as np
from xxhash import xxh3_64_intdigest

from upwell.base.arrays import Array
from upwell.ranking.asking import Ask
from upwell.ranking.pool import Pool

MAX_TRIES = 2000  # by then, the other signals know the item
_PRIOR_FAILURES = 10


def worth_trying(ask: Ask, pool: Pool, share: float, listed: list[int]) -> list[int]:
    scene = ask.scene
    newcomers = scene.newcomers
    if not len(items := newcomers.items(scene.catalogue, ask.now)):
        return []
    # The same request draws the same until its user acts, so a reload does not reshuffle the page.
    seed = xxh3_64_intdigest(
        f"{ask.subject.tastes[0].user} {len(ask.log)} {len(ask.served)}".encode()
    )
    seed = seed if ask.query.user_id else secrets.randbits(64)
    if not (slots := int(share * ask.query.n + seed % 1024 / 1024)):
        return []
    tries = np.array(
        [newcomers.tries.get(item, 0) + newcomers.unsaved[item] for item in items.tolist()]
    )
    open_to_try = pool.eligible(items) & (tries < MAX_TRIES) & ~np.isin(items, listed)
    items, tries = items[open_to_try], tries[open_to_try]
    chosen = items[
        best_draws(scene.popularity.own[items], tries, slots, np.random.default_rng(seed))
    ]
    if ask.query.counted:
        newcomers.unsaved.update(chosen.tolist())
    return list(chosen.tolist())


def best_draws(successes: Array, tries: Array, count: int, random: np.random.Generator) -> Array:
    successes = np.maximum(successes, 0)
    draws = random.beta(1 + successes, _PRIOR_FAILURES + np.maximum(tries - successes, 0))
    return np.argsort(-draws)[:count]
