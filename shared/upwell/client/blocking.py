"""The blocking client: an AsyncClient on a thread of its own."""

import asyncio
import functools
import os
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from dataclasses import fields
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from upwell.client.asynchronous import AsyncClient
from upwell.client.config import Config
from upwell.client.stamping import one_or_many
from upwell.errors import UpwellError
from upwell.schema.replies import Recommendations

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Messages = TypeVar("Messages")


class _Background:
    def __init__(self, config: Config) -> None:
        self.client = AsyncClient(**{f.name: getattr(config, f.name) for f in fields(Config)})
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="upwell", daemon=True)
        self._thread.start()

    def start(self, call: Callable[[], Coroutine[Any, Any, Result]]) -> Future[Result]:
        if threading.current_thread() is self._thread:
            raise UpwellError("on_error must not call the client, which is waiting for it.")
        return asyncio.run_coroutine_threadsafe(call(), self._loop)

    def stop(self) -> None:
        self.start(self._finish_calls).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _finish_calls(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        await asyncio.gather(*others, return_exceptions=True)


def _blocking(
    method: Callable[Concatenate[AsyncClient, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Arguments], Result]:
    @functools.wraps(method)
    def call(self: "Client", /, *given: Arguments.args, **named: Arguments.kwargs) -> Result:
        return self._run(lambda client: method(client, *given, **named))

    return call


def _sending(
    method: Callable[Concatenate[AsyncClient, Messages, Arguments], Coroutine[Any, Any, Result]],
) -> Callable[Concatenate["Client", Messages, Arguments], Result]:
    @functools.wraps(method)
    def call(
        self: "Client", messages: Any, /, *given: Arguments.args, **named: Arguments.kwargs
    ) -> Result:
        # Read on the caller's thread, which a database cursor may insist on.
        copies: Any = [dict(each) for each in one_or_many(messages)]
        return self._run(lambda client: method(client, copies, *given, **named))

    return call


class Client(Config):
    """Safe to share between threads. Close it, or use `with`, so that tracked events are sent."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._lock = threading.Lock()
        # By process id: threads do not survive a fork, and web servers fork after loading the app.
        self._backgrounds: dict[int, _Background] = {}
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    track = _sending(AsyncClient.track)
    send_events = _sending(AsyncClient.send_events)
    send_items = _sending(AsyncClient.send_items)
    send_users = _sending(AsyncClient.send_users)
    flush = _blocking(AsyncClient.flush)
    delete_item = _blocking(AsyncClient.delete_item)
    delete_user = _blocking(AsyncClient.delete_user)
    delete_visitor = _blocking(AsyncClient.delete_visitor)
    merge = _blocking(AsyncClient.merge)
    recommend = _blocking(AsyncClient.recommend)
    similar = _blocking(AsyncClient.similar)
    trending = _blocking(AsyncClient.trending)
    query = _blocking(AsyncClient.query)
    why_not = _blocking(AsyncClient.why_not)
    ratings = _blocking(AsyncClient.ratings)
    interests = _blocking(AsyncClient.interests)
    get_item = _blocking(AsyncClient.get_item)
    get_user = _blocking(AsyncClient.get_user)
    export_user = _blocking(AsyncClient.export_user)
    export_visitor = _blocking(AsyncClient.export_visitor)
    strategies = _blocking(AsyncClient.strategies)
    scenarios = _blocking(AsyncClient.scenarios)
    experiments = _blocking(AsyncClient.experiments)
    healthy = _blocking(AsyncClient.healthy)
    ready = _blocking(AsyncClient.ready)

    def pages(
        self,
        ask: Callable[Arguments, Recommendations],
        /,
        *subject: Arguments.args,
        **options: Arguments.kwargs,
    ) -> Iterator[Recommendations]:
        """Each page of a list in turn: `client.pages(client.recommend, "ann", n=20)`."""
        while True:
            page = ask(*subject, **options)
            options["cursor"] = page["next_cursor"]
            yield page
            if not options["cursor"]:
                return

    def close(self) -> None:
        """Flush, and let go of the connections and the thread."""
        with self._lock:
            self._closed = True
            background = self._backgrounds.pop(os.getpid(), None)
        if background:
            try:
                background.start(background.client.close).result()
            finally:
                background.stop()

    def _run(self, call: Callable[[AsyncClient], Coroutine[Any, Any, Result]]) -> Result:
        with self._lock:
            if self._closed:
                raise UpwellError("The client is closed.")
            if (process := os.getpid()) not in self._backgrounds:
                self._backgrounds[process] = _Background(self)
            background = self._backgrounds[process]
            future = background.start(lambda: call(background.client))
        return future.result()
