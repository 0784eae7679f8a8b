"""From a query to everything that is known about it before any item is ranked."""

import base64
import binascii
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from xxhash import xxh32_intdigest

from upwell.arrays import Array, Items, distinct
from upwell.conditions import (
    Condition,
    Reference,
    Test,
    all_of,
    field_name,
    resolved,
    tests_in,
    values_of,
)
from upwell.documents import current, stated
from upwell.errors import ForbiddenError, InvalidInputError
from upwell.experiments import Assignment, assigned
from upwell.learning.segments import of_profile
from upwell.messages import Message
from upwell.mirror.catalogue import BORN, ITEM_ID
from upwell.mirror.scene import Scene
from upwell.pipeline.subject import NO_ITEMS, Subject, subject_of
from upwell.queries import Query, overlaid
from upwell.store.layout import BUY, NO_ITEM, RECORD, unpack
from upwell.store.store import Held
from upwell.store.users import short_hash

MAX_PAGED_ITEMS = 5000


@dataclass
class Ask:
    scene: Scene
    ids: dict[str, int]
    query: Query  # with its scenario and experiment applied
    assignment: Assignment | None
    now: int
    log: Array  # RECORD, with products in place of items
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
            _check_public(query, scene.settings.publishable_fields)
        owner, packed_log, profile = held
        if query.anonymous_id:
            query = query.model_copy(update={"user_id": owner.id})
        query, assignment = _placed(scene, query)
        log, variants = unpack(packed_log, RECORD), scene.catalogue.variants
        if len(log) and log["item"].min() == NO_ITEM:
            log = log[log["item"] != NO_ITEM]
        if len(variants.products):
            log["item"] = variants.products[log["item"]]
        anchors = known(ids, query.items[::-1]) if query.items else NO_ITEMS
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
        return cls(scene, ids, query, assignment, now, log, profile, anchors, subject, served)

    @cached_property
    def restrictions(self) -> dict[str, Condition]:
        """What an item must meet, by the option that asks for it."""
        query, found = self.query, dict[str, Condition]()
        if query.category:
            found["category"] = Test("categories", "in", tuple(query.category))
        if query.max_age:
            # In whole seconds, so that requests can share a selection.
            found["max_age"] = Test(
                BORN, "gte", (-int((query.max_age * 1000 - self.now) // 1000) * 1000,)
            )
        if query.filter:
            found["filter"] = self.condition(query.filter, "filter")
        return found

    @property
    def restriction(self) -> Condition | None:
        return all_of(*self.restrictions.values())

    @cached_property
    def left_out(self) -> dict[str, Items]:
        """Products, by the reason."""
        query, products_of = self.query, self.scene.catalogue.variants.products_of
        found = {"anchor": products_of(self.anchors)} if len(self.anchors) else {}
        if query.exclude:
            found["excluded"] = products_of(known(self.ids, query.exclude))
        if query.cursor:
            found["earlier_page"] = self.served[self.served >= 0]
        if query.leave_out == "acted":
            found["acted_on"] = self.subject.acted_on
        elif query.leave_out == "bought":
            found["bought"] = self.log["item"][self.log["type"] == BUY]
        return found

    def condition(self, given: Condition, option: str) -> Condition:
        self.scene.catalogue.check(given, option)
        return resolved(given, lambda test: self._values(test, option))

    def _values(self, test: Test, option: str) -> tuple[Any, ...]:
        values = (
            self._look_up(test.values, option)
            if isinstance(test.values, Reference)
            else test.values
        )
        return (
            tuple(known(self.ids, list(map(str, values))).tolist())
            if test.field == ITEM_ID
            else values
        )

    def _look_up(self, reference: Reference, option: str) -> tuple[Any, ...]:
        source, field = reference
        if source == "$item":
            column = self.scene.catalogue.column(field, option)
            if not self.query.items:
                raise InvalidInputError(option, "$item needs an anchor item")
            return column.get(self.anchors[0]) if len(self.anchors) else ()
        fields: Message = self.query.context or {}
        if source == "$user":
            fields = stated(self.profile) | {"user_id": self.query.user_id}
        return values_of(fields.get(field))


def known(ids: dict[str, int], names: list[str]) -> Items:
    return np.array([ids[name] for name in dict.fromkeys(names) if name in ids], np.int32)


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


def _check_public(query: Query, public: list[str]) -> None:
    """Filtering by a field would give it away as surely as asking for it."""
    rules = [*(query.boost or ()), *(query.promote or ())]
    filters = [query.filter, query.bury, *(rule.filter for rule in rules)]
    tests = [test for given in filters if given for test in tests_in(given)]
    named = {
        *(query.fields or ()),
        *map(field_name, query.max_per or ()),
        *(t.field for t in tests),
    }
    named |= {
        t.values.field
        for t in tests
        if isinstance(t.values, Reference) and t.values.source == "$item"
    }
    for field in named.difference(public):
        raise ForbiddenError(
            f"A publishable key cannot use {field[:100]!r}; see publishable_fields."
        )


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
