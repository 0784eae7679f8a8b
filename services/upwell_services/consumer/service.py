"""The consumer: a loop around `Ingest`."""

import logging
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from upwell.base.running import RETRY_SECONDS, patiently, release_freed_memory
from upwell.bus.base import Bus, Offsets, Reader
from upwell.engine.connection import Connection
from upwell.errors import UnavailableError
from upwell.ingest.ingest import Ingest
from upwell.ingest.warming import warm
from upwell.store.counts import OffsetsMovedError
from upwell.store.recording import Recorder
from upwell.store.store import Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_BACKLOG = 2000  # messages in one poll
_COMMIT_SECONDS = 3.0


def consume(connection: Connection, stop: threading.Event) -> None:
    store, bus = connection.store, connection.bus
    recorder = Recorder(store.metrics)
    loop = _Loop(store, Ingest(store, connection.settings, bus.bury, recorder))
    warm()
    reader = patiently(lambda: bus.reader(loop.resume), stop)
    with closing(reader), store.heartbeats.beating("consumer"), recorder.flushing(), closing(loop):
        while not stop.is_set():
            try:
                loop.step(reader)
            except OffsetsMovedError:
                reader.rewind()
            except UnavailableError as error:
                log.warning("%s; trying again", error)
                reader.rewind()
                stop.wait(RETRY_SECONDS)


def drain(store: Store, bus: Bus, ingest: Ingest) -> None:
    """Apply what is on the bus now."""
    with closing(_Loop(store, ingest)) as loop, closing(bus.reader(loop.resume)) as reader:
        while any(bus.backlog(store.counts.all_applied()).values()):
            loop.step(reader)


class _Loop:
    """With a backlog, one batch is applied while the next is read and validated."""

    def __init__(self, store: Store, ingest: Ingest) -> None:
        self._store = store
        self._ingest = ingest
        self._applier = ThreadPoolExecutor(1)
        self._applying: Future[None] | None = None
        self._commit_at = 0.0
        self._was_behind = False

    def resume(self, sources: list[str]) -> Offsets:
        self._finish()
        store = self._store
        store.items.restore()
        store.types.restore()
        store.catch_up(store.state())
        return dict(zip(sources, store.counts.offsets(sources).min(axis=0).tolist(), strict=True))

    def step(self, reader: Reader) -> None:
        try:
            batch = self._ingest.decoded(reader.poll(_POLL_SECONDS))
        finally:
            self._finish()
        is_behind = sum(len(part.chunk.offsets) for part in batch) > _BACKLOG
        if self._was_behind and not is_behind:
            release_freed_memory()
        self._was_behind = is_behind
        if is_behind and time.monotonic() < self._commit_at:
            self._applying = self._applier.submit(self._ingest.apply, batch)
            return
        if batch:
            self._ingest.apply(batch)
        elif reader.positions and self.resume(list(reader.positions)) != reader.positions:
            raise OffsetsMovedError
        reader.commit()
        self._commit_at = time.monotonic() + _COMMIT_SECONDS

    def close(self) -> None:
        self._applier.shutdown()

    def _finish(self) -> None:
        applying, self._applying = self._applying, None
        if applying:
            applying.result()
