"""What a log says of its user's taste. Counts, models and lists all read events through this."""

from typing import NamedTuple

import numpy as np

from upwell.base.arrays import Array, Items, Mask, Record, Scores, first_equal, kernel
from upwell.feedback.agreement import packed, unpacked
from upwell.feedback.rating_scale import inferred_scale
from upwell.feedback.ties import UNSHUFFLED, tie_rank
from upwell.schema.layout import BUILT_IN_TYPES, BUY, IMPRESSION, RATE, RETURN, STAMPED
from upwell.settings import Settings

COUNTED_REPEATS = 3  # of one type on one item, each worth half the one before
# These overrule an earlier dislike. A view does not, nor a comment or share, which may be angry.
_APPROVALS = tuple(map(BUILT_IN_TYPES.index, ("like", "bookmark", "cart", "buy", "rate")))
_MAX_QUANTITY_EFFECT = 2.0
_SHORT_RUN = 64  # up to here, insertion is the quicker sort


class Weighting(NamedTuple):
    weights: Scores  # by type code
    scale: tuple[float, float]  # lowest and highest rating

    @classmethod
    def of(
        cls, settings: Settings, configured_types: list[str], ratings: bytes, agreed: bytes = b""
    ) -> "Weighting":
        """The stored settings, `agreed`, win: a rebuild changes them under running services."""
        by_name, scale = unpacked(agreed or packed(settings))
        by_name = settings.event_weights | by_name
        weights = [by_name.get(name, 0) for name in (*BUILT_IN_TYPES, *configured_types)]
        return cls(np.array(weights, np.float32), scale or inferred_scale(ratings))


@kernel
def time_order(log: Array) -> Array:
    """The indices that sort a log by time, with ties shuffled as `feedback.ties` says."""
    order, keys = np.arange(len(log)), np.empty(len(log), np.int64)
    in_order = all_differ = True
    for at in range(len(log)):
        keys[at] = log[at]["time"]
        in_order &= at == 0 or keys[at - 1] <= keys[at]
        all_differ &= at == 0 or keys[at - 1] < keys[at]
    if not in_order:
        _sort(keys, order, 0, len(log))
    start = len(log) if all_differ else 0
    while start < len(log):
        end = start + 1
        while end < len(log) and keys[end] == keys[start]:
            end += 1
        if end - start > 1:
            for at in range(start, end):
                record = log[order[at]]
                # A log does not name its user, so all users' ties are shuffled alike.
                rank = tie_rank(record["time"], 0, record["item"])
                keys[at] = rank if record["flags"] & STAMPED else UNSHUFFLED
            _sort(keys, order, start, end)
        start = end
    return order


@kernel
def _sort(keys: Array, order: Array, start: int, end: int) -> None:
    """Sort a span of both arrays by `keys`, stably: short runs by insertion, then by merging."""
    for run in range(start, end, _SHORT_RUN):
        for at in range(run + 1, min(run + _SHORT_RUN, end)):
            key, index, slot = keys[at], order[at], at
            while slot > run and keys[slot - 1] > key:
                keys[slot], order[slot], slot = keys[slot - 1], order[slot - 1], slot - 1
            keys[slot], order[slot] = key, index
    width, count = _SHORT_RUN, end - start
    while width < count:
        old_keys, old_order = keys[start:end].copy(), order[start:end].copy()
        for run in range(0, count, 2 * width):
            middle, last = min(run + width, count), min(run + 2 * width, count)
            left, right = run, middle
            for slot in range(start + run, start + last):
                if right == last or (left < middle and old_keys[left] <= old_keys[right]):
                    keys[slot], order[slot], left = old_keys[left], old_order[left], left + 1
                else:
                    keys[slot], order[slot], right = old_keys[right], old_order[right], right + 1
        width *= 2


@kernel
def _weight(record: Record, weights: Scores, scale: tuple[float, float]) -> float:
    """What one record says by itself. A rating at the middle of the scale says nothing."""
    weight: float = weights[record["type"]] if record["type"] < len(weights) else 0.0
    if record["type"] == RATE:
        liking = (2 * record["value"] - scale[0] - scale[1]) / (scale[1] - scale[0])
        weight *= max(-1.0, min(1.0, liking))
    elif record["type"] == BUY and not np.isnan(record["value"]):
        effect = min(1 + np.log2(max(record["value"], 1)) / 4, _MAX_QUANTITY_EFFECT)
        weight *= effect if record["value"] > 0 else 0
    return weight


@kernel
def strengths(
    log: Array, order: Array, weights: Scores, scale: tuple[float, float]
) -> tuple[Scores, Items]:
    """For each record of `log[order]`: its signed strength, and the first record of its item.

    Repeats fade, only the latest rating stands, returns cancel their share of what was bought,
    and a dislike or low rating cancels everything positive until a deliberate act overrules it.
    """
    count = len(order)
    keys = np.empty(count, np.int64)
    for at in range(count):
        keys[at] = log[order[at]]["item"]
    first = first_equal(keys)
    for at in range(count):
        keys[at] = keys[at] << 16 | log[order[at]]["type"]
    first_of_type = first_equal(keys)

    strength = np.zeros(count, np.float32)
    quantities = np.zeros((count, 2), np.float32)  # bought and returned, at an item's first record
    repeats = np.zeros(count, np.int32)
    latest = np.full((count, 2), -1, np.int32)  # the rating and the objection that stand
    for at in range(count):
        record, item = log[order[at]], first[at]
        weight = _weight(record, weights, scale)
        if record["type"] == BUY or record["type"] == RETURN:
            quantity = 1.0 if np.isnan(record["value"]) else abs(record["value"])
            quantities[item, 1 if record["type"] == RETURN else 0] += quantity
        if record["type"] == RATE:
            if latest[item, 0] >= 0:
                strength[latest[item, 0]] = 0
                if latest[item, 1] == latest[item, 0]:
                    latest[item, 1] = -1
            latest[item, 0], strength[at] = at, weight
        elif weight < 0:
            strength[at] = weight
        elif repeats[first_of_type[at]] < COUNTED_REPEATS:
            strength[at] = weight / (1 << repeats[first_of_type[at]])
            repeats[first_of_type[at]] += 1
        if weight < 0:
            latest[item, 1] = at
        elif weight > 0 and record["type"] in _APPROVALS:
            latest[item, 1] = -1

    for at in range(count):
        item = first[at]
        objection = latest[item, 1]
        if at != objection and (objection >= 0 or strength[at] < 0):
            strength[at] = 0
        elif log[order[at]]["type"] == BUY and quantities[item, 1] > 0 and strength[at] > 0:
            strength[at] *= max(0, 1 - quantities[item, 1] / quantities[item, 0])
    return strength, first


@kernel
def acted_on(
    log: Array, weights: Scores, scale: tuple[float, float]
) -> tuple[Items, Scores, Array]:
    """Each item acted on, most recent first, with its signed weight and its last act's index."""
    order = time_order(log)
    strength, first = strengths(log, order, weights, scale)
    totals = np.zeros(len(log), np.float32)
    for at in range(len(log)):
        totals[first[at]] += strength[at]
    items, item_weights = np.empty(len(log), np.int32), np.empty(len(log), np.float32)
    last_acts = np.empty(len(log), np.int64)
    listed: Mask = np.zeros(len(log), np.bool_)
    count = 0
    for at in range(len(log) - 1, -1, -1):
        record = log[order[at]]
        if record["type"] != IMPRESSION and not listed[first[at]]:
            listed[first[at]] = True
            items[count], item_weights[count] = record["item"], totals[first[at]]
            last_acts[count] = order[at]
            count += 1
    return items[:count], item_weights[:count], last_acts[:count]


@kernel
def own_weights(records: Array, weights: Scores, scale: tuple[float, float]) -> Scores:
    """What each record says by itself."""
    said = np.empty(len(records), np.float32)
    for at in range(len(records)):
        said[at] = _weight(records[at], weights, scale)
    return said


@kernel
def interactions(
    records: Array, starts: Array, ends: Array, weights: Scores, scale: tuple[float, float]
) -> tuple[Array, Items, Scores, Array]:
    """Logs as a users-by-items CSR matrix of signed weights, and where each entry's last act is.

    It has no zeros and no empty rows, and a row's most recent item comes first.
    """
    row_starts, places = np.zeros(len(starts) + 1, np.int64), np.empty(len(records), np.int64)
    items, values = np.empty(len(records), np.int32), np.empty(len(records), np.float32)
    count = rows = 0
    for user in range(len(starts)):
        log = records[starts[user] : ends[user]]
        own, signed, last_acts = acted_on(log, weights, scale)
        for at in range(len(own)):
            if signed[at] != 0:
                items[count], values[count] = own[at], signed[at]
                places[count], count = starts[user] + last_acts[at], count + 1
        if count > row_starts[rows]:
            rows += 1
            row_starts[rows] = count
    return row_starts[: rows + 1], items[:count], values[:count], places[:count]
