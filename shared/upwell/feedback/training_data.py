"""What a model learns from."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from upwell.base.arrays import Array, Items, Scores
from upwell.feedback.taste import Weighting
from upwell.schema.messages import Message

if TYPE_CHECKING:
    from upwell.feedback.eventlog import EventLog


class Tagging(NamedTuple):
    """A tag that a user applied to an item, as the `tag` of an event's context."""

    user: int  # a row of the interactions
    item: int
    tag: str


class Interactions(NamedTuple):
    """Users by items in CSR form: each user's signed weight for each distinct item, never 0."""

    starts: Array  # int64, one more than there are users
    items: Items
    weights: Scores


@dataclass(frozen=True)
class TrainingData:
    item_count: int
    interactions: Interactions
    catalogue: Callable[[], Iterable[tuple[int, Message]]]  # each declared item, by dense id
    ages: Scores | None = None  # of each interaction, in ticks
    log: Callable[[], "EventLog"] | None = None  # the events behind the interactions
    weighting: Weighting | None = None
    tags: Callable[[], Sequence[Tagging]] = tuple
    # By row of the interactions, each user's short hash and profile fields.
    people: Callable[[], Sequence[tuple[int, Message]]] = tuple
