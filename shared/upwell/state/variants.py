"""Variants of one product. Signals know only products, each under the id of its first variant."""

from bisect import insort
from collections.abc import Iterable

import numpy as np

from upwell.base.arrays import Items
from upwell.schema.messages import Message


class Variants:
    def __init__(self) -> None:
        self.products = np.zeros(0, np.int32)  # by item; empty while no item has a group
        self.members: dict[int, list[int]] = {}  # by product, for those that are groups
        self.moved: set[int] = set()  # items whose product changed, until someone clears it
        self._groups: dict[str, list[int]] = {}
        self._group_of: dict[int, str] = {}

    def make_room(self, capacity: int) -> None:
        if held := len(self.products):
            self.products = np.concatenate(
                [self.products, np.arange(held, capacity, dtype=np.int32)]
            )

    def products_of(self, items: Items) -> Items:
        return self.products[items] if len(self.products) else items

    def set(self, item: int, group: str | None, capacity: int) -> list[int]:
        """Returns the items that now share, or used to share, a product with this one."""
        old, affected = self._group_of.get(item), [item]
        if old == group:
            return self._groups[group] if group else affected
        if not len(self.products):
            self.products = np.arange(capacity, dtype=np.int32)
        if old:
            members = self._groups[self._group_of.pop(item)]
            del self.members[members[0]]
            members.remove(item)
            self._lead(members, members if item == self.products[item] else [])
            affected += members
            if not members:
                del self._groups[old]
        members = [item]
        if group:
            self._group_of[item], members = group, self._groups.setdefault(group, [])
            self.members.pop(members[0] if members else -1, None)
            insort(members, item)
        self._lead(members, members if members[0] == item else [item])
        if not group:
            del self.members[item]
        return affected + members

    def _lead(self, members: list[int], changed: list[int]) -> None:
        if members:
            self.members[members[0]] = members
        for item in changed:
            if self.products[item] != members[0]:
                self.products[item] = members[0]
                self.moved.add(item)


def products_of(catalogue: Iterable[tuple[int, Message]], count: int) -> Items:
    """Each item's product, from the whole catalogue."""
    variants = Variants()
    for item, fields in catalogue:
        variants.set(item, fields.get("group_id"), count)
    return variants.products_of(np.arange(count, dtype=np.int32))
