"""Finds the address that a request came from, behind proxies too."""

import re
from collections.abc import Iterable
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from upwell.settings import PRIVATE_NETWORKS

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_LOOPBACK = IPv4Address("127.0.0.1")
_MAX_HOPS = 16
_MAX_HOP_LENGTH = 100
_REMEMBERED = 4096  # addresses, since parsing and matching one takes several microseconds
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([\d.]+):\d+")  # as some proxies write a hop


class Proxies:
    def __init__(self, trusted: Iterable[Network]) -> None:
        self._is_trusted = lru_cache(_REMEMBERED)(partial(_is_within, tuple(trusted)))
        self._is_private = lru_cache(_REMEMBERED)(partial(_is_within, PRIVATE_NETWORKS))

    def client_of(self, peer: str, headers: Iterable[tuple[bytes, bytes]]) -> str:
        """The nearest hop that is not a trusted proxy. For IPv6, the first address of its /64.

        Each proxy appends its own peer to X-Forwarded-For, so only the right end can be believed.
        """
        forwarded = b",".join(value for name, value in headers if name == b"x-forwarded-for")
        hops = forwarded.decode("latin-1").rsplit(",", _MAX_HOPS)[-_MAX_HOPS:]
        client = _parsed(peer) or _LOOPBACK
        while hops and self._is_trusted(client) and (hop := _parsed(hops.pop()[:_MAX_HOP_LENGTH])):
            client = hop
        if isinstance(client, IPv6Address) and not self._is_own(client):
            client = IPv6Network((int(client), 64), strict=False).network_address
        return str(client)

    def hides_clients(self, client: str) -> bool:
        """Whether this is one of the site's own addresses, and so may stand for all visitors."""
        return self._is_own(_parsed(client) or _LOOPBACK)

    def _is_own(self, address: Address) -> bool:
        return self._is_trusted(address) or self._is_private(address)


def _is_within(networks: Iterable[Network], address: Address) -> bool:
    return any(address in network for network in networks)


@lru_cache(_REMEMBERED)
def _parsed(hop: str) -> Address | None:
    hop = hop.strip()
    if with_port := _WITH_PORT.fullmatch(hop):
        hop = with_port[1] or with_port[2]
    try:
        address = ip_address(hop.partition("%")[0])
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
