"""Which rows the dual solver's next sweep visits, and where they are.

Rows come in three nested sets. A full pass visits all of them. The passes between visit only the
active rows, whose duals have not settled on a bound. When progress is slow, the few hot rows that
hold most of the gap get extra sweeps: they are typically near twins with different labels.

Out of core this is selective block minimization (Chang and Roth, 2011). A pass copies the hot rows
to memory, or all active rows if they fit, and then the passes between need no disk at all.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from margrave.data.block import Block, padded_length
from margrave.data.buffer import RowBuffer, entry_count
from margrave.data.dataset import Dataset, ResidentDataset, Sweep, Sweeps
from margrave.data.store.streamed import StreamedDataset
from margrave.kernels.memory import mapped
from margrave.solvers.problem import Tile

_HOT_SHARE = 0.3  # of a pass, the most that hot sweeps add
_HOT_SWEEPS = 20
_CALL_ENTRIES = 100_000  # sweeps of fewer are repeated, or Python would take most of the time
_MOST_SWEEPS = 8
_HELD_ROW_BYTES = 64  # a held row's offset, class, weight, number and places in lists
_HOT_ROOM = 1 / 16  # of the active rows; few more can hold ten times the mean gap

_SHRUNK, _ACTIVE, _HOT = 0, 1, 2


class Descend(Protocol):
    def __call__(
        self, block: Block, duals: np.ndarray, order: np.ndarray, sweeps: int, pass_rows: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Sweep some of the `pass_rows` in a pass, or extra ones if that is 0.

        Returns those that are still active, and the hot ones.
        """


class Rows(Protocol):
    def next_pass(
        self, descend: Descend, full: bool, learning: bool, slow: bool
    ) -> Sweeps[None]: ...

    def duals(self, changing: bool) -> Iterator[np.ndarray]:
        """The duals of all rows, as `RowState.parts` gives them."""


def working_set(tile: Tile, repeats: bool, inner_passes: int) -> Rows:
    """With `repeats`, a pass over few rows may sweep them several times."""
    if isinstance(data := tile.problem.data, ResidentDataset):
        return _Resident(data, tile, repeats)
    assert isinstance(data, StreamedDataset)
    return _PlainBlocks(data, tile, inner_passes) if data.fixed else _Selective(data, tile, repeats)


class _InHand:
    """Rows in memory with their duals."""

    def __init__(self, block: Block, duals: np.ndarray, repeats: bool) -> None:
        self.block, self.duals, self._repeats = block, duals, repeats
        self.active = self.hot = np.empty(0, np.uint32)

    def sweep_hot(self, descend: Descend, active_rows: int) -> None:
        if len(self.hot):
            sweeps = min(_HOT_SWEEPS, int(_HOT_SHARE * active_rows / len(self.hot)))
            descend(self.block, self.duals, self.hot, sweeps, 0)

    def sweep(self, descend: Descend, full: bool) -> None:
        block = self.block
        order = np.arange(block.length, dtype=np.uint32) if full else np.sort(self.active)
        entries = (len(order) + 1) * (20 + block.rows.values.size / max(block.length, 1))
        repeated = self._repeats and not full
        sweeps = min(_MOST_SWEEPS, 1 + int(_CALL_ENTRIES / entries)) if repeated else 1
        self.active, self.hot = descend(block, self.duals, order, sweeps, len(order))


class _Resident:
    def __init__(self, data: ResidentDataset, tile: Tile, repeats: bool) -> None:
        self._state = data.state("duals", tile.dual_width(), tile.dtype)
        self._rows = _InHand(tile.view(data.block), self._state.read(data.block), repeats)

    def next_pass(self, descend: Descend, full: bool, learning: bool, slow: bool) -> Sweeps[None]:
        yield None
        if slow:
            self._rows.sweep_hot(descend, len(self._rows.active))
        self._rows.sweep(descend, full)

    def duals(self, changing: bool) -> Iterator[np.ndarray]:
        return self._state.parts(changing)


class _PlainBlocks:
    """Block minimization as published (Yu, Hsieh, Chang and Lin, 2012)."""

    def __init__(self, data: Dataset, tile: Tile, inner_passes: int) -> None:
        self._state, self._rows = (
            data.state("duals", tile.dual_width(), tile.dtype),
            data.shape.rows,
        )
        self._inner_passes, self._view = inner_passes, tile.view

    def next_pass(self, descend: Descend, full: bool, learning: bool, slow: bool) -> Sweeps[None]:
        def visit(block: Block) -> None:
            block = self._view(block)
            duals, order = self._state.read(block), np.arange(block.length, dtype=np.uint32)
            active, _ = descend(block, duals, order, 1, self._rows)
            if learning:
                descend(block, duals, active, self._inner_passes - 1, 0)
                self._state.write(block, duals)

        yield Sweep(visit)

    def duals(self, changing: bool) -> Iterator[np.ndarray]:
        return self._state.parts(changing)


class _Selection:
    """Copies of rows from many blocks, as far as there is room."""

    def __init__(self, data: StreamedDataset, rows: int, entries: int, like: np.ndarray) -> None:
        self._buffer = RowBuffer(rows, entries, data.shape.features * data.shape.dense)
        self._columns = mapped((2, padded_length(rows)), np.float32)
        self._duals = mapped((rows, like.shape[1]), like.dtype)
        self._numbers, self._marks = mapped((rows,), np.int64), mapped((rows,), np.uint8)
        self._data, self.whole, self.has_room = data, True, rows > 0

    def add(self, block: Block, duals: np.ndarray, marks: np.ndarray, least_mark: int) -> None:
        chosen = np.flatnonzero(marks >= least_mark).astype(np.uint32)
        if not self._buffer.fits(len(chosen), entry_count(block.rows, chosen)):
            self.whole = False
            return
        added = slice(self._buffer.length, self._buffer.length + len(chosen))
        self._buffer.append_chosen(block.rows, chosen)
        self._columns[:, added] = block.classes.take(chosen), block.weights.take(chosen)
        self._duals[added], self._marks[added] = duals.take(chosen, axis=0), marks.take(chosen)
        self._numbers[added] = self._data.row_numbers(chosen)

    def finish(self, repeats: bool) -> tuple[_InHand, np.ndarray]:
        """The rows, and their numbers in the store."""
        count = self._buffer.length
        block = Block(self._buffer.rows, count, *self._columns)
        rows = _InHand(block, self._duals[:count], repeats)
        rows.active = np.arange(count, dtype=np.uint32)
        rows.hot = rows.active[self._marks[:count] == _HOT]
        return rows, self._numbers[:count]


class _Selective:
    def __init__(self, data: StreamedDataset, tile: Tile, repeats: bool) -> None:
        width, dtype, self._view = tile.dual_width(), tile.dtype, tile.view
        self._data, self._repeats, self._like = data, repeats, np.empty((0, width), dtype)
        self._duals, self._marks = data.state("duals", width, dtype), data.state("marks", 1, "u4")
        self._held: _InHand | None = None
        self._holds_all_active, self._held_rows, self._borrowed = False, 0, 0
        self._active_rows, self._active_entries = data.shape.rows, data.shape.entries

    def next_pass(self, descend: Descend, full: bool, learning: bool, slow: bool) -> Sweeps[None]:
        yield None
        if self._held and slow:
            self._held.sweep_hot(descend, self._active_rows)
        if self._held and self._holds_all_active and not full:
            self._held.sweep(descend, False)
            self._active_rows = len(self._held.active)
            self._active_entries = entry_count(self._held.block.rows, self._held.active)
        else:
            self._held = None
            yield from self._stream(descend, full, learning, slow)

    def duals(self, changing: bool) -> Iterator[np.ndarray]:
        return self._duals.parts(changing)

    def _stream(self, descend: Descend, full: bool, learning: bool, slow: bool) -> Sweeps[None]:
        selection, least_mark = self._select(learning, slow)
        pass_rows = self._data.shape.rows if full else self._active_rows
        self._active_rows = self._active_entries = 0

        def visit(block: Block) -> None:
            block = self._view(block)
            duals, states = self._duals.read(block), self._marks.read(block)
            marks = states[: block.length, 0]
            order = np.arange(block.length) if full else np.flatnonzero(marks)
            active, hot = descend(block, duals, order.astype(np.uint32), 1, pass_rows)
            marks[:], marks[active], marks[hot] = _SHRUNK, _ACTIVE, _HOT
            self._active_rows += len(active)
            self._active_entries += entry_count(block.rows, active)
            self._duals.write(block, duals)
            self._marks.write(block, states)
            if selection.whole and selection.has_room:
                selection.add(block, duals, marks, least_mark)

        yield Sweep(visit, mixed=learning)
        self._held, numbers = selection.finish(self._repeats)
        self._holds_all_active = selection.whole and selection.has_room and least_mark == _ACTIVE
        self._held_rows = len(numbers)
        self._duals.overlay(numbers, self._held.duals)

    def _select(self, learning: bool, slow: bool) -> tuple[_Selection, int]:
        """Room for the rows that the coming pass leaves active if they should fit, else the hot."""
        data, kept_bytes = self._data, _HELD_ROW_BYTES + self._like.itemsize * self._like.shape[1]
        # The last selection's duals stay until the pass has written them back.
        lendable = max(0, data.lendable - kept_bytes * self._held_rows)
        rows, entries = self._active_rows, self._active_entries
        size = kept_bytes * rows + (4 if data.shape.dense else 8) * entries + 1
        share = min(1.25, lendable / size) * learning
        least_mark = _ACTIVE if share >= 1 else _HOT
        share = share if share >= 1 else min(share, _HOT_ROOM * slow)
        wanted = int(share * size) + kept_bytes * self._held_rows
        data.cache.lend(wanted - self._borrowed)
        self._borrowed = wanted
        return _Selection(data, int(share * rows), int(share * entries), self._like), least_mark
