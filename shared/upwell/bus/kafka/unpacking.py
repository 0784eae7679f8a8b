"""Makes a kafka-python consumer return `Row`s, in bounded memory, and pass unreadable batches.

Its own unpacking takes a quarter of a consumer's time, inflates without limit, and stalls on a
batch that it cannot decode without saying where that ends. It still checks the checksums and skips
aborted transactions.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from kafka.consumer.fetcher import Fetcher
from kafka.record.default_records import DefaultRecord

from upwell.bus.kafka.batches import (
    Row,
    compile_kernels,
    end_of,
    inflate,
    is_plain,
    row_of,
    rows_of,
)

POLL_BYTES = 16 << 20


@dataclass
class Allowance:
    """What one poll has inflated. Once it is spent, the poll opens no further batch."""

    spent_bytes: int = 0

    @property
    def is_spent(self) -> bool:
        return self.spent_bytes >= POLL_BYTES

    def spend_all(self) -> None:
        self.spent_bytes += POLL_BYTES

    def renew(self) -> None:
        self.spent_bytes = 0


def unpack_in_bulk(consumer: Any, note_loss: Callable[[Any, int, int, str], None]) -> None:
    """`note_loss` is given the partition, the offsets and the fault of each unreadable batch."""
    fetcher, allowance = consumer._fetcher, Allowance()
    collect, append = fetcher.fetched_records, fetcher._append

    class Records(Fetcher.PartitionRecords):  # type: ignore[misc]
        next_fetch_offset: int

        def _maybe_skip_record(self, row: Row) -> bool:
            return bool(row[0] < self.fetch_offset)

        def _unpack_records(self, partition: Any, records: Any, *rest: Any) -> Iterator[Row]:
            batches = _Batches(records, allowance)
            try:
                for record in super()._unpack_records(partition, batches, *rest):
                    for row in record.value if isinstance(record.value, list) else [row_of(record)]:
                        self.next_fetch_offset = row[0] + 1
                        yield row
            except MemoryError:
                raise
            except Exception as error:  # each codec has errors of its own
                start = self.next_fetch_offset
                self.next_fetch_offset = end = max(start + 1, batches.end_of_current())
                note_loss(partition, start, end, f"Their record batch cannot be decoded: {error}")
                allowance.spend_all()  # it may have cost as much
                self.drain()

    def collect_one_poll(*arguments: Any, **options: Any) -> Any:
        allowance.renew()
        return collect(*arguments, **options)

    def append_until_spent(polled: Any, records: Any, room: int, *rest: Any) -> int:
        """Claiming all the room ends the poll, and other partitions' fetches wait for the next."""
        count: int = append(polled, records, room, *rest)
        return room if allowance.is_spent else count

    fetcher.PartitionRecords = Records
    fetcher.fetched_records, fetcher._append = collect_one_poll, append_until_spent
    compile_kernels()  # now, not while a session runs out


class _Batches:
    """Those of one fetch. They end early when the allowance is spent, and are fetched again."""

    def __init__(self, records: Any, allowance: Allowance) -> None:
        self._records = records
        self._allowance = allowance
        self._current: Any = None

    def next_batch(self) -> Any:
        self._current = None
        if self._allowance.is_spent:
            return None
        self._current = batch = self._records.next_batch()
        if batch is None:
            return None
        if is_plain(batch):  # a transaction's marker always is
            self._allowance.spent_bytes += batch.size_in_bytes
            return batch
        return _Whole(batch, self._allowance)

    def end_of_current(self) -> int:
        return 0 if self._current is None else end_of(self._current)


class _Whole:
    """A batch that passes through kafka-python as one record, whose value is all its rows."""

    def __init__(self, batch: Any, allowance: Allowance) -> None:
        self._batch = batch
        self._allowance = allowance

    def __getattr__(self, name: str) -> Any:
        return getattr(self._batch, name)

    def __iter__(self) -> Iterator[Any]:
        self._allowance.spent_bytes += inflate(self._batch)
        if rows := rows_of(self._batch):
            yield DefaultRecord(0, rows[-1][0], 0, 0, None, rows, [])
