"""The consumer: a loop around `Ingest`."""

import contextlib
import logging
import threading

from upwell.bus.base import Offsets, Reader, Resume
from upwell.connection import Connection
from upwell.errors import UnavailableError
from upwell.learning.ingest import Ingest
from upwell.learning.warming import warm
from upwell.running import beating
from upwell.store.counts import OffsetsMovedError

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1
_RETRY_SECONDS = 1.0


def consume(connection: Connection, stop: threading.Event) -> None:
    store, bus = connection.store, connection.bus
    ingest = Ingest(store, connection.settings, bus.bury)

    def resume(sources: list[str]) -> Offsets:
        return dict(zip(sources, store.counts.offsets(sources).min(axis=0).tolist(), strict=True))

    warm()
    with contextlib.closing(bus.reader(resume)) as reader, beating(store, "consumer"):
        while not stop.is_set():
            try:
                _take_a_batch(reader, ingest, resume)
            except OffsetsMovedError:
                reader.rewind()
            except UnavailableError as error:
                log.warning("%s; trying again", error)
                reader.rewind()
                stop.wait(_RETRY_SECONDS)


def _take_a_batch(reader: Reader, ingest: Ingest, resume: Resume) -> None:
    if chunks := reader.poll(_POLL_SECONDS):
        ingest.apply(chunks)
    elif reader.positions and resume(list(reader.positions)) != reader.positions:
        raise OffsetsMovedError
    reader.commit()
