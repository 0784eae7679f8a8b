"""Finds the address that a request came from, behind proxies too."""

import re
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address

from upwell.settings import PRIVATE_NETWORKS

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network

_MAX_HOPS = 16
_WITH_PORT = re.compile(r"\[(.+)\](?::\d+)?|([\d.]+):\d+")  # as some proxies write a hop


class Proxies:
    def __init__(self, trusted: Iterable[Network]) -> None:
        self._trusted = list(trusted)

    def client_of(self, peer: str, headers: Iterable[tuple[bytes, bytes]]) -> str:
        """The nearest hop that is not a trusted proxy. For IPv6, the first address of its /64.

        Each proxy appends its own peer to X-Forwarded-For, so only the right end can be believed.
        """
        forwarded = b",".join(value for name, value in headers if name == b"x-forwarded-for")
        hops = forwarded.decode("latin-1").rsplit(",", _MAX_HOPS)[-_MAX_HOPS:]
        client = _parsed(peer) or IPv4Address("127.0.0.1")
        while hops and _is_within(client, self._trusted) and (hop := _parsed(hops.pop())):
            client = hop
        if isinstance(client, IPv6Address) and not self._is_own(client):
            client = IPv6Network((int(client), 64), strict=False).network_address
        return str(client)

    def hides_clients(self, client: str) -> bool:
        """Whether this is one of the site's own addresses, and so may stand for all visitors."""
        return self._is_own(ip_address(client))

    def _is_own(self, address: Address) -> bool:
        return _is_within(address, self._trusted) or _is_within(address, PRIVATE_NETWORKS)


def _is_within(address: Address, networks: Iterable[Network]) -> bool:
    return any(address in network for network in networks)


def _parsed(hop: str) -> Address | None:
    hop = hop.strip()
    if with_port := _WITH_PORT.fullmatch(hop):
        hop = with_port[1] or with_port[2]
    try:
        address = ip_address(hop.partition("%")[0])
    except ValueError:
        return None
    return address.ipv4_mapped or address if isinstance(address, IPv6Address) else address
