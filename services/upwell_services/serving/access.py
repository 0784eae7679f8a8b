"""Who may call what."""

import hashlib
import ipaddress
from collections.abc import Mapping
from typing import Literal
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.types import Scope

from upwell.errors import UpwellError
from upwell.settings import Settings
from upwell_services.serving.addresses import Proxies

Right = Literal["read", "write"]


def check_exposure(settings: Settings) -> None:
    if not _is_loopback(settings.host) and not (settings.read_keys or settings.write_keys):
        raise UpwellError(
            f"Refusing to listen on {settings.host} without API keys. Set UPWELL_READ_KEYS and"
            " UPWELL_WRITE_KEYS, or listen on 127.0.0.1."
        )


class Access:
    def __init__(self, settings: Settings) -> None:
        # Digests are compared, so the time a comparison takes says nothing about a key.
        self._keys = {
            right: {_digest(key.get_secret_value().encode()) for key in keys}
            for right, keys in (("read", settings.read_keys), ("write", settings.write_keys))
        }
        self._publishable = {
            _digest(key.get_secret_value().encode()) for key in settings.publishable_keys
        }
        self._all_keys = self._keys["read"] | self._keys["write"] | self._publishable
        self._origins = {origin.rstrip("/").encode() for origin in settings.cors_origins}
        self._local_host = b"localhost"
        self._proxies = Proxies(settings.trusted_proxies)

    def check(self, headers: Mapping[bytes, bytes], right: Right, *, for_pages: bool) -> bool:
        """Returns whether the caller has only a publishable key."""
        if not self._all_keys:
            self._check_local(headers)
            return False
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        digest = _digest(key.strip())
        if scheme.lower() != b"bearer" or digest not in self._all_keys:
            challenge = {"WWW-Authenticate": "Bearer"}
            raise HTTPException(401, "Send an API key as `Authorization: Bearer KEY`.", challenge)
        if digest in self._keys[right]:
            return False
        if not (for_pages and digest in self._publishable):
            raise HTTPException(403, f"This route needs a {right} key.")
        if b"origin" in headers and not self.cors(headers):
            raise HTTPException(403, "This origin is not in cors_origins.")
        return True

    def client_of(self, scope: Scope) -> str:
        peer, _ = scope["client"] or ("", 0)
        return self._proxies.client_of(peer, scope["headers"])

    def cors(self, headers: Mapping[bytes, bytes]) -> dict[str, str]:
        """The headers that let a page from a configured origin read a reply."""
        origin = headers.get(b"origin")
        if origin is None or not self._publishable or self._origins.isdisjoint((origin, b"*")):
            return {}
        return {
            "access-control-allow-origin": origin.decode("latin-1"),
            "access-control-allow-headers": "authorization, content-encoding, content-type",
            "access-control-expose-headers": "retry-after",
            "access-control-allow-methods": "GET, POST",
            "access-control-max-age": "7200",
            "vary": "origin",
        }

    def _check_local(self, headers: Mapping[bytes, bytes]) -> None:
        """With no keys, a web page in the operator's browser must not reach the API either."""
        host, origin = headers.get(b"host", b"localhost"), headers.get(b"origin")
        if host != self._local_host and _names_loopback(host):
            self._local_host = host
        if host != self._local_host or origin not in (None, b"http://" + host):
            raise HTTPException(403, "Without API keys, only this machine's own programs may call.")


def _digest(key: bytes) -> bytes:
    return hashlib.blake2b(key).digest()


def _names_loopback(host_header: bytes) -> bool:
    try:
        return _is_loopback(urlsplit("//" + host_header.decode()).hostname or "")
    except ValueError:
        return False


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
