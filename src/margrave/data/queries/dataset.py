"""Training sets whose blocks hold whole queries: one block in memory, or many on disk."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from margrave.data.dataset import Change, Job, JobSize, ResidentState, RowState, Shape, digest_of
from margrave.data.disk import Disk, File
from margrave.data.queries.index import QueryBlock, QueryIndex
from margrave.kernels.memory import mapped
from margrave.kernels.rows import DenseRows, SparseRows
from margrave.kernels.simd import PACK_BYTES
from margrave.threads import read_ahead

_ROWS_AT = 6  # among a block's arrays


def _arrays(block: QueryBlock) -> list[np.ndarray]:
    return [block.grades, block.weights, *block.by_query, *block.rows]


class Queries(ABC):
    """Jobs run one after another; each uses the threads within a block."""

    shape: Shape
    most_rows: int  # of any block

    @abstractmethod
    def state(self, name: str, width: int, dtype: DTypeLike) -> Any: ...

    @abstractmethod
    def blocks(self, with_rows: bool) -> Iterable[QueryBlock]: ...

    @abstractmethod
    def viewed(self, change: Change, copies: bool = False) -> "Queries":
        """The same rows with each block changed, as `Dataset.viewed` gives them."""

    def run(self, jobs: Sequence[Job], size: JobSize, threads: int) -> None:
        sweep: Any
        for sweep in (sweep for job in jobs for sweep in job if sweep):
            for block in self.blocks(sweep.reads_rows):
                sweep.visit(block)

    def fingerprint(self) -> str:
        return digest_of(array for block in self.blocks(True) for array in _arrays(block))


class ResidentQueries(Queries):
    def __init__(self, block: QueryBlock, shape: Shape) -> None:
        self.shape, self.most_rows, self._block = shape, block.length, block

    def state(self, name: str, width: int, dtype: DTypeLike) -> RowState:
        return ResidentState(self.shape.rows, width, dtype)

    def blocks(self, with_rows: bool) -> Iterable[QueryBlock]:
        return [self._block]

    def viewed(self, change: Change, copies: bool = False) -> Queries:
        return ResidentQueries(change(self._block, np.arange(self._block.length)), self.shape)


class _Shelved(NamedTuple):
    """Where a block lies in the file. Its rows come last, so that they can be left unread."""

    first: int
    at: int
    bounds: list[int]  # of its arrays, from `at`
    layout: list[tuple[np.dtype, tuple[int, ...]]]

    def block(self, content: np.ndarray) -> QueryBlock:
        arrays = [
            np.ndarray(shape, dtype, content, start)
            for start, (dtype, shape) in zip(self.bounds, self.layout, strict=False)
        ]
        grades, weights, *index = arrays[:_ROWS_AT]
        rows: Any = DenseRows if len(arrays) == _ROWS_AT + 1 else SparseRows
        parts = QueryIndex(*index), rows(*arrays[_ROWS_AT:])
        return QueryBlock(self.first, len(grades), grades, weights, *parts)


class StoredQueries(Queries):
    """A thread reads the next block while the last is in use, and as many as fit are kept.

    Whoever adds the blocks sets the shape.
    """

    def __init__(self, disk: Disk) -> None:
        self.most_rows = 0
        self.spare = 0  # the bytes in which blocks may be kept
        self._disk, self._file, self._size = disk, disk.temporary(), 0
        self._shelf: list[_Shelved] = []
        self._kept: dict[int, np.ndarray] = {}
        self._buffers: list[np.ndarray] = []

    def add(self, block: QueryBlock) -> None:
        arrays, bounds = _arrays(block), [0]
        for array in arrays:
            self._file.write(self._size + bounds[-1], array)
            bounds.append(bounds[-1] + array.nbytes + -array.nbytes % PACK_BYTES)
        layout = [(array.dtype, array.shape) for array in arrays]
        self._shelf.append(_Shelved(block.first, self._size, bounds, layout))
        self._size += bounds[-1]
        self._file.write(self._size, np.zeros(1, np.uint8))  # the last padding must be readable
        self.most_rows = max(self.most_rows, block.length)

    def state(self, name: str, width: int, dtype: DTypeLike) -> Any:
        buffer = mapped((self.most_rows, width), dtype)
        return _StateFile(self._disk.temporary(), buffer, self.shape.rows)

    def blocks(self, with_rows: bool) -> Iterator[QueryBlock]:
        """Each lasts until the next is asked for."""
        largest = max(shelved.bounds[-1] for shelved in self._shelf)
        self._buffers = self._buffers or [mapped((largest,), np.uint8) for _ in range(2)]
        return read_ahead(lambda number: self._read(number, with_rows), len(self._shelf))

    def viewed(self, change: Change, copies: bool = False) -> Queries:
        def blocks(with_rows: bool) -> Iterator[QueryBlock]:
            for block in self.blocks(with_rows):
                numbers = np.arange(block.first, block.first + block.length)
                yield change(block, numbers) if with_rows or not copies else block

        view: Any = copy(self)
        view.blocks = blocks
        return view

    def _read(self, number: int, with_rows: bool) -> QueryBlock:
        shelved = self._shelf[number]
        if (content := self._kept.get(number)) is None:
            content, size = self._buffers[number % 2], shelved.bounds[-1 if with_rows else _ROWS_AT]
            if with_rows and size <= self.spare:
                content = self._kept[number] = mapped((size,), np.uint8)
                self.spare -= size
            self._file.read(shelved.at, content[:size])
        return shelved.block(content)


class _StateFile:
    """A row state, of which one block's part is in memory."""

    def __init__(self, file: File, buffer: np.ndarray, rows: int) -> None:
        self._file, self._buffer, self._row_bytes = file, buffer, buffer[0].nbytes
        file.write(rows * self._row_bytes, np.zeros(1, np.uint8))  # unwritten rows read as zero

    def read(self, block: QueryBlock) -> np.ndarray:
        self._file.read(block.first * self._row_bytes, self._buffer[: block.length])
        return self._buffer[: block.length]

    def write(self, block: QueryBlock, values: np.ndarray) -> None:
        self._file.write(block.first * self._row_bytes, values)
