"""Numbered feeds, which let a process keep its own copy of something current."""

from upwell.store.server import Server

_PAGE = 64


class Feed:
    """Entries are numbered from 1 with no gaps. The state holds the last number."""

    def __init__(self, server: Server, name: str) -> None:
        self._server = server
        self._key = server.key("meta", f"feed:{name}")

    def after(self, position: int, until: int) -> list[bytes]:
        """The next few entries. Empty if there are none, or if the next one was trimmed."""
        entries = self._server.call("XRANGE", self._key, position + 1, until, "COUNT", _PAGE)
        if not entries or entries[0][0] != b"%d-0" % (position + 1):
            return []
        return [fields[1] for _, fields in entries]

    def trim(self, position: int) -> None:
        self._server.call("XTRIM", self._key, "MINID", position + 1)
