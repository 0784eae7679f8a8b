"""The reading half of a serving process: its mirror, and the thread that owns it."""

import asyncio
import contextlib
import gc
import logging
import time
from collections.abc import Callable
from typing import Any

from upwell.connection import Connection
from upwell.errors import UnavailableError
from upwell.mirror.mirror import Mirror
from upwell.pipeline.recommender import recommend
from upwell.pipeline.strategies import check_settings
from upwell.pipeline.warming import warm
from upwell.queries import Query
from upwell_services.serving.batcher import Batcher

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 0.1


class Lists:
    def __init__(self, connection: Connection) -> None:
        self._store = connection.store
        self._mirror = Mirror(connection.store, connection.settings)
        check_settings(self._mirror.scene)
        self._batcher: Batcher[Query | Callable[[Mirror], Any], Any] = Batcher(self._work)
        self.ask = self._batcher.submit  # a query, or a function of the current mirror
        self.ready = False
        self._last_beat: object = None
        self._upkeep = asyncio.create_task(self._keep_current())

    def close(self) -> None:
        self._upkeep.cancel()
        self._batcher.close()
        with contextlib.suppress(UnavailableError):
            self._store.heartbeats.leave("serving")

    def _work(self, jobs: list[Query | Callable[[Mirror], Any]]) -> list[Any]:
        answers = iter(recommend(self._mirror, [job for job in jobs if isinstance(job, Query)]))
        return [next(answers) if isinstance(job, Query) else job(self._mirror) for job in jobs]

    async def _keep_current(self) -> None:
        """Follow the feeds while idle, and load new models beside the requests."""
        while True:
            try:
                models = await asyncio.to_thread(self._beat_and_load)
                await self.ask(lambda mirror, models=models: mirror.install(models))  # type: ignore[misc]
                del models
                if not self.ready:
                    await asyncio.to_thread(warm, self._mirror.settings)
                    # What is loaded by now stays; not scanning it keeps collections short.
                    gc.freeze()
                    self.ready = True
            except UnavailableError:
                pass
            except Exception:
                log.exception("Could not load the models")
            await asyncio.sleep(_UPKEEP_SECONDS)

    def _beat_and_load(self) -> Any:
        beat = (int(time.monotonic()), self._mirror.versions)
        if beat != self._last_beat:
            self._store.heartbeats.beat("serving", {"models": beat[1]})
            self._last_beat = beat
        return self._mirror.load_new_models()
