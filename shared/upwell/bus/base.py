"""What Upwell asks of a bus."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from upwell.errors import InvalidInputError
from upwell.schema.messages import Kind

# The next offset of each source. A source is a partition, named as in `source_name`.
Offsets = dict[str, int]
Resume = Callable[[list[str]], Offsets]


def source_name(kind: Kind, topic_id: object, partition: int) -> str:
    """Offsets belong to one topic: a recreated one, or another bus, starts from none."""
    return f"{kind}:{topic_id}:{partition}"


class Chunk(NamedTuple):
    """Every message of one partition from offset `start` up to `end`. Offsets may have gaps."""

    kind: Kind
    source: str
    start: int
    end: int
    offsets: Sequence[int]
    times: Sequence[int]  # when each reached the bus, in epoch milliseconds
    keys: Sequence[bytes | None]
    payloads: Sequence[bytes | None]  # None is a tombstone
    producer_dated: bool = False  # some times are what a producer claimed, not the bus's own

    def part(self, first: int, last: int) -> "Chunk":
        start, end = (self.offsets[at - 1] + 1 if at else self.start for at in (first, last))
        return self._replace(
            start=start,
            end=end,
            offsets=self.offsets[first:last],
            times=self.times[first:last],
            keys=self.keys[first:last],
            payloads=self.payloads[first:last],
        )


class MessagesTooLargeError(InvalidInputError):
    """The bus will never take some of the messages. It has taken all the others."""

    def __init__(self, problem: str, refused: set[tuple[bytes, bytes]], offsets: Offsets) -> None:
        super().__init__("", problem)
        self.refused = refused  # each as its key and payload
        self.offsets = offsets  # just past the others


class Letters(NamedTuple):
    held: int
    latest: list[tuple[int, bytes]]  # the newest first, each with the time of its burial


class Reader(Protocol):
    """Reads this process's share of the partitions, from where `Resume` says."""

    positions: Offsets

    def poll(self, seconds: float) -> list[Chunk]: ...

    def rewind(self) -> None:
        """Ask `Resume` again before reading on."""

    def commit(self) -> None:
        """Everything polled so far is applied."""

    def close(self) -> None: ...


class Bus(Protocol):
    def publish(self, kind: Kind, messages: Sequence[tuple[bytes, bytes]]) -> Offsets:
        """Returns once the (key, payload) pairs are durable, with the offsets just past them."""

    def bury(self, letters: Sequence[bytes]) -> None:
        """Returns once the dead letters are durable."""

    def dead_letters(self) -> Iterator[bytes]: ...

    def last_letters(self, count: int) -> Letters: ...

    def backlog(self, applied: Offsets) -> Offsets:
        """For every source, how many messages lie past these offsets."""

    def reader(self, resume: Resume) -> Reader: ...

    def close(self) -> None: ...
