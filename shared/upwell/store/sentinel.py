"""Follows the primary that Redis Sentinel names."""

from collections.abc import Sequence
from typing import Any

from upwell.errors import UnavailableError, UpwellError
from upwell.store.node import Command, Node, Nodes
from upwell.store.urls import Location


class Sentinels:
    """Asks again after any failure. Sentinel cuts off the clients of a primary that it demotes."""

    def __init__(self, location: Location) -> None:
        self._service = location.service
        self._sentinels = [Node(options) for options in location.sentinels]
        hosts = [options.get("host", "localhost") for options in location.sentinels]
        self._nodes = Nodes(location.options, hosts)
        self._primary: Node | None = None

    def run(self, commands: Sequence[Command]) -> list[Any]:
        self._primary = primary = self._primary or self._discover()
        try:
            return primary.run(commands)
        except UnavailableError:
            self._primary = None
            raise

    def primaries(self) -> list[Node]:
        return [self._discover()]

    def close(self) -> None:
        self._nodes.close()
        for sentinel in self._sentinels:
            sentinel.close()

    def _discover(self) -> Node:
        failures, sentinels = [], self._sentinels
        for at, sentinel in enumerate(sentinels):
            try:
                (found,) = sentinel.run([("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._service)])
                if not found:
                    continue
                node = self._nodes[found[0].decode(), int(found[1])]
                if node.info("replication")["role"] == "master":
                    self._sentinels = sentinels[at:] + sentinels[:at]
                    return node
                failures.append(f"{node.address} is a replica")
            except UnavailableError as error:
                failures.append(str(error))
        if not failures:
            raise UpwellError(f"No sentinel in redis_url knows the service {self._service!r}")
        raise UnavailableError(f"Sentinel names no working primary: {'; '.join(failures)}")
