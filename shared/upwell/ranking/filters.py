"""A request's filters: checked against the catalogue, and with their references filled in."""

from functools import cached_property

from upwell.errors import InvalidInputError
from upwell.ranking.scene import Scene
from upwell.schema.comparing import Value, number_of, values_of
from upwell.schema.conditions import (
    ITEM_ID,
    ITEM_TIMES,
    ORDERINGS,
    OWN_FIELDS,
    Allowance,
    Condition,
    Reference,
    Test,
    field_name,
    item_fields_in,
    resolved,
)
from upwell.schema.documents import stated
from upwell.schema.messages import Message, rfc3339
from upwell.schema.queries import Query
from upwell.state.catalogue import as_stored
from upwell.state.columns import Column
from upwell.state.matching import Matcher

_USER_FIELDS = ("user_id", "interests", "follows")
_NAMESAKES = {"categories": "category", "tags": "tag"}
_WITHHELD = "the scenario or experiment cannot be applied; ask with a read key to see why"


class Filters:
    """Raises InvalidInputError for a mistake in any of them, or if together they are too large."""

    def __init__(
        self,
        scene: Scene,
        ids: dict[str, int],
        query: Query,
        account: str | None,
        profile: bytes,
        anchor: int | None,
    ) -> None:
        self._scene, self._fields = scene, scene.catalogue.fields
        self._ids, self._query, self._anchor = ids, query, anchor
        self._account, self._profile = account, profile
        self._allowance = Allowance()
        self.filter = self._matcher(query.filter, "filter") if query.filter else None
        self.bury = self._matcher(query.bury, "bury") if query.bury else None
        self.boosts = [(self._matcher(b.filter, "boost"), b.factor) for b in query.boost or ()]
        self.promotions = [
            (self._matcher(p.filter, "promote"), p.share) for p in query.promote or ()
        ]

    def capped_column(self, spelling: str) -> Column:
        field = field_name(spelling)
        try:
            return self._column(field, "max_per")
        except InvalidInputError as error:
            raise self._as_shown(error, [field]) from None

    def _matcher(self, condition: Condition, option: str) -> Matcher:
        self._allowance.spend_comparisons(condition, option)
        filled = resolved(condition, lambda test: self._values(test, option))
        return self._scene.catalogue.matcher(filled)

    def _values(self, test: Test, option: str) -> tuple[Value, ...]:
        try:
            is_reference = isinstance(test.values, Reference)
            values = self._look_up(test, option) if is_reference else tuple(test.values)
            self._allowance.spend_values(values, option)
            self._check(test, option)
            return as_stored(test, values, self._ids, option)
        except InvalidInputError as error:
            raise self._as_shown(error, item_fields_in(test)) from None

    def _check(self, test: Test, option: str) -> None:
        """Refuse a comparison that no item could pass."""
        if test.field == ITEM_ID:
            if test.operator not in ("eq", "ne", "in", "not_in"):
                raise InvalidInputError(option, "item_id takes eq, ne, in or not_in")
            return
        if test.operator == "exists":
            self._check_known(test.field, option)
            return
        column, is_ordering = self._column(test.field, option), test.operator in ORDERINGS
        if isinstance(test.values, Reference) or test.field in OWN_FIELDS:
            return
        if column.only_numbers:
            texts = (value for value in test.values if isinstance(value, str))
            if any(is_ordering or number_of(text) is None for text in texts):
                raise InvalidInputError(option, f"{test.field} holds numbers, not strings")
        elif is_ordering and column.only_words and not isinstance(test.values[0], str):
            raise InvalidInputError(option, f"{test.field} holds strings, not numbers")

    def _column(self, field: str, option: str) -> Column:
        self._check_known(field, option)
        if (column := self._fields.column(field)).has_vectors:
            raise InvalidInputError(option, f"{field} holds vectors, which only exists can test")
        return column

    def _check_known(self, field: str, option: str) -> None:
        if field not in self._fields:
            raise self._fields.unknown(field, option, self._may_name)
        if field in (*_NAMESAKES, *ITEM_TIMES) and not self._fields.column(field).count:
            attribute = _NAMESAKES.get(field, f"attributes.{field}")
            if attribute in self._fields and self._may_name(attribute):
                meant = "attributes." + attribute.removeprefix("attributes.")
                raise InvalidInputError(
                    option, f"no item has the field {field!r}; did you mean {meant!r}?"
                )

    def _look_up(self, test: Test, option: str) -> tuple[Value, ...]:
        source, field = map(str, test.values)
        if source == "$context":
            return values_of((self._query.context or {}).get(field))
        if source == "$user":
            return self._of_user(field, option)
        values = self._of_anchor(field, option)
        if field not in ITEM_TIMES:
            return values
        # A time is stored as a number, but an attribute may hold times as numbers or as text.
        if test.field not in ITEM_TIMES and self._fields.column(test.field).only_numbers:
            return values
        return tuple(rfc3339(int(milliseconds)) for milliseconds in values)

    def _of_anchor(self, field: str, option: str) -> tuple[Value, ...]:
        column = None if field == ITEM_ID else self._column(field, option)
        if not self._query.items:
            raise InvalidInputError(option, "$item needs an anchor item")
        if column is None:
            return (self._query.items[-1],)
        return () if self._anchor is None else column.get(self._anchor)

    def _of_user(self, field: str, option: str) -> tuple[Value, ...]:
        if field == "user_id":
            return values_of(self._account)
        if field in self._user or field in _USER_FIELDS:
            return values_of(self._user.get(field))
        # A refusal would tell a page which attributes the accounts have.
        may_check = not (self._query.visitors_only or self._scene.offline)
        if may_check and not self._scene.has_user_attribute(field):
            raise InvalidInputError(option, f"no user has the attribute {field[:100]!r}")
        return ()

    @cached_property
    def _user(self) -> Message:
        return stated(self._profile)

    def _may_name(self, field: str) -> bool:
        return not self._query.visitors_only or field in self._scene.settings.publishable_fields

    def _as_shown(self, error: InvalidInputError, fields: list[str]) -> InvalidInputError:
        """A page's own filters name no private field, but those in the settings may."""
        is_public = all(map(self._may_name, fields))
        return error if is_public else InvalidInputError("scenario", _WITHHELD)
