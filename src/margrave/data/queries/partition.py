"""Bringing the rows of each query together on disk, in memory that does not grow with them.

Rows are first written as they come, and counted in a fixed number of buckets by their keys. Runs
of buckets then become blocks, whose places in a second file are known from the counts, and one
more pass deals the rows to them. Keys are hashes, so each block is a random sample of queries.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from margrave.data.buffer import row_range, take_rows
from margrave.data.disk import Disk
from margrave.data.queries.index import RECORD
from margrave.kernels.memory import mapped
from margrave.kernels.rows import SparseRows

_BUCKET_BITS = 16  # so a bucket passes the smallest budget's block only beyond 100 GB of data
_DEALT_ROW_BYTES = 128  # two copies of a record and an offset, and sorting them


class _Files:
    """Records, ids and values, each in a file."""

    def __init__(self, disk: Disk) -> None:
        self._records, self._ids, self._values = (disk.temporary() for _ in range(3))

    def write(self, row: int, entry: int, records: np.ndarray, rows: SparseRows) -> None:
        self._records.write(row * RECORD.itemsize, records)
        self._ids.write(4 * entry, rows.ids)
        self._values.write(4 * entry, rows.values)

    def records(self, row: int, count: int) -> np.ndarray:
        records = mapped((count,), RECORD)
        self._records.read(row * RECORD.itemsize, records)
        return records

    def rows(self, entry: int, records: np.ndarray) -> SparseRows:
        offsets = np.append(0, records["entries"].cumsum())
        shape = (int(offsets[-1]),)
        rows = SparseRows(offsets, mapped(shape, np.uint32), mapped(shape, np.float32))
        self._ids.read(4 * entry, rows.ids)
        self._values.read(4 * entry, rows.values)
        return rows


class Partition:
    """Takes rows in any order, and gives them back in blocks of whole queries."""

    def __init__(self, disk: Disk, batch_bytes: int) -> None:
        self.rows, self.entries = np.zeros((2, 1 << _BUCKET_BITS), np.int64)  # by bucket
        self._disk, self._batch_bytes, self._files = disk, batch_bytes, _Files(disk)
        self._row_count = self._entry_count = 0

    def add(self, records: np.ndarray, rows: SparseRows | None = None) -> None:
        if rows is None:
            nothing = np.empty(0, np.uint32), np.empty(0, np.float32)
            rows = SparseRows(np.zeros(len(records) + 1, np.int64), *nothing)
        records["entries"] = np.diff(rows.offsets)
        buckets = _buckets(records)
        np.add.at(self.rows, buckets, 1)
        np.add.at(self.entries, buckets, records["entries"])
        self._files.write(self._row_count, self._entry_count, records, rows)
        self._row_count += len(records)
        self._entry_count += len(rows.ids)

    def blocks(self, costs: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, SparseRows]]:
        """Blocks of like cost, given each bucket's. Only a block of one bucket passes `most`."""
        cuts = _cuts(costs, most)
        row_starts, entry_starts = (
            np.append(0, counts.cumsum())[cuts] for counts in (self.rows, self.entries)
        )
        self._files = self._dealt(cuts, row_starts.copy(), entry_starts.copy())
        for (row, end), entry in zip(pairwise(row_starts.tolist()), entry_starts, strict=False):
            if row < end:
                yield self._block(row, end, int(entry))

    def _block(self, row: int, end: int, entry: int) -> tuple[np.ndarray, SparseRows]:
        records = self._files.records(row, end - row)
        return records, self._files.rows(entry, records)

    def _dealt(self, cuts: np.ndarray, next_row: np.ndarray, next_entry: np.ndarray) -> _Files:
        dealt = _Files(self._disk)
        for records, rows in self._batches():
            blocks = cuts.searchsorted(_buckets(records), "right") - 1
            order = blocks.argsort(kind="stable").astype(np.uint32)
            records, ordered = records.take(order), take_rows(rows, order)
            bounds = blocks.take(order).searchsorted(np.arange(len(cuts)))
            for block in np.flatnonzero(np.diff(bounds)):
                start, stop = bounds[block : block + 2]
                part = row_range(ordered, start, stop)
                assert isinstance(part, SparseRows)
                dealt.write(int(next_row[block]), int(next_entry[block]), records[start:stop], part)
                next_row[block] += stop - start
                next_entry[block] += len(part.ids)
        return dealt

    def _batches(self) -> Iterator[tuple[np.ndarray, SparseRows]]:
        usual_row = _DEALT_ROW_BYTES + 16 * self._entry_count // self._row_count
        row = entry = 0
        while row < self._row_count:
            count = min(1 + self._batch_bytes // usual_row, self._row_count - row)
            records = self._files.records(row, count)
            sizes = (_DEALT_ROW_BYTES + 16 * records["entries"]).cumsum()
            records = records[: max(1, sizes.searchsorted(self._batch_bytes))]
            yield records, self._files.rows(entry, records)
            row, entry = row + len(records), entry + int(records["entries"].sum())


def _buckets(records: np.ndarray) -> np.ndarray:
    return (records["key"] >> np.uint64(64 - _BUCKET_BITS)).astype(np.intp)


def _cuts(costs: np.ndarray, most: int) -> np.ndarray:
    """The first bucket of each block, and the end."""
    before, cuts = np.append(0, costs.cumsum()), [0]
    while (start := cuts[-1]) < len(costs):
        left = int(before[-1] - before[start])
        share = left / max(1, -(-left // most))
        even = before.searchsorted(before[start] + share) if left > most else len(costs)
        fitting = before.searchsorted(before[start] + most, "right") - 1
        cuts.append(max(start + 1, int(min(even, fitting))))
    return np.array(cuts)
