"""Numbered feeds, which let a process keep its own copy of something current.

A stamp is an entry's number and the microsecond of its writing. Each entry names the stamp before
it, so a follower can tell when Redis went back in time and wrote other entries under old numbers.
"""

from upwell.store.server import Script, Server

_PAGE = 64

# For scripts that write to a feed. The state holds each feed's last stamp, under its name.
ADD_TO_FEED = """
local function add_to_feed(state, feed, name, entry)
  local last, time = redis.call('HGET', state, name) or '', redis.call('TIME')
  local number = string.format('%d', (string.match(last, '^%d+') or 0) + 1)
  local stamp = number .. ' ' .. time[1] .. '.' .. time[2]
  redis.call('XADD', feed, number .. '-0', 'entry', entry, 'after', last, 'stamp', stamp)
  redis.call('HSET', state, name, stamp)
end
"""
_ADD = Script(ADD_TO_FEED + "add_to_feed(KEYS[1], KEYS[2], ARGV[1], ARGV[2])", frees_memory=True)


def number_of(stamp: bytes) -> int:
    return int(stamp.partition(b" ")[0] or 0)


class Feed:
    def __init__(self, server: Server, name: str) -> None:
        self._server = server
        self._name = name
        self._key = server.key("meta", f"feed:{name}")

    def add(self, entry: bytes) -> None:
        self._server.call(*_ADD([self._server.key("meta", "state"), self._key], self._name, entry))

    def after(self, stamp: bytes, until: bytes) -> tuple[bytes, bytes] | None:
        """The next few entries, joined, and their last stamp. None if none follows that stamp."""
        span = (number_of(stamp) + 1, number_of(until))
        entries = []
        for _, (_, entry, _, before, _, own) in self._server.call(
            "XRANGE", self._key, *span, "COUNT", _PAGE
        ):
            if before != stamp:
                break
            entries.append(entry)
            stamp = own
        return (b"".join(entries), stamp) if entries else None

    def trim(self, stamp: bytes) -> None:
        self._server.call("XTRIM", self._key, "MINID", number_of(stamp) + 1)
