"""The events of one batch, from admission to what they add to the counts."""

import numpy as np

from upwell.base.arrays import Array, Mask
from upwell.feedback import counting, rating_scale
from upwell.feedback.experiments import OUTCOMES, Ticket
from upwell.feedback.taste import Weighting
from upwell.ingest import admission, trimming
from upwell.ingest.decoding import Decoded
from upwell.ingest.records import add_segments, to_records
from upwell.schema.layout import (
    ACT,
    BUILT_IN_TYPES,
    NAMED,
    RATE,
    STAMPED,
    Runs,
    are_shared,
    first_position,
)
from upwell.schema.messages import Message, now_ms
from upwell.schema.owners import Owner, short_hashes
from upwell.schema.receipts import Tallies, is_from_file
from upwell.settings import Settings
from upwell.store.recording import histogram
from upwell.store.store import Store

_UNCOUNTED = {admission.DUPLICATE: "duplicates", admission.TOO_OLD: "too_old"}


class Events:
    def __init__(self, store: Store, batch: list[Decoded]) -> None:
        self._store, self._batch = store, batch
        messages, columns = [], [np.empty((5, 0), np.int64)]
        for number, (chunk, valid, indices, _) in enumerate(batch):
            if chunk.kind == "events":
                messages += valid
                facts = np.empty((5, len(chunk.offsets)), np.int64)
                facts[0], facts[1], facts[2] = number, np.arange(len(chunk.offsets)), chunk.offsets
                facts[3], facts[4] = first_position(chunk.source), chunk.times
                columns.append(facts if len(valid) == len(chunk.offsets) else facts[:, indices])
        self._chunks, self._indices, self._offsets, firsts, times = np.hstack(columns)
        positions = firsts + self._offsets
        arrivals = to_records(messages, positions, times, store.items, store.types)
        add_segments(arrivals, messages, store.profiles.of(arrivals.owners))
        ageless = self._undated_rows(messages, arrivals.records)
        self._verdicts, self.admitted = admission.admit(store, arrivals, ageless)
        self._bus_times, self._types = times, arrivals.records["type"]
        self._type_names = [*BUILT_IN_TYPES, *store.types.names]
        self._noted_at = list(arrivals.notes)
        self._noted = [messages[index] for index in arrivals.notes]

    def credits(self, settings: Settings) -> set[tuple[str, str, str]]:
        """Which experiments' lists led to which outcomes."""
        found = set()
        for event in self._noted:
            if _is_click(event, settings) and (ticket := Ticket.within(event["recommendation_id"])):
                found |= {
                    (*ticket, outcome) for outcome in OUTCOMES[: 1 + (event["type"] == "buy")]
                }
        return found

    def tally(self, applied: Array, tallies: Tallies) -> None:
        due = self._offsets >= applied[self._chunks]
        tallies["", "events"] += int((due & (self._verdicts < admission.DUPLICATE)).sum())
        for event in np.flatnonzero(due & (self._verdicts >= admission.DUPLICATE)).tolist():
            tallies.note(self._key(event), _UNCOUNTED[self._verdicts[event]])

    def overflowing(self, applied: Array, limit: int, tallies: Tallies) -> set[Owner]:
        """Whose logs to trim. It is tallied beforehand, so that a sender who waits is told."""
        due, owners = self._due(applied), set()
        for admitted in self.admitted:
            for owner, count, event in trimming.overflows(self._store, admitted, limit):
                if due[event] and owner not in owners:
                    tallies.note(self._key(event), "trimmed", count)
                owners.add(owner)
        return owners

    def votes(self, applied: Array) -> Array:
        """What the batch adds to the tally of the rating scale."""
        due, tally = self._due(applied), rating_scale.no_votes()
        for _, logs, events, _ in self.admitted if RATE in self._types else ():
            votes = rating_scale.votes_in(logs.entries, logs.numbers())
            tally += votes.among(due[events[votes.records]])
        return tally

    def measures(self, applied: Array, settings: Settings) -> dict[str, float]:
        counted = (self._offsets >= applied[self._chunks]) & (self._verdicts < admission.DUPLICATE)
        by_type = zip(self._type_names, np.bincount(self._types[counted]).tolist(), strict=False)
        found = {f"events:{name}": count for name, count in by_type if count}
        noted = zip(self._noted, counted[self._noted_at].tolist(), strict=True)
        if clicks := sum(is_counted and _is_click(event, settings) for event, is_counted in noted):
            found["clicks"] = clicks
        return found | histogram("freshness_ms", np.maximum(now_ms() - self._bus_times[counted], 0))

    def delta(self, starts: Array, weighting: Weighting, flagged: Array) -> counting.Delta:
        """What the events at or past these offsets add, other than those of flagged users."""
        due = self._due(starts)
        deltas = [
            shared_delta(owners, logs, due[events], weighting, flagged)
            for owners, logs, events, _ in self.admitted
        ]
        if len(deltas) == 1:
            return deltas[0]
        deltas.append(counting.Delta(np.empty(0, ACT), np.empty(0, counting.LINK)))
        return counting.Delta(*map(np.concatenate, zip(*deltas, strict=True)))

    def _due(self, offsets: Array) -> Mask:
        """Which events are at or past these offsets; and False at -1, which is no event."""
        return np.append(self._offsets >= offsets[self._chunks], False)

    def _key(self, event: int) -> bytes | None:
        return self._batch[int(self._chunks[event])].chunk.keys[int(self._indices[event])]

    def _undated_rows(self, messages: list[Message], records: Array) -> Mask:
        """The events that come from a file, and have no time of their own."""
        found = np.zeros(len(records), np.bool_)
        for event in np.flatnonzero(records["flags"] & (STAMPED | NAMED) == NAMED).tolist():
            if messages[event].get("timestamp") is None:  # the importer names every such row
                found[event] = is_from_file(self._key(event))
        return found


def shared_delta(
    owners: list[Owner], logs: Runs, counted: Mask, weighting: Weighting, flagged: Array
) -> counting.Delta:
    """What the `counted` records add, other than those that must not reach others' lists."""
    hashes = short_hashes(owners)
    if not (shared := are_shared(logs.entries)).all():
        logs, counted = logs.only(shared), counted[shared]
    if len(flagged):
        counted = counted & counting.of_others(logs, hashes, flagged)
    return counting.delta(logs, hashes, counted, weighting)


def _is_click(event: Message, settings: Settings) -> bool:
    """Any liking that came from a list is one."""
    came_from_a_list = bool(event.get("recommendation_id")) and event["type"] != "rate"
    return came_from_a_list and settings.event_weights[event["type"]] > 0
