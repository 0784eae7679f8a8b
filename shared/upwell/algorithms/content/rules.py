"""Knowledge-based: an item scores the weights of the rules that the user meets and it satisfies.

A rule's `when` tests the user's profile and the request's context, and its `prefer` tests items.
"""

import numpy as np

from upwell.algorithms.base import LiveState, Taste
from upwell.algorithms.parts.model_arrays import by_item
from upwell.base.arrays import Items, Mask, Scores, best
from upwell.schema.comparing import Value, values_of
from upwell.schema.conditions import ITEM_ID, Condition, Reference, Test, field_name, resolved
from upwell.schema.documents import stated
from upwell.schema.messages import Message
from upwell.state.catalogue import as_stored
from upwell.state.columns import Column


def signal(state: LiveState) -> "Rules | None":
    return Rules(state) if state.settings.methods.rules else None


class Rules:
    def __init__(self, state: LiveState) -> None:
        self._state = state

    def encode(self, taste: Taste) -> Scores | None:
        """A score for each item."""
        catalogue, person = self._state.catalogue, taste.person
        user, context = (stated(person.profile), person.context or {}) if person else ({}, {})
        sources = {"$user": user, "$context": context}

        def values(test: Test) -> tuple[Value, ...]:
            if not isinstance(test.values, Reference):
                return test.values
            return values_of(sources.get(test.values.source, {}).get(test.values.field))

        def stored_values(test: Test) -> tuple[Value, ...]:
            ids = self._state.item_ids() if test.field == ITEM_ID else {}
            return as_stored(test, values(test), ids, "strategy")

        # `when` was parsed as a filter on items, which renames such fields as `category`.
        facts = user | context
        facts = {field_name(name): value for name, value in facts.items()} | facts
        scores = np.zeros(catalogue.count, np.float32)
        for rule in self._state.settings.methods.rules:
            if rule.when is None or _holds(resolved(rule.when, values), facts):
                preferred = catalogue.matcher(resolved(rule.prefer, stored_values))
                scores[preferred.meets(slice(len(scores)))] += rule.weight
        return scores if scores.any() else None

    def propose(self, query: Scores, allowed: Mask, count: int) -> Items:
        preferred = query[: len(allowed)] > 0
        items = np.flatnonzero(preferred & allowed[: len(query)]).astype(np.int32)
        return best(items, query[items], count)

    def score(self, query: Scores, items: Items) -> Scores:
        return by_item(query, items)


def _holds(condition: Condition, fields: Message) -> bool:
    if isinstance(condition, Test):
        column = Column(1)
        column.set(0, fields.get(condition.field.removeprefix("attributes.")))
        return bool(column.probe(condition.operator, tuple(condition.values))(slice(1))[0])
    parts = [_holds(part, fields) for part in condition.parts]
    return {"and": all(parts), "or": any(parts), "not": not any(parts)}[condition.joiner]
