"""The reading half of a serving process: its mirror, and the thread that owns it."""

import asyncio
import contextlib
import gc
import logging
import os
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from upwell.base.running import RETRY_SECONDS, release_freed_memory
from upwell.engine.connection import Connection
from upwell.engine.mirror import LoadedModel, Mirror
from upwell.engine.recommender import recommend
from upwell.errors import UnavailableError, UpwellError
from upwell.ranking.strategies import check_settings
from upwell.ranking.warming import warm
from upwell.schema.queries import Query
from upwell.settings import SETTINGS_FILE, Settings, load_settings
from upwell.store.store import Store
from upwell_services.serving.batcher import Batcher

log = logging.getLogger(__name__)

_UPKEEP_SECONDS = 0.1
_TRENDING_SECONDS = 10
_RELOADED = ("scenarios", "experiments", "hybrids", "strategy", "explore")


def _settings_stamp() -> tuple[int, ...]:
    with contextlib.suppress(OSError):
        found = os.stat(SETTINGS_FILE)
        return found.st_mtime_ns, found.st_size, found.st_ino
    return ()


class Lists:
    def __init__(self, connection: Connection) -> None:
        self._store = connection.store
        server = connection.store.server.with_timeout(connection.settings.deadline_seconds)
        self._mirror = Mirror(Store(server), connection.settings)
        check_settings(self._mirror.scene, connection.settings)
        self._batcher: Batcher[Query | Callable[[Mirror], Any], Any] = Batcher(self._work)
        self.ask = self._batcher.submit  # a query, or a function of the current mirror
        self.ready = False
        self._trending_due = 0.0
        self.reload_error: str | None = None
        self._file_stamp = _settings_stamp()
        self._beating = contextlib.ExitStack()
        self._beating.enter_context(self._store.heartbeats.beating("serving", self._facts))
        self._upkeep = asyncio.create_task(self._keep_current())

    @property
    def settings(self) -> Settings:
        return self._mirror.settings

    def close(self) -> None:
        self._upkeep.cancel()
        self._batcher.close()
        self._beating.close()

    def _facts(self) -> dict[str, Any]:
        return {"models": self._mirror.versions}

    def _work(self, jobs: list[Query | Callable[[Mirror], Any]]) -> list[Any]:
        answers = iter(recommend(self._mirror, [job for job in jobs if isinstance(job, Query)]))
        return [next(answers) if isinstance(job, Query) else self._run(job) for job in jobs]

    def _run(self, job: Callable[[Mirror], Any]) -> Any:
        try:
            return job(self._mirror)
        except UpwellError as error:
            return error

    def _upkeep_turn(self, models: list[LoadedModel], mirror: Mirror) -> None:
        if mirror.scene.offline:
            return
        mirror.install(models)
        mirror.share_tries()
        if time.monotonic() > self._trending_due:
            self._trending_due = time.monotonic() + _TRENDING_SECONDS
            (top,) = recommend(mirror, [Query(strategy="trending", n=100)])
            mirror.store.metrics.set_trending(
                {item["item_id"]: item["score"] for item in top["items"]}
            )
        if (stamp := _settings_stamp()) != self._file_stamp:
            self._file_stamp = stamp
            self._reload(mirror)

    def _reload(self, mirror: Mirror) -> None:
        """A file with a mistake changes nothing."""
        try:
            loaded = load_settings()
            settings = mirror.settings.model_copy(update={n: getattr(loaded, n) for n in _RELOADED})
            check_settings(mirror.scene, settings)
        except UpwellError as error:
            self.reload_error = str(error)
            log.error("Kept the last scenarios. %s", error)
        else:
            mirror.settings = mirror.scene.settings = settings
            self.reload_error = None
            log.info("Reloaded the scenarios")

    async def _keep_current(self) -> None:
        """Follow the feeds while idle, and load new models beside the requests."""
        while True:
            try:
                models = await asyncio.to_thread(self._load)
                await self.ask(partial(self._upkeep_turn, models))
                swapped, models = bool(models), []
                if not self.ready:
                    await asyncio.to_thread(warm, self._mirror.settings)
                    # What is loaded by now stays; not scanning it keeps collections short.
                    gc.collect()
                    gc.freeze()
                if swapped:  # `worker --once` is waiting to hear
                    await asyncio.to_thread(self._store.heartbeats.beat, "serving", self._facts())
                if swapped or not self.ready:
                    await asyncio.to_thread(release_freed_memory)
                    self.ready = self._mirror.may_degrade = True
            except UnavailableError:
                pass
            except Exception:
                log.exception("Could not follow Redis")
                await asyncio.sleep(RETRY_SECONDS)
            await asyncio.sleep(_UPKEEP_SECONDS)

    def _load(self) -> list[LoadedModel]:
        if self._mirror.scene.offline:
            self._mirror.store.state()  # within the deadline, or this raises
            self._mirror.scene.offline = False
        return self._mirror.load_new_models(self._store)
