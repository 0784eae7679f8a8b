"""Routes commands over Redis Cluster.

redis-py's own cluster client resends commands that may have been applied, and reorders those that
were redirected. Here a write is sent again only when a node has refused it without running it.
"""

import random
import time
from collections import defaultdict
from collections.abc import Container, Sequence
from itertools import takewhile
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, MovedError, TryAgainError

from upwell.errors import UnavailableError
from upwell.store.node import Command, Node, Nodes

_PAUSE_SECONDS = 0.01
# Safe to send again. A command that is not listed counts as a write, which is only slower.
_READS = {"GET", "MGET", "STRLEN", "EXISTS", "HGET", "HMGET", "HGETALL", "HLEN", "LINDEX", "LRANGE"}
_READS |= {"SCARD", "SISMEMBER", "ZCARD", "ZSCORE", "XLEN", "XRANGE", "XREAD", "DUMP", "PTTL"}
_READS |= {"TYPE", "LLEN", "SMEMBERS", "ZRANGE"}

_Queues = dict[int, list[int]]  # by slot, the indices of commands in their order


class Cluster:
    def __init__(self, seed: Node) -> None:
        self._seed = seed
        self._nodes = Nodes(seed.options, [seed.options.get("host", "localhost")])
        self._owners: list[Node | None] = []  # by slot; empty when it must be asked for again

    def run(self, commands: Sequence[Command]) -> list[Any]:
        slots = list(map(_slot, commands))
        replies: list[Any] = [None] * len(commands)
        last = len(commands) - 1
        stages = [range(last + 1)] if len(set(slots)) == 1 else [range(last), [last]]
        try:
            for stage in stages:
                queues: _Queues = defaultdict(list)
                for index in stage:
                    queues[slots[index]].append(index)
                self._drain(commands, queues, replies)
        except UnavailableError:
            self._owners = []  # a replica may have taken over
            raise
        return replies

    def primaries(self) -> list[Node]:
        return [node for node in dict.fromkeys(self._read_owners()) if node]

    def close(self) -> None:
        self._seed.close()
        self._nodes.close()

    def _drain(self, commands: Sequence[Command], queues: _Queues, replies: list[Any]) -> None:
        owners = self._owners or self._read_owners()
        asked: dict[int, Node] = {}  # by command, the node that its keys have migrated to
        progressed = time.monotonic()
        while queues:
            heads = {slot: _head(commands, queue, asked) for slot, queue in queues.items()}
            wave: dict[Node, list[int]] = defaultdict(list)
            for slot, head in heads.items():
                if (node := asked.get(head[0]) or owners[slot]) is None:
                    raise UnavailableError(f"Redis Cluster has no node for slot {slot}")
                wave[node] += head
            refused = self._exchange(commands, wave, asked, replies)

            for slot, head in heads.items():
                again = _to_repeat(commands, head, refused)
                queues[slot][: len(head)] = again
                if len(again) < len(head):
                    progressed = time.monotonic()
                if not queues[slot]:
                    del queues[slot]
            for index, (node, refusal) in refused.items():
                asked.pop(index, None)
                if isinstance(refusal, AskError):
                    target = self._nodes[refusal.host or node.options["host"], refusal.port]
                    if isinstance(refusal, MovedError):
                        owners[refusal.slot_id] = target
                    else:
                        asked[index] = target
            if any(isinstance(refusal, TryAgainError) for _, refusal in refused.values()):
                time.sleep(_PAUSE_SECONDS)
            if refused and time.monotonic() - progressed > self._seed.options["socket_timeout"]:
                raise UnavailableError(f"Redis Cluster is still migrating slot {min(queues)}")

    def _exchange(
        self,
        commands: Sequence[Command],
        wave: dict[Node, list[int]],
        asked: dict[int, Node],
        replies: list[Any],
    ) -> dict[int, tuple[Node, Exception]]:
        """Writes to every node before it reads from any. Returns the refusals, by command."""
        connections, refused = {}, dict[int, tuple[Node, Exception]]()
        try:
            for node, indices in wave.items():
                request: list[Command] = []
                for index in indices:
                    request += [("ASKING",)] * (index in asked) + [commands[index]]
                connections[node] = node.send(request)
            for node, connection in connections.items():
                for index in wave[node]:
                    if index in asked:
                        connection.read_response()
                    try:
                        replies[index] = connection.read_response()
                    except (AskError, TryAgainError) as refusal:
                        refused[index] = node, refusal
        except BaseException as error:
            for connection in connections.values():
                connection.disconnect()  # replies may be left unread
            raise node.explained(error) from None
        return refused

    def _read_owners(self) -> list[Node | None]:
        known = [self._seed, *list(self._nodes.values())]
        random.shuffle(known)  # so that one silent node does not delay every attempt
        for node in known:
            try:
                (ranges,) = node.run([("CLUSTER", "SLOTS")])
            except UnavailableError as error:
                failure = error
                continue
            owners: list[Node | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
            for first, last, (host, port, *_), *_ in ranges:
                owner = self._nodes[host.decode() if host else node.options["host"], port]
                owners[first : last + 1] = [owner] * (last + 1 - first)
            self._owners = owners
            return owners
        raise failure


def _slot(command: Command) -> int:
    """That of the first key, which is the first argument with a hash tag. With none, slot 0."""
    for argument in command[3:4] if command[0] == "EVAL" else command[1:]:
        if isinstance(argument, bytes) and b"{" in argument:
            return key_slot(argument)
    return 0


def _head(commands: Sequence[Command], queue: list[int], asked: dict[int, Node]) -> list[int]:
    """The first commands of a slot that can go to one node, with no write overtaking another."""
    first, node = commands[queue[0]], asked.get(queue[0])
    if first[0] == "EVAL":
        return queue[:1]

    def fits(index: int) -> bool:
        command = commands[index]
        # Writes to one key are redirected together.
        alike = command[0] in _READS if first[0] in _READS else command[:2] == first[:2]
        return alike and asked.get(index) is node

    return list(takewhile(fits, queue))


def _to_repeat(commands: Sequence[Command], head: list[int], refused: Container[int]) -> list[int]:
    """The refused commands, and the reads that ran ahead of one."""
    again: list[int] = []
    for index in head:
        if index in refused or (again and commands[index][0] in _READS):
            again.append(index)
    return again
