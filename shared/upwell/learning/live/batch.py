"""The events of one batch, from admission to what they add to the counts."""

from collections import Counter

import numpy as np

from upwell.arrays import Array
from upwell.bus.base import RECEIPT_KEY
from upwell.experiments import OUTCOMES, Ticket
from upwell.learning import counting
from upwell.learning.live import admission
from upwell.learning.live.decoding import Decoded
from upwell.learning.live.records import add_segments, to_records
from upwell.learning.taste import Weighting
from upwell.messages import Message, now_ms
from upwell.metrics.recording import histogram
from upwell.settings import Settings
from upwell.store.layout import ACT, BUILT_IN_TYPES, first_position
from upwell.store.store import Store
from upwell.store.users import short_hashes

Tallies = Counter[tuple[str, str]]
_UNCOUNTED = {admission.DUPLICATE: "duplicates", admission.TOO_OLD: "too_old"}


class Events:
    def __init__(self, store: Store, batch: list[Decoded]) -> None:
        self._batch = batch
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
        arrivals = to_records(messages, positions, times, store.items.assign, store.types.assign)
        add_segments(arrivals, messages, store.profiles.read(arrivals.users))
        self._verdicts, self.admitted = admission.admit(store, arrivals)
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
            key = self._batch[self._chunks[event]].chunk.keys[self._indices[event]]
            note_outcome(tallies, key, _UNCOUNTED[self._verdicts[event]])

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
        due = np.append(self._offsets >= starts[self._chunks], False)  # -1 is no event
        deltas = []
        for users, logs, events in self.admitted:
            hashes, counted = short_hashes(users), due[events]
            if len(flagged):
                counted &= counting.of_others(logs, hashes, flagged)
            deltas.append(counting.delta(logs, hashes, counted, weighting))
        if len(deltas) == 1:
            return deltas[0]
        deltas.append(counting.Delta(np.empty(0, ACT), np.empty(0, counting.LINK)))
        return counting.Delta(*map(np.concatenate, zip(*deltas, strict=True)))


def _is_click(event: Message, settings: Settings) -> bool:
    """Any liking that came from a list is one."""
    came_from_a_list = bool(event.get("recommendation_id")) and event["type"] != "rate"
    return came_from_a_list and settings.event_weights[event["type"]] > 0


def note_outcome(tallies: Tallies, key: bytes | None, outcome: str) -> None:
    tallies["", outcome] += 1
    if key and key.startswith(RECEIPT_KEY):
        tallies[key[len(RECEIPT_KEY) :][:32].decode(errors="replace") or "-", outcome] += 1
