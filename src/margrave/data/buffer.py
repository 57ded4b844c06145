"""Reusable memory in which rows from several places are joined."""

import numpy as np
from numpy import uint64

from margrave.kernels.jit import kernel
from margrave.kernels.memory import mapped
from margrave.kernels.rows import DenseRows, Rows, SparseRows


def looks_dense(rows: int, entries: int, features: int) -> bool:
    """Whether a dense matrix would be no larger."""
    return 0 < rows * features <= 2 * entries


def entry_count(rows: Rows, chosen: np.ndarray) -> int:
    """The entries of some rows."""
    if isinstance(rows, DenseRows):
        return len(chosen) * rows.values.shape[1]
    return int(rows.offsets[1:].take(chosen).sum() - rows.offsets.take(chosen).sum())


def row_range(rows: Rows, start: int, stop: int) -> Rows:
    """Consecutive rows, sharing their entries' memory."""
    if isinstance(rows, DenseRows):
        return DenseRows(rows.values[start:stop])
    offsets = rows.offsets[start : stop + 1]
    entries = slice(offsets[0], offsets[-1])
    return SparseRows(offsets - offsets[0], rows.ids[entries], rows.values[entries])


@kernel
def _copy_entries(rows: SparseRows, chosen: np.ndarray, out: SparseRows) -> None:
    for at in range(len(chosen)):
        rows.prefetch_span(chosen[min(at + 12, len(chosen) - 1)])
        rows.prefetch(chosen[min(at + 6, len(chosen) - 1)])
        start, stop = rows.span(chosen[at])
        shift = uint64(out.offsets[at]) - start
        for position in range(start, stop):
            out.ids[position + shift] = rows.ids[position]
            out.values[position + shift] = rows.values[position]
        out.offsets[at + 1] = stop + shift


@kernel
def _spread_entries(rows: SparseRows, chosen: np.ndarray, out: np.ndarray) -> None:
    for at in range(len(chosen)):
        rows.prefetch(chosen[min(at + 4, len(chosen) - 1)])
        dense = out[at]
        for feature in range(uint64(len(dense))):
            dense[feature] = 0
        rows.copy_to(chosen[at], dense)


@kernel
def _copy_nonzeros(rows: Rows, out: SparseRows) -> None:
    count = uint64(0)
    for row in range(rows.size()):
        start, stop = rows.span(row)
        for position in range(start, stop):
            out.ids[count], out.values[count] = rows.entry(row, position)
            count += uint64(out.values[count] != 0)
        out.offsets[row + 1] = count


def nonzeros(rows: Rows) -> SparseRows:
    """A sparse copy without zeros."""
    offsets, room = np.zeros(rows.size() + 1, np.int64), rows.values.size
    ids, values = np.empty(room, np.uint32), np.empty(room, np.float32)
    _copy_nonzeros(rows, SparseRows(offsets, ids, values))
    return SparseRows(offsets, ids[: offsets[-1]], values[: offsets[-1]])


class RowBuffer:
    """Room for so many rows and entries: dense if `features` is given, otherwise sparse.

    Only what is filled takes memory. Callers see to it that the rows fit.
    """

    def __init__(self, rows: int, entries: int, features: int = 0) -> None:
        self.length = 0
        self._all: Rows
        if features:
            self._all = DenseRows(mapped((rows, features), np.float32))
        else:
            self._all = SparseRows(
                mapped((rows + 1,), np.int64),
                mapped((entries,), np.uint32),
                mapped((entries,), np.float32),
            )

    @property
    def rows(self) -> Rows:
        if isinstance(self._all, DenseRows):
            return DenseRows(self._all.values[: self.length])
        offsets, ids, values = self._all
        end = offsets[self.length]
        return SparseRows(offsets[: self.length + 1], ids[:end], values[:end])

    def fits(self, rows: int, entries: int) -> bool:
        """Whether so much more can be added."""
        room = self._all.values.size - self.rows.values.size
        return self.length + rows <= self._all.size() and entries <= room

    def append(self, rows: Rows) -> None:
        """Add rows of either layout. Their offsets and ids may be of narrower types."""
        start, stop = self.length, self.length + rows.size()
        if isinstance(self._all, SparseRows):
            offsets, ids, values = self._all
            rows = _with_ids(rows) if isinstance(rows, DenseRows) else rows
            np.add(rows.offsets[1:], offsets[start], out=offsets[start + 1 : stop + 1])
            entries = slice(offsets[start], offsets[stop])
            ids[entries], values[entries] = rows.ids, rows.values
        elif isinstance(rows, DenseRows):
            known = rows.values.shape[1]
            self._all.values[start:stop, :known] = rows.values
            self._all.values[start:stop, known:] = 0
        else:
            usual = np.asarray(rows.offsets, np.int64), np.asarray(rows.ids, np.uint32), rows.values
            self.append_chosen(SparseRows(*usual), np.arange(rows.size(), dtype=np.uint32))
        self.length = stop

    def append_chosen(self, rows: Rows, chosen: np.ndarray) -> None:
        """Add the rows numbered in `chosen` (uint32). Dense ones must be as wide as the buffer."""
        start, stop = self.length, self.length + len(chosen)
        if isinstance(rows, DenseRows):
            rows.values.take(chosen, axis=0, out=self._all.values[start:stop], mode="clip")
        elif isinstance(self._all, DenseRows):
            _spread_entries(rows, chosen, self._all.values[start:stop])
        else:
            _copy_entries(rows, chosen, self._all._replace(offsets=self._all.offsets[start:]))
        self.length = stop


def _with_ids(rows: DenseRows) -> SparseRows:
    """The same rows, zeros included."""
    count, features = rows.values.shape
    ids = np.tile(np.arange(features, dtype=np.uint32), count)
    return SparseRows(np.arange(count + 1) * features, ids, rows.values.reshape(-1))


def take_rows(rows: Rows, chosen: np.ndarray, features: int = 0) -> Rows:
    """A copy of the rows numbered in `chosen`; with `features`, a dense one."""
    features = rows.values.shape[1] if isinstance(rows, DenseRows) else features
    buffer = RowBuffer(len(chosen), 0 if features else entry_count(rows, chosen), features)
    if features or isinstance(rows, SparseRows):
        buffer.append_chosen(rows, chosen)
    buffer.length = len(chosen)
    return buffer.rows
