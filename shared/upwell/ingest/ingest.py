"""Applies a batch from the bus to the store, exactly once.

The commit order, which any crash may interrupt and any consumer may run again:

1. Apply item and user messages, erasures to the last trace, which is safe to repeat.
2. Bury the bad messages. A letter may be written twice; its offset tells.
3. Admit events to their users' logs, which refuses any that are there.
4. Add pairs to each shard, together with its offsets. A shard that is ahead skips what it has.
5. Add popularity, together with the offsets that mean "applied".
6. Tidy: compact rows, trim logs, fold the feed. Whatever is missed, a later batch does.
"""

import logging
import math
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from upwell.base.arrays import Array
from upwell.bus.base import Chunk
from upwell.bus.dead_letters import dead_letter
from upwell.feedback import rating_scale, rows
from upwell.feedback.taste import Weighting
from upwell.ingest.batch import Events
from upwell.ingest.changes import Unstored, UserChanges, apply_item_changes
from upwell.ingest.decoding import Decoded, decode
from upwell.ingest.folding import fold_farewells, fold_if_due
from upwell.ingest.trimming import trim
from upwell.schema.messages import KINDS, MessageParser
from upwell.schema.receipts import Tallies
from upwell.settings import Settings
from upwell.store.counts import META, Move, OffsetsMovedError
from upwell.store.recording import Recorder
from upwell.store.store import Store

log = logging.getLogger(__name__)

_FIRST_BATCH, _LARGEST_BATCH = 5_000, 80_000  # messages
_MANY_ROWS = 500
_BATCH_BYTES = 64 << 20  # of logs read and pairs made
_MESSAGE_BYTES = 32 << 20  # in a batch, so that no log's notes can outgrow a Redis string


class Ingest:
    def __init__(
        self,
        store: Store,
        settings: Settings,
        bury: Callable[[Sequence[bytes]], None],
        recorder: Recorder | None = None,
    ) -> None:
        self._store = store
        self._settings = settings
        self._bury = bury
        self._recorder = recorder
        self._compactor = ThreadPoolExecutor(1)
        self._compacting: Future[None] | None = None
        self._parsers = {kind: MessageParser(kind, settings) for kind in KINDS}
        self._scale = settings.rating_scale
        self._batch_size = _FIRST_BATCH
        self._bytes = 0
        self._flagged, self._flagged_stamp = np.empty(0, np.int64), b""

    def decoded(self, chunks: list[Chunk]) -> list[Decoded]:
        """Touches nothing, so it may run while another batch is being applied."""
        return [decode(chunk, self._parsers[chunk.kind]) for chunk in chunks]

    def apply(self, waiting: list[Decoded]) -> None:
        """Raises OffsetsMovedError if the chunks must be read again from the store's offsets.

        Large baskets and long logs make a message dear, so the size of a batch follows what the
        last one cost, and starts small after a failure.
        """
        while waiting:
            size, self._batch_size = self._batch_size, _FIRST_BATCH
            lengths = [len(part.chunk.offsets) for part in waiting]
            share = 1 / math.ceil(sum(lengths) / size)
            cuts = [
                (p, p.fitting(math.ceil(n * share), _MESSAGE_BYTES // len(waiting)), n)
                for p, n in zip(waiting, lengths, strict=True)
            ]
            self._bytes = 1
            with self._store.server.fenced():
                self._apply([p if cut == n else p.part(0, cut) for p, cut, n in cuts])
            affordable = int(_BATCH_BYTES * sum(cut for _, cut, _ in cuts) / self._bytes)
            self._batch_size = max(_FIRST_BATCH, min(affordable, 4 * size, _LARGEST_BATCH))
            waiting = [p.part(cut, n) for p, cut, n in cuts if cut < n]

    def _apply(self, batch: list[Decoded]) -> None:
        store, chunks = self._store, [part.chunk for part in batch]
        store.catch_up(state := store.state())
        offsets = store.counts.offsets([chunk.source for chunk in chunks])
        if (offsets < [chunk.start for chunk in chunks]).any():
            raise OffsetsMovedError
        if state.flagged != self._flagged_stamp and self._settings.guard_bots:
            self._flagged, self._flagged_stamp = store.flagged(), state.flagged

        tallies, limit = Tallies(), self._settings.events_per_user
        for part, applied in zip(batch, offsets[META].tolist(), strict=True):
            if part.chunk.kind != "events":
                _tally_changes(part, self._change(part), applied, tallies)
        rejects = self._bury_rejects(batch, offsets[META], tallies)
        events = Events(store, batch)
        events.tally(offsets[META], tallies)
        overflowing = events.overflowing(offsets[META], limit, tallies)
        store.experiments.credit(events.credits(self._settings))
        overgrown, unsaved = self._count(events, chunks, offsets, tallies)

        if self._recorder:
            measures = events.measures(offsets[META], self._settings)
            self._recorder.count(measures | _failures(rejects, tallies))
        self._compact(overgrown)
        if dropped := sum(trim(store, owner, limit) for owner in overflowing):
            log.info("Trimmed %d events from logs that had outgrown an allowance", dropped)
        fold_if_due(store, unsaved)

    def _change(self, part: Decoded) -> Unstored:
        if part.chunk.kind == "items":
            return apply_item_changes(self._store, part)
        unstored = UserChanges(self._store, part).apply()
        if any(message.get("deleted") for message in part.messages):
            fold_farewells(self._store)
            self._store.note_erasure()
        return unstored

    def _compact(self, items: list[int]) -> None:
        """Much of it goes on beside the next batch: a row may be appended to meanwhile."""
        compacting, self._compacting = self._compacting, None
        if compacting:
            compacting.result()
        if len(items) > _MANY_ROWS:
            self._compacting = self._compactor.submit(rows.compact, self._store.counts, items)
        else:
            rows.compact(self._store.counts, items)

    def _bury_rejects(self, batch: list[Decoded], applied: Array, tallies: Tallies) -> list[str]:
        """Those that were not applied before. Returns their reasons."""
        letters, reasons = [], []
        for (chunk, _, _, rejects), start in zip(batch, applied.tolist(), strict=True):
            for index, reason in rejects.items():
                if chunk.offsets[index] >= start:
                    letters.append(dead_letter(chunk, index, reason))
                    reasons.append(reason)
                    tallies.note(chunk.keys[index], "rejected")
        if letters:
            self._bury(letters)
            log.warning("%d bad messages went to the dead letters", len(letters))
        return reasons

    def _count(
        self, events: Events, chunks: list[Chunk], offsets: Array, tallies: Tallies
    ) -> tuple[list[int], int]:
        # Shards at the same offsets need the same delta. Only after a crash do they differ.
        groups: dict[tuple[int, ...], list[int]] = {}
        for shard, shard_offsets in enumerate(offsets.tolist()):
            groups.setdefault(tuple(shard_offsets), []).append(shard)
        votes = events.votes(offsets[META])
        weighting, slices = self._weighting(votes), []
        for starts, shards in groups.items():
            moves = [
                Move(c.source, at, max(at, c.end)) for c, at in zip(chunks, starts, strict=True)
            ]
            delta = events.delta(np.array(starts), weighting, self._flagged)
            self._bytes += delta.links.nbytes + sum(a.logs.entries.nbytes for a in events.admitted)
            slices += [part for part in rows.slices(delta.links, moves) if part.shard in shards]
            if META in shards:
                last_moves, acts = moves, delta.acts.tobytes()
        overgrown = self._store.counts.add_pairs(slices, rows.ROW_LIMIT)
        packed_votes = rating_scale.tallied(b"", votes)
        return overgrown, self._store.counts.add_acts(last_moves, acts, packed_votes, tallies)

    def _weighting(self, votes: Array) -> Weighting:
        """With the batch's own votes, which may widen the rating scale."""
        self._store.catch_up_names(state := self._store.state())
        ratings = rating_scale.tallied(state.ratings, votes)
        if ratings and not state.ratings:
            self._store.note_first_votes(ratings)
        weighting = Weighting.of(self._settings, self._store.types.names, ratings, state.learning)
        if ratings and weighting.scale != self._scale:
            self._scale = weighting.scale
            log.info("Ratings look like a scale of %g to %g; rating_scale sets it", *self._scale)
        return weighting


def _tally_changes(part: Decoded, unstored: Unstored, applied: int, tallies: Tallies) -> None:
    chunk = part.chunk
    for place in range(bisect_left(chunk.offsets, applied), len(chunk.offsets)):
        if place in unstored:
            tallies.note(chunk.keys[place], unstored[place])
        elif place not in part.rejects:
            tallies["", chunk.kind] += 1


def _failures(reasons: list[str], tallies: Tallies) -> dict[str, float]:
    """A reject is named by its field, since its text is unbounded."""
    fields = (re.match(r"[a-z_]+(?=[.:])|", reason) for reason in reasons)
    found = Counter(f"rejects:{(field and field[0]) or 'message'}" for field in fields)
    return {
        **found,
        **{name: tallies["", name] for name in ("duplicates", "too_old") if tallies["", name]},
    }
