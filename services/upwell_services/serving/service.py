"""The serving process."""

import contextlib
import logging
import socket
from functools import partial

import uvicorn
import uvloop

from upwell.base.running import every
from upwell.engine.connection import Connection
from upwell.metrics import gauges
from upwell.store.recording import Recorder
from upwell_services.listening import listen
from upwell_services.serving.access import Access
from upwell_services.serving.http import Api
from upwell_services.serving.lists import Lists
from upwell_services.serving.openapi import docs_pages
from upwell_services.serving.page_limits import PageListLimits
from upwell_services.serving.protocol import BoundedHttp, OpenConnections, connection_capacity
from upwell_services.serving.routes import ROUTES
from upwell_services.serving.routes.base import Backend
from upwell_services.serving.routes.webhooks import with_senders_keys
from upwell_services.serving.webhooks import Webhooks
from upwell_services.serving.writes import Writes

log = logging.getLogger(__name__)


def serve(connection: Connection) -> None:
    """Returns after SIGTERM or SIGINT, once the requests in hand are answered."""
    host, port = connection.settings.host, connection.settings.port
    with listen(host, port, shared=connection.settings.shared_dir is not None) as listener:
        log.info("Listening on %s:%d", host, port)
        uvloop.run(_serve(connection, listener))


async def _serve(connection: Connection, listener: socket.socket) -> None:
    recorder = Recorder(connection.store.metrics)
    with (
        recorder.flushing(),
        every(gauges.PERIOD_SECONDS, lambda: gauges.publish_gauges(connection)),
        contextlib.closing(Lists(connection)) as lists,
        contextlib.closing(Writes(connection, recorder)) as writes,
        contextlib.closing(Webhooks(connection, recorder)) as webhooks,
        contextlib.closing(PageListLimits(connection, recorder)) as page_lists,
    ):
        backend = Backend(connection, lists, writes, webhooks, page_lists)
        api = Api(ROUTES, backend, Access(connection.settings), docs_pages(ROUTES), recorder)
        config = uvicorn.Config(
            with_senders_keys(api),
            http=partial(BoundedHttp, OpenConnections(connection_capacity())),  # type: ignore[arg-type]
            ws="none",
            lifespan="off",
            interface="asgi3",
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=connection.settings.keep_alive_seconds,
        )
        await uvicorn.Server(config).serve([listener])
