"""Named sets of arrays (models, saved popularity), each replaced as one atomic version."""

import secrets
import time
from collections.abc import Collection
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson

from upwell.base.arrays import Array, Arrays
from upwell.errors import UnavailableError
from upwell.schema.messages import now_ms
from upwell.store.lease import Lease
from upwell.store.server import Script, Server, as_dict

_CHUNK_BYTES = 128_000  # short commands, so that lists are served in between
_PAUSE_SECONDS = 0.001  # after each chunk that is moved `gently`, for the requests beside it
_UNPUBLISHED_SECONDS = 600
_REPLACED_SECONDS = 60  # for readers that are halfway through

_ADD_CHUNK = Script("""
redis.call('HSET', KEYS[1], ARGV[1], ARGV[2])
redis.call('EXPIRE', KEYS[1], ARGV[3])
""")
# KEYS: lease, manifests, new chunks, old chunks, state.
# ARGV: token, name, manifest, chunks, seconds, then fields of the state to set with it.
_PUBLISH = Script("""
if redis.call('GET', KEYS[1]) ~= ARGV[1]
    or redis.call('HLEN', KEYS[3]) ~= tonumber(ARGV[4]) then return 0 end
redis.call('PERSIST', KEYS[3])
redis.call('EXPIRE', KEYS[4], ARGV[5])
redis.call('HSET', KEYS[2], ARGV[2], ARGV[3])
if #ARGV > 5 then redis.call('HSET', KEYS[5], unpack(ARGV, 6)) end
return 1
""")


@dataclass(frozen=True)
class Manifest:
    version: str
    saved_at: int
    items_mark: str  # of the id table that the arrays are indexed by
    shapes: dict[str, tuple[str, list[int]]]
    facts: dict[str, Any]
    replaced: str  # the version before it


class Snapshots:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._manifests = server.key("meta", "snapshots")

    def manifests(self) -> dict[str, Manifest]:
        stored = as_dict(self._server.call("HGETALL", self._manifests))
        return {name.decode(): Manifest(**orjson.loads(text)) for name, text in stored.items()}

    def save(
        self,
        name: str,
        arrays: Arrays,
        items_mark: bytes,
        facts: dict[str, Any],
        lease: Lease,
        state: dict[str, Any] | None = None,
        *,
        gently: bool = False,
    ) -> Manifest:
        """Readers see the old version until the new one is whole, and only the holder may swap."""
        shapes = {key: (array.dtype.str, list(array.shape)) for key, array in arrays.items()}
        old = self.manifests().get(name)
        manifest = Manifest(
            secrets.token_hex(8),
            now_ms(),
            items_mark.decode(),
            shapes,
            facts,
            old.version if old else "",
        )
        key = self._chunks_key(manifest.version)
        chunks = _chunks({key: np.ascontiguousarray(array) for key, array in arrays.items()})
        for index, (_, chunk) in enumerate(chunks):
            self._server.call(*_ADD_CHUNK([key], index, chunk.tobytes(), _UNPUBLISHED_SECONDS))
            if gently:
                time.sleep(_PAUSE_SECONDS)
        keys = [lease.key, self._manifests, key, self._chunks_key(manifest.replaced)]
        keys.append(self._server.key("meta", "state"))
        changes = chain.from_iterable((state or {}).items())
        text = orjson.dumps(asdict(manifest))
        command = _PUBLISH(keys, lease.token, name, text, len(chunks), _REPLACED_SECONDS, *changes)
        if not self._server.call(*command):
            raise UnavailableError(f"{name} was not published: its lease lapsed meanwhile")
        if old and old.replaced:
            self._server.call("UNLINK", self._chunks_key(old.replaced))
        return manifest

    def load(
        self, manifest: Manifest, without: Collection[str] = (), *, gently: bool = False
    ) -> Arrays:
        arrays = {key: np.empty(shape, dtype) for key, (dtype, shape) in manifest.shapes.items()}
        for index, (key, chunk) in enumerate(_chunks(arrays)):
            if key in without:
                continue
            stored = self._server.call("HGET", self._chunks_key(manifest.version), index)
            if stored is None:
                raise UnavailableError("a snapshot was replaced while it was being read")
            chunk[:] = np.frombuffer(stored, np.uint8)
            if gently:
                time.sleep(_PAUSE_SECONDS)
        return {key: array for key, array in arrays.items() if key not in without}

    def discard(self, replaced: Manifest) -> None:
        self._server.call("UNLINK", self._chunks_key(replaced.version))

    def _chunks_key(self, version: str) -> bytes:
        return self._server.key("meta", f"snapshot:{version}")


def _chunks(arrays: Arrays) -> list[tuple[str, Array]]:
    views = {key: array.reshape(-1).view(np.uint8) for key, array in arrays.items()}
    return [
        (key, v[at : at + _CHUNK_BYTES])
        for key, v in views.items()
        for at in range(0, len(v), _CHUNK_BYTES)
    ]
