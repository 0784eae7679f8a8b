"""Runs blocking work for the event loop, so that concurrent requests share a round trip."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from upwell.errors import OverloadedError

Job = TypeVar("Job")
Result = TypeVar("Result")

MAX_WAITING = 512
_MAX_BATCH = 64


class Batcher(Generic[Job, Result]):
    """One thread takes whatever jobs are waiting. `work` returns a result or an error for each."""

    def __init__(self, work: Callable[[list[Job]], Sequence[Result | Exception]]) -> None:
        self._work = work
        self._waiting: queue.SimpleQueue[tuple[Job, asyncio.Future[Result]] | None] = (
            queue.SimpleQueue()
        )
        self._loop = asyncio.get_running_loop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> "asyncio.Future[Result]":
        if self._waiting.qsize() > MAX_WAITING:
            raise OverloadedError(f"overloaded: {MAX_WAITING} requests are waiting already")
        future: asyncio.Future[Result] = self._loop.create_future()
        self._waiting.put((job, future))
        return future

    def close(self) -> None:
        self._waiting.put(None)
        self._thread.join()

    def _run(self) -> None:
        while True:
            taken = [self._waiting.get()]
            with contextlib.suppress(queue.Empty):
                while len(taken) < _MAX_BATCH:
                    taken.append(self._waiting.get_nowait())
            if batch := [entry for entry in taken if entry]:
                try:
                    results = self._work([job for job, _ in batch])
                except Exception as error:
                    results = [error] * len(batch)
                self._loop.call_soon_threadsafe(_deliver, batch, results)
            if None in taken:
                return


def _deliver(batch: Sequence[tuple[Any, "asyncio.Future[Any]"]], results: Sequence[Any]) -> None:
    for (_, future), result in zip(batch, results, strict=True):
        if future.cancelled():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
