"""Redis and a consumer for a command that runs once, whether or not Upwell is up."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from upwell.engine.embedded import find_private_redis, is_demo, private_redis
from upwell.errors import UpwellError
from upwell.settings import Settings
from upwell_services.cli.children import Child, environment_of

if TYPE_CHECKING:
    from upwell.engine.connection import Connection

# It has nothing left to do, or the command has failed and must not wait for the compiler.
_CONSUMER_STOP_SECONDS = 3.0


@contextmanager
def session(settings: Settings, *, create: bool = False) -> Iterator["Connection"]:
    from upwell.engine.connection import connect

    with _redis_for(settings, create=create), connect(settings) as connection:
        yield connection


@contextmanager
def consumer_for(settings: Settings) -> Iterator[Callable[[], None]]:
    """Runs a consumer if Redis had to be started too. Yields a check that it has not ended.

    In a thread, it would share one interpreter lock with the command that feeds it.
    """
    with _redis_for(settings, create=True) as is_own, ExitStack() as cleanup:
        if is_own:
            consumer = Child("consumer", environment_of(settings))
            cleanup.callback(consumer.stop, _CONSUMER_STOP_SECONDS)
            yield consumer.check
        else:
            yield lambda: None


@contextmanager
def own_redis(settings: Settings, store: str = "redis") -> Iterator[str]:
    """Runs the private Redis, and leaves nothing in its file that was erased. Yields its URL."""
    with private_redis(settings.data_dir, store) as url:
        try:
            yield url
        finally:
            from upwell.engine.scrubbing import scrub_before_stopping

            scrub_before_stopping(url, settings)


@contextmanager
def _redis_for(settings: Settings, *, create: bool) -> Iterator[bool]:
    """With no Redis to find, runs the private one meanwhile. Yields whether it does."""
    folder = settings.data_dir
    if settings.redis_url:
        yield False
    elif running := find_private_redis(folder):
        if create and is_demo(running):
            raise UpwellError(
                f"The demo is running in {folder}, and keeps its data apart from yours."
                " Stop it first, or give another --data-dir."
            )
        yield False
    elif create or folder.exists():
        with own_redis(settings):
            yield True
    else:
        raise UpwellError(
            f"There is no data folder {folder}. Start `upwell up`, or give"
            " --data-dir or --redis-url."
        )
