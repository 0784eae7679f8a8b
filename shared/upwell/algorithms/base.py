"""What a signal is, and what it may read."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from upwell.base.arrays import Array, Items, Mask, Scores
from upwell.feedback.taste import Weighting
from upwell.schema.messages import Message
from upwell.settings import Settings
from upwell.state.catalogue import Catalogue
from upwell.state.popularity import Popularity


class Person(NamedTuple):
    """All that is known of a user, for the signals that need more than a taste."""

    log: Array  # RECORD, in order of arrival
    weighting: Weighting
    time: int  # the namespace's latest, in epoch milliseconds
    profile: bytes = b""  # a document; see `upwell.schema.documents`
    context: Message | None = None


class Taste(NamedTuple):
    """Distinct items, most recent first. A negative weight pushes away."""

    items: Items
    weights: Scores
    user: int = 0  # the short hash
    segments: int = 0  # packed as in a record
    last_tick: int = 0  # of the user's latest act
    interests: tuple[str, ...] = ()
    person: Person | None = None


class LiveState(Protocol):
    """What a signal that learns nothing may read. A part may be replaced between requests."""

    catalogue: Catalogue
    popularity: Popularity
    item_ids: Callable[[], dict[str, int]]  # the dense id of each name

    @property
    def settings(self) -> Settings: ...


class Signal(Protocol):
    """Ranks items for a taste. Any item id may be newer than the signal; it then scores 0."""

    def encode(self, taste: Taste) -> Any | None:
        """The query that the other two methods take, or None if the taste tells it nothing."""

    def propose(self, query: Any, allowed: Mask, count: int) -> Items:
        """Up to `count` good items, none twice. An id past the end of `allowed` is not allowed."""

    def score(self, query: Any, items: Items) -> Scores:
        """A score for each of these distinct items: higher is better, and 0 is no opinion."""


@runtime_checkable
class Detailed(Protocol):
    """A signal that offers the learned switch more than its score."""

    def details(self, query: Any, items: Items) -> Array:
        """float32 (details, items)."""


@runtime_checkable
class Rater(Protocol):
    """A signal that also predicts ratings."""

    def predict(self, person: Person, items: Items) -> Scores:
        """A rating for each item, on the scale of `person.weighting`."""


def exercise(signal: Signal, items: Items) -> None:
    """Call each of a signal's kernels, so that it is compiled before a request needs it."""
    query = signal.encode(Taste(items, np.ones(len(items), np.float32)))
    if query is not None:
        signal.propose(query, np.ones(1, np.bool_), 1)
        signal.score(query, items)
