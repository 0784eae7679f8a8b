"""From admitted events to changes in popularity and co-occurrence. No I/O.

A log's counts are a function F of its records in time order. A batch adds F(log after) minus
F(log before). That one rule takes back a returned buy, fits a late event into its place and
reweighs a basket that arrives in parts, and the totals do not depend on the batches.
"""

from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Items, Mask, Record, Scores, first_equal, kernel, long_kernel
from upwell.feedback.taste import Weighting, strengths, time_order
from upwell.schema import layout
from upwell.schema.layout import ACT, BOUGHT_TOGETHER, BUY, NEXT, RELATION_BITS, TOGETHER, Runs

WINDOW = 10  # an event pairs with this many before it, outside its own basket
MAX_BASKET = 512  # a larger one is a bulk action, and makes no pairs
VISIT_GAP_MS = 30 * 60_000
_ACROSS_VISITS = 0.5
_ORDER_MS, _SESSION_MS = 60_000, 86_400_000  # how long a basket of buys stays open
_DAY_MS, _ACTS_A_DAY = 86_400_000, 512  # an account's further acts add as much again at most
_AGEING_TICKS = 1e6

LINK = np.dtype([("row", "<i4"), ("key", "<i4"), ("weight", "<f4"), ("heat", "<f4")])


class Delta(NamedTuple):
    acts: Array  # ACT
    links: Array  # LINK: an entry, and the item whose row it belongs in


def delta(logs: Runs, users: Array, counted: Mask, weighting: Weighting) -> Delta:
    """What the `counted` records add, given those before them. `users` holds each log's hash."""
    return delta_of_spans(logs.entries, _spans(logs.starts, users, counted), weighting)


def of_others(logs: Runs, users: Array, flagged: Array) -> Mask:
    """Which records are not a flagged user's."""
    return np.repeat(~np.isin(users, flagged), np.diff(logs.starts))


def delta_of_spans(records: Array, spans: Array, weighting: Weighting) -> Delta:
    """A span is a log's start, the start and end of its new records, and its user's hash."""
    acts, links = _count(records, spans, *weighting)
    return Delta(acts.take(acts["tick"].argsort(kind="stable")), links)


@kernel
def _spans(starts: Array, users: Array, counted: Mask) -> Array:
    spans, count = np.empty((np.count_nonzero(counted), 4), np.int64), 0
    for user in range(len(users)):
        start, end = starts[user], starts[user + 1]
        for at in range(start, end):
            if counted[at]:
                if at == start or not counted[at - 1]:
                    spans[count, 0], spans[count, 1], spans[count, 3] = start, at, users[user]
                    count += 1
                spans[count - 1, 2] = at + 1
    return spans[:count]


@kernel
def worth(tick: int) -> float:
    """Forward decay (Cormode et al., 2009): new pairs weigh more, so old ones need no rewriting.

    The half-life is 190,000 events at first, plus 19% of all events so far.
    """
    return float((1 + max(tick, 0) / _AGEING_TICKS) ** 4)


@kernel
def _baskets(log: Array, order: Array) -> Items:
    """For each record of `log[order]`, the first record of its basket.

    Buys are a basket within one session and day or, with no session, one minute. Other events
    are a basket when they were stamped with the same instant.
    """
    keys = np.empty(len(order), np.int64)
    for at in range(len(order)):
        record = log[order[at]]
        if record["type"] == BUY:
            moment = record["time"] // (_SESSION_MS if record["session"] else _ORDER_MS) * 4
        elif record["flags"] & layout.STAMPED:
            moment = record["time"] * 4 + 1
        else:
            moment = at * 4 + 2
        keys[at] = moment + np.int64(record["session"]) * 0x2545F4914F6CDD1D
    return first_equal(keys)


@kernel
def _amplitudes(strength: Array, basket: Items) -> tuple[Array, Array]:
    """A pair weighs the product of its two amplitudes. Also returns the size of each basket.

    Both results have a column for before and one for after. Sizes are rounded to powers of two,
    so a basket that arrives line by line is reweighed only a few times.
    """
    sizes = np.zeros(strength.shape, np.int32)
    amplitude = np.zeros(strength.shape, np.float32)
    for side in range(2):
        for at in range(len(basket)):
            sizes[basket[at], side] += strength[at, side] > 0
        for at in range(len(basket)):
            size, rounded = sizes[basket[at], side], 1
            while 2 * rounded < size:
                rounded *= 2
            if strength[at, side] > 0 and size <= MAX_BASKET:
                amplitude[at, side] = np.sqrt(strength[at, side] / np.sqrt(rounded))
    return amplitude, sizes


@kernel
def _link(
    links: Array, count: int, earlier: Record, later: Record, weight: float, relation: int
) -> int:
    if weight == 0 or earlier["item"] == later["item"]:
        return count
    aged = weight * worth(later["tick"])
    forth, back = links[count], links[count + 1]
    forth["row"], forth["key"] = earlier["item"], later["item"] << RELATION_BITS | relation
    back["row"], back["key"] = (
        later["item"],
        earlier["item"] << RELATION_BITS | max(relation, TOGETHER),
    )
    forth["weight"] = back["weight"] = aged
    forth["heat"] = back["heat"] = weight
    return count + 2


@kernel
def _pair(log: Array, order: Array, strength: Array, links: Array, count: int) -> tuple[Array, int]:
    """Append the pairs that differ between the two columns of `strength`."""
    basket = _baskets(log, order)
    amplitude, sizes = _amplitudes(strength, basket)
    last_line = np.full(len(order), -1, np.int32)
    previous_line = np.empty(len(order), np.int32)
    acts = np.empty(len(order), np.int32)  # the records so far that count on either side
    act_count, changed = 0, False
    for at in range(len(order)):
        if strength[at, 0] <= 0 and strength[at, 1] <= 0:
            continue
        acts[act_count], act_count = at, act_count + 1
        was, now = amplitude[at, 0], amplitude[at, 1]
        changed |= was != now or sizes[basket[at], 0] != sizes[basket[at], 1]
        changed |= (strength[at, 0] > 0) != (strength[at, 1] > 0)
        if was == 0 and now == 0:
            continue
        previous_line[at], last_line[basket[at]] = last_line[basket[at]], at
        if not changed:
            continue
        if count + 4 * (MAX_BASKET + WINDOW) > len(links):
            larger = np.empty(2 * len(links) + 4 * (MAX_BASKET + WINDOW), LINK)
            for kept in range(count):
                larger[kept] = links[kept]
            links = larger
        record = log[order[at]]

        line = previous_line[at]
        while line >= 0:
            weight = amplitude[line, 1] * now - amplitude[line, 0] * was
            relation = BOUGHT_TOGETHER if record["type"] == BUY else TOGETHER
            count = _link(links, count, log[order[line]], record, weight, relation)
            line = previous_line[line]

        # Walk back on both sides at once. Distance counts baskets, taken whole or not at all.
        spent_was, spent_now = (0 if was else WINDOW + 1), (0 if now else WINDOW + 1)
        distance_was = distance_now = 0
        basket_was = basket_now = -1
        for back in range(act_count - 2, -1, -1):
            other = acts[back]
            if spent_was > WINDOW and spent_now > WINDOW:
                break
            if basket[other] == basket[at]:
                continue
            weight = 0.0
            if strength[other, 0] > 0:
                if basket[other] != basket_was:
                    basket_was, distance_was = basket[other], distance_was + 1
                    spent_was += sizes[basket_was, 0]
                weight -= amplitude[other, 0] * was / distance_was if spent_was <= WINDOW else 0
            if strength[other, 1] > 0:
                if basket[other] != basket_now:
                    basket_now, distance_now = basket[other], distance_now + 1
                    spent_now += sizes[basket_now, 1]
                weight += amplitude[other, 1] * now / distance_now if spent_now <= WINDOW else 0
            earlier = log[order[other]]
            if record["time"] - earlier["time"] > VISIT_GAP_MS:
                weight *= _ACROSS_VISITS
            count = _link(links, count, earlier, record, weight, NEXT)
    return links, count


@kernel
def _before_and_after(
    log: Array, known: int, weights: Scores, scale: tuple[float, float]
) -> tuple[Array, Array, Items]:
    """The log's time order; each record's liking with only the first `known`, then with all; and
    the first record of its item.
    """
    order = time_order(log)
    old_order, old = np.empty(known, np.int64), 0
    for index in order:
        if index < known:
            old_order[old], old = index, old + 1
    before, _ = strengths(log, old_order, weights, scale)
    after, first = strengths(log, order, weights, scale)
    strength, old = np.zeros((len(log), 2), np.float32), 0
    for at in range(len(log)):
        strength[at, 1] = max(after[at], 0)
        if order[at] < known:
            strength[at, 0], old = max(before[old], 0), old + 1
    for side in range(2 if len(log) > _ACTS_A_DAY else 0):
        day = acts = 0
        for at in range(len(log)):
            today = log[order[at]]["time"] // _DAY_MS
            day, acts = today, (acts if today == day else 0) + (strength[at, side] > 0)
            strength[at, side] *= min(1, _ACTS_A_DAY / max(acts, 1)) ** 2
    return order, strength, first


@long_kernel
def _count(
    records: Array, spans: Array, weights: Scores, scale: tuple[float, float]
) -> tuple[Array, Array]:
    new = 0
    for span in spans:
        new += span[2] - span[1]
    acts, act_count = np.empty(new, ACT), 0
    links, link_count = np.empty(2 * WINDOW * new, LINK), 0
    for span in spans:
        log = records[span[0] : span[2]]
        order, strength, first = _before_and_after(log, span[1] - span[0], weights, scale)
        links, link_count = _pair(log, order, strength, links, link_count)
        for at in range(len(log)):
            if strength[at, 0] != strength[at, 1]:
                if act_count == len(acts):
                    acts = np.concatenate((acts, acts))
                act, record, act_count = acts[act_count], log[order[at]], act_count + 1
                act["time"], act["tick"], act["user"] = record["time"], record["tick"], span[3]
                act["segments"], act["item"] = record["segments"], record["item"]
                act["weight"], act["type"] = strength[at, 1] - strength[at, 0], record["type"]
                act["first"] = first[at] == at
    return acts[:act_count], links[:link_count]
