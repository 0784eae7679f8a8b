"""TLS to a node that a cluster or a sentinel named, often by an address that no certificate has."""

import socket
import ssl
from collections.abc import Callable
from typing import Any

import redis

_NAME_MISMATCHES = (62, 64)  # OpenSSL's codes for a wrong host name and a wrong IP address


class DiscoveredConnection(redis.SSLConnection):
    """Verifies the certificate in full, for any one of `certificate_names`.

    A node's connections share that list, and keep the name that last matched at its front.
    """

    def __init__(self, certificate_names: list[str], **options: Any) -> None:
        initialise: Callable[..., None] = super().__init__
        initialise(**options)
        self._names = certificate_names
        self._expected_name = certificate_names[0]

    def _connect(self) -> socket.socket:
        connect: Callable[[], socket.socket] = super()._connect
        names = list(self._names)
        for name in names:
            self._expected_name = name
            try:
                connected = connect()
            except ssl.SSLCertVerificationError as error:
                if error.verify_code not in _NAME_MISMATCHES or name == names[-1]:
                    raise
            else:
                self._names[:] = [name, *(other for other in names if other != name)]
                break
        return connected

    def _wrap_socket_with_ssl(self, sock: socket.socket) -> socket.socket:
        wrap: Callable[[socket.socket], socket.socket] = super()._wrap_socket_with_ssl
        address: str = self.host
        self.host = self._expected_name  # redis-py verifies the host that it connects to
        try:
            return wrap(sock)
        finally:
            self.host = address
