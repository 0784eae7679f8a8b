"""Many users' logs in memory, for training and replay."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property, partial

import numpy as np

from upwell.base.arrays import Array, first_equal
from upwell.feedback.taste import Weighting, interactions, own_weights
from upwell.feedback.ties import tie_ranks, tie_starts
from upwell.feedback.training_data import Interactions, Tagging, TrainingData
from upwell.schema.documents import current
from upwell.schema.layout import IMPRESSION, NOTED, STAMPED
from upwell.schema.messages import Message

Catalogue = Callable[[], Iterable[tuple[int, Message]]]

_LONGEST_TAG = 40


@dataclass(frozen=True)
class Extras:
    """What records do not hold, by the user's short hash."""

    profiles: dict[int, bytes] = field(default_factory=dict)  # only if a method is enabled
    tags: dict[tuple[int, int], str] = field(default_factory=dict)  # and by the event's identity

    def note_tag(self, user: int, identity: int, context: Mapping[str, object] | None) -> None:
        tag = (context or {}).get("tag")
        if isinstance(tag, str | int) and 0 < len(str(tag)) <= _LONGEST_TAG:
            self.tags[user, identity] = str(tag)


@dataclass(frozen=True)
class EventLog:
    """Events are numbered in time order, with ties shuffled, and stored by user."""

    records: Array  # RECORD; each user's together, in time order
    starts: Array  # of each user's records, and the end
    places: Array  # by event: its index in `records`
    owners: Array  # by event: its user
    hashes: Array  # by user: the short hash
    segments: Array  # by user: those of the profile
    extras: Extras

    @classmethod
    def of(
        cls,
        records: Array,
        owners: Array,
        hashes: Array,
        segments: Array,
        extras: Extras | None = None,
    ) -> "EventLog":
        """From records in any order. Users are renumbered by their first event."""
        ranks = tie_ranks(records, hashes[owners].astype(np.uint32))
        order = np.lexsort((records["tick"], ranks, records["time"]))
        # What the clock would say, had no event been late.
        ticks = tie_starts(records["time"][order], records["flags"][order] & STAMPED) + 1
        first = first_equal(owners[order].astype(np.int64))
        is_first = first == np.arange(len(order))
        users, owners = owners[order[is_first]], (is_first.cumsum() - 1)[first]
        by_user, places = np.argsort(owners, kind="stable"), np.empty(len(order), np.int64)
        places[by_user] = np.arange(len(order))
        starts = np.append(0, np.bincount(owners).cumsum())
        records = records.take(order[by_user])
        records["tick"] = ticks[by_user]
        return cls(
            records, starts, places, owners, hashes[users], segments[users], extras or Extras()
        )

    def __len__(self) -> int:
        return len(self.places)

    def part(self, start: int, end: int) -> "EventLog":
        if (start, end) == (0, len(self)):
            return self
        records = self.records.take(self.places[start:end])
        return EventLog.of(records, self.owners[start:end], self.hashes, self.segments, self.extras)

    def without(self, users: Array) -> "EventLog":
        kept = ~np.isin(self.owners, users)
        return EventLog.of(
            self.records.take(self.places[kept]),
            self.owners[kept],
            self.hashes,
            self.segments,
            self.extras,
        )

    def column(self, name: str) -> Array:
        """A field of the records, by event."""
        return np.asarray(self.records[name][self.places])

    def history(self, event: int) -> Array:
        """The records of this event's user that came before it."""
        return self.records[self.starts[self.owners[event]] : self.places[event]]

    def weights(self, weighting: Weighting) -> Array:
        return own_weights(self.records, *weighting)[self.places]

    @cached_property
    def first_acts(self) -> Array:
        """By event: the first event in which its user acted on its item."""
        keys = self.owners << 32 | self.column("item")
        impressions = np.flatnonzero(self.column("type") == IMPRESSION)
        keys[impressions] = -1 - impressions
        return first_equal(keys)

    def questions(self, weighting: Weighting) -> Array:
        """The events in which a user likes an item that is new to them."""
        is_first = self.first_acts == np.arange(len(self))
        return np.flatnonzero(is_first & (self.weights(weighting) > 0))

    def training_data(
        self, end: int, weighting: Weighting, item_count: int, catalogue: Catalogue
    ) -> TrainingData:
        """What models may learn from the events before `end`."""
        starts = self.starts[:-1]
        ends = starts + np.bincount(self.owners[:end], minlength=len(starts))

        *matrix, places = interactions(self.records, starts, ends, *weighting)
        ticks = self.records["tick"][places]
        ages = (ticks.max(initial=0) - ticks).astype(np.float32)
        # By row: a user with no taste has none.
        users = self.starts.searchsorted(places[matrix[0][:-1]], "right") - 1
        return TrainingData(
            item_count,
            Interactions(*matrix),
            catalogue,
            ages,
            cache(partial(self.part, 0, end)),
            weighting,
            cache(partial(self._taggings, end, users)),
            cache(partial(self._people, users)),
        )

    def profile(self, user: int) -> bytes:
        return self.extras.profiles.get(int(self.hashes[user]), b"")

    def _people(self, users: Array) -> list[tuple[int, Message]]:
        return [(int(self.hashes[user]), current(self.profile(user))) for user in users]

    def _taggings(self, end: int, with_rows: Array) -> list[Tagging]:
        if not (tags := self.extras.tags):
            return []
        rows = np.full(len(self.hashes), -1)
        rows[with_rows] = np.arange(len(with_rows))
        noted = np.flatnonzero(self.column("flags")[:end] & NOTED)
        users, records = self.owners[noted], self.records[self.places[noted]]
        keys = zip(self.hashes[users].tolist(), records["identity"].tolist(), strict=True)
        found = zip(
            rows[users].tolist(), records["item"].tolist(), map(tags.get, keys), strict=True
        )
        return [Tagging(user, item, tag) for user, item, tag in found if tag and user >= 0]
