"""A connection for a command that runs once, whether or not Upwell is up."""

import contextlib
import threading
from collections.abc import Iterator

from pydantic import SecretStr

from upwell.connection import Connection, connect
from upwell.embedded import find_private_redis, is_demo, private_redis
from upwell.errors import UpwellError
from upwell.learning.agreement import agree
from upwell.settings import Settings


@contextlib.contextmanager
def session(
    settings: Settings, *, consume: bool = False, create: bool = False
) -> Iterator[Connection]:
    """With no Redis to find, start the private one meanwhile, and with `consume` a consumer."""
    with contextlib.ExitStack() as stack:
        private = None if settings.redis_url else find_private_redis(settings.data_dir)
        if private and (consume or create) and is_demo(private):
            raise UpwellError(
                f"The demo is running in {settings.data_dir}, and keeps its data apart from yours."
                " Stop it first, or give another --data-dir."
            )
        if not settings.redis_url and not private:
            if not (consume or create) and not settings.data_dir.exists():
                raise UpwellError(
                    f"There is no data folder {settings.data_dir}. Start `upwell up`, or give"
                    " --data-dir or --redis-url."
                )
            url = stack.enter_context(private_redis(settings.data_dir))
            settings = settings.model_copy(update={"redis_url": SecretStr(url)})
            if consume:
                stack.enter_context(_consumer(settings))
        yield stack.enter_context(connect(settings))


@contextlib.contextmanager
def _consumer(settings: Settings) -> Iterator[None]:
    from upwell_services.consumer.service import consume

    stop = threading.Event()
    with connect(settings) as connection:
        agree(connection.store, settings)
        thread = threading.Thread(target=consume, args=(connection, stop))
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()
