"""What a publishable key may name in a request for a list."""

from collections.abc import Iterator

from upwell.errors import ForbiddenError
from upwell.schema.conditions import field_name, item_fields_in, tests_in
from upwell.schema.queries import Query


def check_publishable(query: Query, public: list[str]) -> None:
    """Filtering by a field would give it away as surely as asking for it."""
    for field in _fields_used(query):
        if field not in public:
            raise ForbiddenError(
                f"A publishable key cannot use {field[:100]!r}; see publishable_fields."
            )


def _fields_used(query: Query) -> Iterator[str]:
    yield from query.fields or ()
    yield from map(field_name, query.max_per or ())
    if query.category:
        yield "categories"
    if query.max_age:
        yield "published_at"
    rules = [*(query.boost or ()), *(query.promote or ())]
    for given in filter(None, [query.filter, query.bury, *(rule.filter for rule in rules)]):
        for test in tests_in(given):
            yield from item_fields_in(test)
