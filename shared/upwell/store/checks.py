"""What Upwell requires of a Redis server's configuration."""

import logging

from upwell.errors import UpwellError
from upwell.store.node import Node
from upwell.store.server import Server

log = logging.getLogger(__name__)

SET_NOEVICTION = (
    "Set `maxmemory-policy noeviction` in redis.conf or in your provider's settings,"
    " on replicas too."
)


def check_server(server: Server) -> None:
    """Refuses a Redis that may evict keys, and warns of one that does not say."""
    for node in server.primaries():
        if doubt := eviction_doubt(node):
            log.warning("%s %s", doubt, SET_NOEVICTION)


def eviction_doubt(node: Node) -> str | None:
    """Raises if the node evicts. None if it is known not to."""
    name, policy = f"Redis at {node.address}", _eviction_policy(node)
    if policy == "noeviction":
        return None
    # The volatile policies too: leases, receipts and models on their way in have a TTL.
    if policy:
        raise UpwellError(
            f"{name} has maxmemory-policy {policy}, and would drop Upwell's state when full."
            f" {SET_NOEVICTION}"
        )
    if evicted := int(node.info("stats").get("evicted_keys", 0)):
        raise UpwellError(
            f"{name} hides its maxmemory-policy, but has evicted {evicted:,} keys, and would drop"
            f" Upwell's state too. {SET_NOEVICTION} Then restart it or run CONFIG RESETSTAT."
        )
    return (
        f"{name} hides its maxmemory-policy. It reports no evicted key so far, but any policy"
        " other than noeviction would drop Upwell's state when it is full."
    )


def _eviction_policy(node: Node) -> str | None:
    if policy := node.info("memory").get("maxmemory_policy"):
        return policy
    try:
        (name_and_value,) = node.run([("CONFIG", "GET", "maxmemory-policy")])
    except UpwellError:  # hosted servers disable CONFIG, each with an error of its own
        return None
    return name_and_value[1].decode() if name_and_value else None
