"""The serving process."""

import contextlib
import logging
import socket

import uvicorn
import uvloop

from upwell.connection import Connection
from upwell.listening import listen
from upwell.metrics import gauges
from upwell.metrics.recording import Recorder
from upwell.running import every
from upwell_services.serving.access import Access
from upwell_services.serving.http import Api
from upwell_services.serving.lists import Lists
from upwell_services.serving.openapi import docs_pages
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
        contextlib.closing(Writes(connection)) as writes,
        contextlib.closing(Webhooks(connection, recorder)) as webhooks,
    ):
        backend = Backend(connection, lists, writes, webhooks)
        api = Api(ROUTES, backend, Access(connection.settings), docs_pages(ROUTES), recorder)
        config = uvicorn.Config(
            with_senders_keys(api),
            http="httptools",
            ws="none",
            lifespan="off",
            interface="asgi3",
            access_log=False,
            log_config=None,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,
        )
        await uvicorn.Server(config).serve([listener])
