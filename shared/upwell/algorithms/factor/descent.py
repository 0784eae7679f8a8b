"""Stochastic gradient descent for every factor model. One kernel trains, and folds a user in.

    score = biases + Q . (P * (1 + three_way * C) + two_way * C) + two_way * P . C + links

    P      the user's vector, plus (sum of y over their items) / sqrt(their count)
    Q      the item's vector, plus LABEL_SHARE of each of its labels'
    C      the sum of the context's vectors
    links  sum over the item's neighbours j of weight * (the user's value for j) / sqrt(their count)

Ratings take squared loss. A like is set against random items, by logistic or pairwise loss. A
row's penalty is shared among its steps, so a row with little evidence stays near 0.
"""

from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Items, Scores, kernel, long_kernel

SQUARED, LOGISTIC, PAIRWISE = range(3)
LABEL_SHARE = 0.5
RANKING_PACE = 4.0  # logistic loss curves at most a quarter as much as squared loss
_POOL_POWER = 0.9
_LARGEST_ERROR = 4.0  # deviations
_STEP_BUDGET, _SMALL_LOG = 12_000_000, 100_000


class Tables(NamedTuple):
    """Rows are the items, then their y, the labels and the contexts. A missing row is -1."""

    vectors: Array  # float32 (rows, factors)
    biases: Scores  # (rows,)
    shares: Scores  # (rows,) 1 / the steps that a row takes in an epoch
    labels: Array  # int32 (items, width) rows
    links: Array  # int32 (items, neighbours) items
    link_weights: Array  # float32, beside `links`
    pool: Items  # the items that are drawn at random


class Recipe(NamedTuple):
    loss: float
    draws: float  # random items for each like
    rate: float
    penalty: float
    item_bias_penalty: float
    user_bias_penalty: float
    implicit: float = 0.0  # this and the next two are 0 or 1
    two_way: float = 0.0
    three_way: float = 0.0


def epochs_for(entries: int, wanted: int) -> int:
    """More for a small log, whose epoch is too few steps, and fewer for a very large one."""
    more = min(20.0, max(1.0, _SMALL_LOG / 4 / entries))
    return max(1, min(int(wanted * more), wanted * _STEP_BUDGET // 12 // entries), min(wanted, 3))


def penalty_for(entries: int, wanted: float) -> float:
    """A pattern weaker than the penalty is erased, and a small log has only weak ones."""
    return float(wanted * min(1, 2 * entries / _SMALL_LOG) ** 0.5)


class Pool(NamedTuple):
    """Random items are drawn by popularity, so that factors learn what popularity leaves."""

    items: Items  # each as often as it is to be drawn
    chances: Array  # by item
    odds: Scores  # by item: the log of its chance against an even one, which a score gets back

    @classmethod
    def of(cls, counts: Array) -> "Pool":
        copies = np.rint(counts**_POOL_POWER).astype(np.int64)
        items = np.arange(len(counts), dtype=np.int32).repeat(copies)
        odds = np.log(np.maximum(copies, 1) * np.count_nonzero(copies) / len(items)) * (copies > 0)
        return cls(items, copies / len(items), odds.astype(np.float32))


@kernel
def draw(state: np.uint64, count: int) -> tuple[np.uint64, int]:
    """The generator's next state, and a number below `count`."""
    state = state * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return state, int((state >> np.uint64(32)) * np.uint64(count) >> np.uint64(32))


@long_kernel
def descend(
    users: Array,
    entries: tuple[Array, Items, Scores],
    contexts: Array,
    tables: Tables,
    recipe: Recipe,
    order: Array,
    epochs: int,
    learning: bool,
) -> None:
    """Improve `users`, float32 (users, factors + 1) bias last; if `learning`, `tables` too.

    `contexts` is int32 (entries, width) rows. The rate falls in a straight line to nearly 0.
    """
    starts, items, values = entries
    vectors, biases, shares, labels, links, link_weights, pool = tables
    size, item_count, f32 = vectors.shape[1], len(labels), np.float32
    one, zero, two_way, three_way = f32(1), f32(0), f32(recipe.two_way), f32(recipe.three_way)
    # `query` multiplies Q, and `pull` is its step. `implied` is the sum over y, with its own step.
    query, pull, context = np.zeros(size, f32), np.zeros(size, f32), np.zeros(size, f32)
    implied, implied_pull = np.zeros(size, f32), np.zeros(size, f32)
    chosen = np.zeros(int(recipe.draws) + 1, np.uint32)  # an entry's item, then the random ones
    errors = np.zeros(len(chosen), f32)
    said = np.zeros(item_count if links.shape[1] else 0, f32)  # by item, for the links
    state, offset = np.uint64(1), -np.log(max(recipe.draws, 1.0))
    # A like that helped to predict itself would teach nothing about the items not yet seen.
    hides_own = recipe.implicit > 0 and recipe.loss != SQUARED
    for epoch in range(epochs):
        for turn, user in enumerate(order):
            rate = f32(recipe.rate * (1 - (epoch + turn / len(order)) / epochs))
            decay, bias_decay = f32(rate * recipe.penalty), f32(rate * recipe.item_bias_penalty)
            first, last = starts[user], starts[user + 1]
            if first == last:
                continue
            share = one / f32(last - first)
            root, keep = np.sqrt(share), one / (one + decay * share)
            keep_bias = one / (one + rate * f32(recipe.user_bias_penalty) * share)
            if recipe.implicit:
                for f in range(size):
                    implied[f] = implied_pull[f] = 0
                for at in range(first, last):
                    row = np.uint32(item_count + items[at])
                    weight = root if recipe.loss == SQUARED else root * values[at]
                    for f in range(size):
                        implied[f] += weight * vectors[row, f]
            for at in range(first, last if len(said) else first):
                usual = biases[items[at]] if recipe.loss == SQUARED else zero
                said[items[at]] = root * (values[at] - usual)

            for at in range(last - 1, first - 1, -1):
                # The user's side of the score.
                value, common = values[at], users[user, size]
                own_y = np.uint32(item_count + items[at])
                for f in range(size if hides_own else 0):
                    implied[f] -= root * value * vectors[own_y, f]
                if contexts.shape[1]:
                    for f in range(size):
                        context[f] = 0
                    for place in range(contexts.shape[1]):
                        held = contexts[at, place]
                        if held >= 0:
                            common += biases[held]
                            for f in range(size):
                                context[f] += vectors[np.uint32(held), f]
                for f in range(size):
                    own = users[user, f] + implied[f]
                    query[f] = own * (one + three_way * context[f]) + two_way * context[f]
                    common += two_way * own * context[f]
                    pull[f] = 0

                # Each chosen item's score, then its error.
                count = 1 if recipe.loss == LOGISTIC and value < 0 else len(chosen)
                chosen[0] = items[at]
                for slot in range(1, count):
                    state, drawn = draw(state, len(pool))
                    chosen[slot] = pool[drawn]
                for slot in range(count):
                    item = chosen[slot]
                    score = common + biases[item]
                    for f in range(size):
                        score += query[f] * vectors[item, f]
                    for place in range(labels.shape[1]):
                        held = labels[item, place]
                        if held < 0:
                            break
                        part = biases[held]
                        for f in range(size):
                            part += query[f] * vectors[np.uint32(held), f]
                        score += f32(LABEL_SHARE) * part
                    for place in range(links.shape[1]):
                        if links[item, place] >= 0:
                            score += link_weights[item, place] * said[links[item, place]]
                    errors[slot] = score

                if recipe.loss == SQUARED:
                    errors[0] = min(_LARGEST_ERROR, max(-_LARGEST_ERROR, value - errors[0]))
                elif recipe.loss == PAIRWISE:
                    errors[0] = value / (one + np.exp(np.sign(value) * (errors[0] - errors[1])))
                    errors[1] = -errors[0]
                else:
                    for slot in range(count):
                        chance = one / (one + np.exp(-errors[slot] - f32(offset)))
                        errors[slot] = abs(value) * (f32(slot == 0 and value > 0) - chance)

                # A step for the items with their labels and links, the contexts, and the user.
                total = zero
                for slot in range(count):
                    item, step = chosen[slot], rate * errors[slot]
                    total += step
                    for place in range(-1, labels.shape[1]):
                        if place >= 0 and labels[item, place] < 0:
                            break
                        row = item if place < 0 else np.uint32(labels[item, place])
                        move = step if place < 0 else f32(LABEL_SHARE) * step
                        for f in range(size):
                            pull[f] += move * vectors[row, f]
                        if learning:
                            kept = one / (one + decay * shares[row])
                            for f in range(size):
                                vectors[row, f] = (vectors[row, f] + move * query[f]) * kept
                            biases[row] = (biases[row] + move) / (one + bias_decay * shares[row])
                    for place in range(links.shape[1] if learning else 0):
                        if links[item, place] >= 0:
                            link_weights[item, place] += step * said[links[item, place]]
                            link_weights[item, place] /= one + decay * shares[item]

                for place in range(contexts.shape[1] if learning else 0):
                    held = contexts[at, place]
                    if held >= 0:
                        row = np.uint32(held)
                        kept = one / (one + decay * shares[row])
                        for f in range(size):
                            own = users[user, f] + implied[f]
                            move = three_way * pull[f] * own + two_way * (pull[f] + total * own)
                            vectors[row, f] = (vectors[row, f] + move) * kept
                        biases[row] = (biases[row] + total) * kept
                for f in range(size):
                    move = pull[f] * (one + three_way * context[f]) + two_way * total * context[f]
                    users[user, f] = (users[user, f] + move) * keep
                    implied_pull[f] += move
                    pull[f] = move
                for f in range(size if hides_own else 0):
                    implied[f] += root * value * vectors[own_y, f]
                    if learning:
                        vectors[own_y, f] -= root * value * pull[f]  # it gets this back below
                users[user, size] = (users[user, size] + total) * keep_bias

            # The y move once for each user, not for each entry, which would be quadratic.
            for at in range(first, last if recipe.implicit and learning else first):
                row = np.uint32(item_count + items[at])
                weight = root if recipe.loss == SQUARED else root * values[at]
                kept = one / (one + decay * shares[row])
                for f in range(size):
                    vectors[row, f] = (vectors[row, f] + weight * implied_pull[f]) * kept
            for at in range(first, last if len(said) else first):
                said[items[at]] = 0
