"""Opens kafka-python's clients."""

import contextlib
import logging
import ssl
import threading
from collections.abc import Iterator
from functools import partial
from typing import Any

from kafka import errors
from kafka.net.compat import KafkaNetClient

from upwell.base.tls import is_tls_refusal
from upwell.bus.kafka.bootstrap import bootstrap_from_first_to_answer
from upwell.bus.kafka.errors import REFUSALS
from upwell.errors import UnavailableError, UpwellError
from upwell.settings import KafkaSettings, Settings

TIMEOUT_MS = 5_000
_HANG_UPS = 3

# At DEBUG, these log their settings and their requests, passwords and all.
for _name in ("kafka.admin.client", "kafka.net.connection", "kafka.protocol.parser"):
    logging.getLogger(_name).addFilter(lambda record: record.levelno > logging.DEBUG)


@contextlib.contextmanager
def locked(opening: threading.Lock) -> Iterator[None]:
    """Threads do not queue for ever behind one that waits for a silent broker."""
    if not opening.acquire(timeout=TIMEOUT_MS / 1000):
        raise UnavailableError("Kafka: no broker has answered yet")
    try:
        yield
    finally:
        opening.release()


class Clients:
    def __init__(self, settings: Settings) -> None:
        security = settings.kafka
        tls = _tls_context(security)
        protocols = ("SASL_PLAINTEXT", "SASL_SSL") if security.password else ("PLAINTEXT", "SSL")
        self.options = {
            "bootstrap_servers": settings.kafka_bootstrap_servers,
            "client_id": settings.namespace,
            "bootstrap_timeout_ms": TIMEOUT_MS,
            "reconnect_backoff_max_ms": 1000,
            "security_protocol": protocols[tls is not None],
            "ssl_context": tls,
            "sasl_mechanism": security.sasl_mechanism,
            "sasl_plain_username": security.username,
            "sasl_plain_password": security.password and security.password.get_secret_value(),
        }

    def open(self, client: Any, **options: Any) -> Any:
        start = _Start()
        try:
            opened = client(**self.options, **options, kafka_client=start.watched_network)
        except BaseException:
            if start.network:  # a client that fails to start leaves its thread running
                start.network.close()
            raise
        del start.network._manager.get_connection
        return opened


class _Start:
    """kafka-python retries a refused login or certificate, then reports only a timeout."""

    def __init__(self) -> None:
        self.network: Any = None
        self._refusal: Exception | None = None
        self._hang_ups = 0

    def watched_network(self, **config: Any) -> Any:
        self.network = KafkaNetClient(**config)
        bootstrap_from_first_to_answer(self.network._manager)
        connect = self.network._manager.get_connection

        def connect_unless_refused(*arguments: Any, **options: Any) -> Any:
            if self._refusal:
                raise self._refusal
            connection = connect(*arguments, **options)
            connection.init_future.add_errback(self._failed)
            connection._sasl_authenticate = partial(self._log_in, type(connection), connection)
            return connection

        self.network._manager.get_connection = connect_unless_refused
        return self.network

    async def _log_in(self, kind: Any, connection: Any, timeout_at: float | None = None) -> None:
        """kafka-python drops a refusal that arrives together with the broker's hanging up."""
        try:
            await kind._sasl_authenticate(connection, timeout_at)
        except errors.KafkaConnectionError:
            self._hang_ups += 1
            if self._hang_ups == _HANG_UPS:
                self._refusal = UpwellError(
                    "Kafka hangs up at login. Check kafka.sasl_mechanism, username and password."
                )
            raise

    def _failed(self, error: Exception) -> None:
        if isinstance(error, REFUSALS):
            self._refusal = error
        for cause in (error, error.__context__, *error.args):
            if is_tls_refusal(cause):
                self._refusal = UpwellError(f"TLS with Kafka failed: {cause}")


def _tls_context(security: KafkaSettings) -> ssl.SSLContext | None:
    if not (security.tls or security.ca_file or security.cert_file):
        return None
    try:
        context = ssl.create_default_context(cafile=security.ca_file)
        if security.cert_file:
            # With None for a password, OpenSSL would prompt on the terminal.
            password = security.key_password.get_secret_value() if security.key_password else ""
            context.load_cert_chain(security.cert_file, security.key_file, password)
    except OSError as error:
        raise UpwellError(
            f"Check kafka.ca_file, cert_file, key_file and key_password: {error}"
        ) from None
    return context
