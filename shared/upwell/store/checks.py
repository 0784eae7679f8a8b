"""What Upwell requires of a Redis server's configuration."""

from upwell.errors import UpwellError
from upwell.store.server import Server


def check_server(server: Server) -> None:
    """Refuses a Redis that may evict keys. It asks INFO, since hosted servers disable CONFIG."""
    for address, memory in server.info("memory").items():
        policy = memory.get("maxmemory_policy", "noeviction")
        # The volatile policies too: leases, receipts and models on their way in have a TTL.
        if policy != "noeviction":
            raise UpwellError(
                f"Redis at {address} has maxmemory-policy {policy}, and would drop Upwell's state"
                " when full. Set `maxmemory-policy noeviction` in redis.conf or in your provider's"
                " settings, on replicas too."
            )
