"""The consumer: a loop around `Ingest`."""

import contextlib
import logging
import threading
from functools import partial

from upwell.bus.base import Bus, Offsets, Reader, Resume
from upwell.connection import Connection
from upwell.errors import UnavailableError
from upwell.learning.ingest import Ingest
from upwell.learning.warming import warm
from upwell.metrics.recording import Recorder
from upwell.running import RETRY_SECONDS, beating, patiently
from upwell.store.counts import OffsetsMovedError
from upwell.store.store import Store

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


def consume(connection: Connection, stop: threading.Event) -> None:
    store, bus = connection.store, connection.bus
    recorder, resume = Recorder(store.metrics), partial(_resume, store)
    ingest = Ingest(store, connection.settings, bus.bury, recorder)
    warm()
    reader = patiently(lambda: bus.reader(resume), stop)
    with contextlib.closing(reader), beating(store, "consumer"), recorder.flushing():
        while not stop.is_set():
            try:
                _take_a_batch(reader, ingest, resume)
            except OffsetsMovedError:
                reader.rewind()
            except UnavailableError as error:
                log.warning("%s; trying again", error)
                reader.rewind()
                stop.wait(RETRY_SECONDS)


def drain(store: Store, bus: Bus, ingest: Ingest) -> None:
    """Apply what is on the bus now."""
    resume = partial(_resume, store)
    with contextlib.closing(bus.reader(resume)) as reader:
        while any(bus.backlog(store.counts.all_applied()).values()):
            _take_a_batch(reader, ingest, resume)


def _resume(store: Store, sources: list[str]) -> Offsets:
    store.items.restore()
    store.types.restore()
    store.catch_up(store.state())
    return dict(zip(sources, store.counts.offsets(sources).min(axis=0).tolist(), strict=True))


def _take_a_batch(reader: Reader, ingest: Ingest, resume: Resume) -> None:
    if chunks := reader.poll(_POLL_SECONDS):
        ingest.apply(chunks)
    elif reader.positions and resume(list(reader.positions)) != reader.positions:
        raise OffsetsMovedError
    reader.commit()
