"""The store as the doctor sees it: no call writes, and none grows with the namespace."""

from typing import Any, NamedTuple

import numpy as np
import orjson

from upwell.base.arrays import Array
from upwell.errors import UpwellError
from upwell.schema.layout import FORMAT, RECORD
from upwell.schema.owners import Owner
from upwell.store.documents import ItemDocuments
from upwell.store.logs import Logs
from upwell.store.server import Server, as_dict
from upwell.store.store import Store

_USERS_PER_SHARD = 64
_NOTE_BYTES = 2048


class Active(NamedTuple):
    owner: Owner
    admitted_at: int  # their last event, by the consumer's clock
    log_key: bytes
    notes_key: bytes


class _Logs(Logs):
    def lately_active(self) -> list[Active]:
        users = []
        for keys in self._keys:
            latest = [("ZRANGE", key, -_USERS_PER_SHARD, -1, "WITHSCORES") for key in keys.activity]
            both = [
                (int(float(at)), Owner(user.decode(), bool(is_visitor)))
                for is_visitor, flat in enumerate(self._server.run(latest))
                for user, at in as_dict(flat).items()
            ]
            users += [
                Active(owner, at, keys.log(owner), keys.notes(owner))
                for at, owner in sorted(both)[-_USERS_PER_SHARD:]
            ]
        return users

    def last_records(self, users: list[Active], count: int) -> list[Array]:
        commands = [("GETRANGE", user.log_key, -count * RECORD.itemsize, -1) for user in users]
        return [np.frombuffer(tail, RECORD) for tail in self._server.run(commands)]

    def last_notes(self, users: list[Active]) -> list[list[dict[str, Any]]]:
        tails = self._server.run([("GETRANGE", u.notes_key, -_NOTE_BYTES, -1) for u in users])
        # A tail of full length starts in the middle of a line.
        whole = (tail.splitlines()[len(tail) == _NOTE_BYTES :] for tail in tails)
        return [list(map(orjson.loads, lines)) for lines in whole]


class _Catalogue(ItemDocuments):
    def examples(self, count: int) -> list[int]:
        return list(map(int, self._server.call("HRANDFIELD", self._keys[0], count)))


class WatchedStore(Store):
    logs: _Logs
    catalogue: _Catalogue

    def __init__(self, server: Server) -> None:
        super().__init__(server)
        self.logs = _Logs(server)
        self.catalogue = _Catalogue(server)

    def check_format(self) -> None:
        if (stored := self.stored_format()) < FORMAT:
            raise UpwellError(
                f"This namespace is still in format {stored}. The first service that starts"
                " migrates it; run the doctor after that."
            )

    def swap_learning(self, read: bytes, agreed: bytes) -> bool:
        """Lets `agree` judge settings without storing them."""
        return True

    def is_restoring(self) -> bool:
        return bool(self.server.call("HEXISTS", self._state, "restoring"))

    def is_refreshing(self) -> bool:
        return bool(self.server.call("EXISTS", self.lease("worker", 0).key))
