"""Checks a sample of the stored events: the latest of the users who were last active."""

from collections.abc import Iterator

import numpy as np

from upwell.base.arrays import Array
from upwell.doctor.findings import Finding, fault, warning
from upwell.schema.layout import IMPRESSION, NO_ITEM
from upwell.settings import Settings
from upwell.store.watched import Active, WatchedStore

_TAIL = 100  # events read of each user
_WINDOW = 2000  # the latest events, which stand for the traffic
_BUSIEST = 10  # users of whom a whole window is read
_EXAMPLES = 3
# Less than these is someone trying Upwell out.
_ENOUGH_EVENTS, _ENOUGH_USERS, _ENOUGH_FROM_ONE = 20, 200, 500
_UNDECLARED_SHARE = 0.2


def check_data(store: WatchedStore, settings: Settings) -> Iterator[Finding]:
    if not (users := store.logs.lately_active()):
        return
    tails = store.logs.last_records(users, _TAIL)
    full = [index for index, tail in enumerate(tails) if len(tail) == _TAIL]
    busiest = sorted(full, key=lambda index: tails[index]["time"].min())[-_BUSIEST:]
    longer = store.logs.last_records([users[index] for index in busiest], _WINDOW)
    for index, tail in zip(busiest, longer, strict=True):
        tails[index] = tail
    lengths, records = np.array(list(map(len, tails))), np.concatenate(tails)
    latest = np.argsort(records["time"], kind="stable")[-_WINDOW:]
    owners = np.repeat(np.arange(len(users)), lengths)
    items = records["item"][latest]
    yield from _unknown(records[latest])
    yield from _undeclared(store, settings, items[items != NO_ITEM])
    yield from _dominant(users, owners[latest])
    if len(users) >= _ENOUGH_USERS and (lengths == 1).mean() > 0.98:
        yield warning(
            "single-event-users",
            f"{(lengths == 1).sum():,} of {len(users):,} recent users have one event each, so"
            " nothing links one item to another.",
            "Send a user_id or anonymous_id that stays the same from one event to the next.",
        )


def _unknown(records: Array) -> Iterator[Finding]:
    acts = records["item"][records["type"] != IMPRESSION]
    if (count := (acts == NO_ITEM).sum()) >= max(_ENOUGH_EVENTS, _UNDECLARED_SHARE * len(acts)):
        yield warning(
            "page-items-unknown",
            f"{count / len(acts):.0%} of recent events come from web pages and name items that"
            " Upwell does not know, so they count for nothing.",
            "Declare those items with a write key, and then run `upwell rebuild`.",
        )


def _undeclared(store: WatchedStore, settings: Settings, items: Array) -> Iterator[Finding]:
    if not (declared := store.catalogue.examples(_EXAMPLES)):
        if settings.require_catalogue:
            yield fault(
                "catalogue-empty",
                "require_catalogue is set and no item is declared, so every list is empty.",
                "Run `upwell import items`, or unset require_catalogue.",
            )
        return
    named, counts = np.unique(items, return_counts=True)
    counts[np.isin(named, [item for item, _ in store.catalogue.scan(named.tolist())])] = 0
    if counts.sum() >= max(_ENOUGH_EVENTS, _UNDECLARED_SHARE * len(items)):
        commonest = named[np.argsort(-counts)[: min(_EXAMPLES, np.count_nonzero(counts))]]
        sent, known = (
            ", ".join(map(repr, store.items.look_up(ids).values()))
            for ids in (commonest.tolist(), declared)
        )
        share = counts.sum() / len(items)
        yield (fault if settings.require_catalogue and share > 0.5 else warning)(
            "ids-unmatched",
            f"{share:.0%} of recent events name items that the catalogue lacks, such as {sent}."
            f" It has ids such as {known}.",
            "Send the same item_id in events and items, or import the missing items.",
        )


def _dominant(users: list[Active], owners: Array) -> Iterator[Finding]:
    counts = np.bincount(owners, minlength=1)
    if (most := counts.max()) >= _ENOUGH_FROM_ONE and most > len(owners) / 2:
        busiest = users[counts.argmax()].owner.id
        yield warning(
            "dominant-user",
            f"{busiest!r} sent {most:,} of the latest {len(owners):,} events.",
            "If that id stands for everyone who is signed out, send each visitor's anonymous_id."
            " If it is a bot or a test, stop it and erase it with DELETE /v1/users/{id}.",
        )
