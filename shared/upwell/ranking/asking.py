"""From a query to everything that is known about it before any item is ranked."""

import base64
import binascii
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from xxhash import xxh32_intdigest

from upwell.base.arrays import Array, Items, distinct
from upwell.errors import InvalidInputError
from upwell.feedback.experiments import Assignment, assigned
from upwell.feedback.segments import of_profile
from upwell.ranking.filters import Filters
from upwell.ranking.publishable import check_publishable
from upwell.ranking.scene import Scene
from upwell.ranking.subject import NO_ITEMS, Subject, subject_of
from upwell.schema.conditions import Test
from upwell.schema.documents import current
from upwell.schema.layout import BUY, NO_ITEM, RECORD, unpack
from upwell.schema.owners import short_hash
from upwell.schema.queries import Query, overlaid
from upwell.state.catalogue import BORN
from upwell.state.matching import Matcher, all_of
from upwell.store.store import Held

MAX_PAGED_ITEMS = 5000


@dataclass
class Ask:
    scene: Scene
    ids: dict[str, int]
    query: Query  # with its scenario and experiment applied
    assignment: Assignment | None
    now: int
    log: Array  # RECORD, with products in place of items
    account: str | None  # as the request names it, even if nothing is held on it
    profile: bytes
    anchors: Items  # items, latest first
    subject: Subject
    served: Items  # on earlier pages

    @classmethod
    def of(
        cls,
        scene: Scene,
        ids: dict[str, int],
        query: Query,
        now: int,
        held: Held,
    ) -> "Ask":
        if query.visitors_only:
            check_publishable(query, scene.settings.publishable_fields)
        owner, packed_log, profile = held
        account = None if query.visitors_only else query.user_id
        if query.anonymous_id:
            query = query.model_copy(update={"user_id": owner.id})
        query, assignment = _placed(scene, query)
        log, variants = unpack(packed_log, RECORD), scene.catalogue.variants
        if len(log) and log["item"].min() == NO_ITEM:
            log = log[log["item"] != NO_ITEM]
        if query.visitors_only:
            log = log[~scene.catalogue.withheld(now, log["item"])]
        if len(variants.products):
            log["item"] = variants.products[log["item"]]
        anchors = _visible(scene, ids, query, now, query.items[::-1]) if query.items else NO_ITEMS
        subject = subject_of(
            scene,
            log,
            short_hash(*owner) if owner.id else 0,
            of_profile(profile, query.context) if query.context or not len(log) else 0,
            distinct(variants.products_of(anchors)) if len(anchors) else anchors,
            profile,
            query.context,
        )
        if profile and (not subject.liked or query.strategy):
            subject = subject.interested_in(current(profile).get("interests", ()))
        served = _from_cursor(query.cursor) if query.cursor else NO_ITEMS
        return cls(
            scene, ids, query, assignment, now, log, account, profile, anchors, subject, served
        )

    @cached_property
    def filters(self) -> Filters:
        # If the last item is unknown or withheld, no earlier one stands in for it.
        last = self.ids.get(self.query.items[-1]) if self.query.items else None
        anchor = last if len(self.anchors) and self.anchors[0] == last else None
        return Filters(self.scene, self.ids, self.query, self.account, self.profile, anchor)

    @cached_property
    def restrictions(self) -> dict[str, Matcher]:
        """What an item must meet, by the option that asks for it."""
        query, matcher, found = self.query, self.scene.catalogue.matcher, dict[str, Matcher]()
        if query.category:
            found["category"] = matcher(Test("categories", "in", tuple(query.category)))
        if query.max_age:
            # In whole seconds, so that requests can share a selection.
            since = -int((query.max_age * 1000 - self.now) // 1000) * 1000
            found["max_age"] = matcher(Test(BORN, "gte", (since,)))
        if self.filters.filter:
            found["filter"] = self.filters.filter
        return found

    @cached_property
    def restriction(self) -> Matcher | None:
        return all_of(*self.restrictions.values())

    @cached_property
    def left_out(self) -> dict[str, Items]:
        """Products, by the reason."""
        query, products_of = self.query, self.scene.catalogue.variants.products_of
        found = {"anchor": products_of(self.anchors)} if len(self.anchors) else {}
        if query.exclude:
            excluded = _visible(self.scene, self.ids, query, self.now, query.exclude)
            found["excluded"] = products_of(excluded)
        if query.cursor:
            found["earlier_page"] = self.served[self.served >= 0]
        if query.leave_out == "acted":
            found["acted_on"] = self.subject.acted_on
        elif query.leave_out == "bought":
            found["bought"] = self.log["item"][self.log["type"] == BUY]
        return found


def known(ids: dict[str, int], names: list[str]) -> Items:
    return np.array([ids[name] for name in dict.fromkeys(names) if name in ids], np.int32)


def _visible(scene: Scene, ids: dict[str, int], query: Query, now: int, names: list[str]) -> Items:
    """To a page, a withheld item is unknown: what goes with it would give away its fields."""
    items = known(ids, names)
    return items[~scene.catalogue.withheld(now, items)] if query.visitors_only else items


def stand_in(name: str) -> int:
    """What a cursor holds for a candidate that has no id."""
    return -1 - (xxh32_intdigest(name.encode()) >> 1)


def cursor_after(served: Items, page: list[int]) -> str | None:
    """A cursor is the products listed so far, so no later event can bring one back."""
    if len(served) + len(page) >= MAX_PAGED_ITEMS:
        return None
    packed = served.tobytes() + np.array(page, "<i4").tobytes()
    return base64.urlsafe_b64encode(_check(packed) + packed).decode().rstrip("=")


def _from_cursor(cursor: str) -> Items:
    try:
        packed = base64.urlsafe_b64decode(cursor + "==")
    except (binascii.Error, ValueError):
        packed = b""
    if packed[:4] != _check(packed[4:]) or len(packed) % 4 or len(packed) > 4 * MAX_PAGED_ITEMS:
        raise InvalidInputError("cursor", "give the `next_cursor` of the last page, whole")
    return unpack(packed[4:], np.dtype("<i4"))


def _check(packed: bytes) -> bytes:
    return xxh32_intdigest(packed).to_bytes(4)


def _placed(scene: Scene, query: Query) -> tuple[Query, Assignment | None]:
    settings = scene.settings
    if query.scenario and query.scenario not in settings.scenarios:
        raise InvalidInputError(
            "scenario", f"must be one of {', '.join(sorted(settings.scenarios))}"
        )
    assignment = assigned(settings, query) if settings.experiments else None
    if assignment:
        query = overlaid(assignment.options, query)
    if query.scenario:
        query = overlaid(settings.scenarios[query.scenario], query)
    return query, assignment
