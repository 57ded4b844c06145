"""Dask arrays: each worker takes a run of blocks, one at a time, into files on its own disk."""

import sys
from collections.abc import Sequence
from typing import Any

import dask
import numpy as np
from distributed import Future

from margrave.cluster.crew import Crew, Desk
from margrave.data.arrays import as_matrix, as_rows
from margrave.data.disk import Disk
from margrave.data.inputs import check_count
from margrave.data.sources import is_paths
from margrave.errors import DataError, OptionError
from margrave.threads import even_ranges


def is_dask_array(data: Any) -> bool:
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(data, module.Array)


def row_blocks(data: Any, *columns: Any) -> list[tuple]:
    """For each block of whole rows, its delayed matrix and its part of each column, or None."""
    if not is_dask_array(data):
        raise OptionError(
            "a cluster takes files, URLs or Dask arrays, so that rows need not pass through the "
            "client; see dask.array.from_array"
        )
    if data.ndim != 2:
        raise DataError(f"the matrix must have two dimensions, not the shape {data.shape}")
    if np.isnan(data.shape).any():
        data = data.copy().compute_chunk_sizes()
    if not data.shape[0]:
        raise DataError("the matrix has no rows")
    data = data.rechunk({1: -1})
    parts = [data.to_delayed().ravel(), *(_cut(column, data.chunks[0]) for column in columns)]
    blocks = zip(data.chunks[0], *parts, strict=True)
    return [tuple(block) for rows, *block in blocks if rows]


def _cut(column: Any, lengths: tuple[int, ...]) -> Sequence[Any]:
    from dask.array import from_array

    if column is None:
        return [None] * len(lengths)
    if is_paths(column) and not isinstance(column, list):
        raise OptionError("on a cluster, a matrix's labels and weights must be arrays")
    if not is_dask_array(column):
        column = column.tocsr() if hasattr(column, "tocsr") else np.atleast_1d(column)
        column = from_array(column, -1, asarray=False)
    if np.isnan(column.shape).any():
        column = column.copy().compute_chunk_sizes()
    check_count(sum(lengths), column.shape[0], "labels or weights")
    return column.rechunk((lengths, *[-1] * (column.ndim - 1))).to_delayed().ravel()


def hand_out(crew: Crew, blocks: list[tuple]) -> list[list[Future]]:
    """For each worker, the task after which its pile is whole."""
    ends = []
    for at, (start, stop) in enumerate(even_ranges(len(blocks), len(crew))):
        last: list[Future] = []
        for block in computed(crew, blocks[start:stop]):
            last = [crew.submit(at, _add_block, after=[block, *last])]
        ends.append(last)
    return ends


def computed(crew: Crew, blocks: list[tuple]) -> list[Future]:
    return crew.client.compute([dask.delayed(tuple)(list(block)) for block in blocks])


def _add_block(desk: Desk, block: tuple, *_: Any) -> None:
    desk.held.pile.add(*block)


class Pile:
    """Blocks of rows, joined in working files. Labels and weights stay in memory."""

    def __init__(self, disk: Disk) -> None:
        self._disk, self._files = disk, dict[str, Any]()
        self._labels, self._weights, self._lengths = list[Any](), list[Any](), list[Any]()
        self.rows = self._width = 0

    def add(self, matrix: Any, y: Any, weights: Any) -> None:
        matrix = as_matrix(matrix)
        if self._lengths or not (self.rows or isinstance(matrix, np.ndarray)):
            from scipy.sparse import csr_array

            matrix = csr_array(matrix)
        elif not isinstance(matrix, np.ndarray):
            matrix = matrix.toarray()
        rows: Any
        rows, self._width = as_rows(matrix)
        self._append("values", rows.values)
        if not isinstance(matrix, np.ndarray):
            self._append("ids", rows.ids.astype(self._id_type))
            self._lengths.append(np.diff(rows.offsets))
        self.rows += rows.size()
        self._labels.append(y)
        self._weights += [] if weights is None else [weights]

    def joined(self) -> tuple[Any, Any, Any]:
        """The matrix, as a map of the files, and its labels and weights."""
        from scipy import sparse

        if self._lengths:
            offsets = np.append(0, np.cumsum(np.concatenate(self._lengths)))
            count = int(offsets[-1])
            matrix = sparse.csr_array((self.rows, self._width), dtype=np.float32)
            matrix.data = self._map("values", np.float32, count)  # the constructor would copy
            matrix.indices, matrix.indptr = self._map("ids", self._id_type, count), offsets
            if count < 2**31:
                matrix.indptr = offsets.astype(self._id_type)
        else:
            matrix = self._map("values", np.float32, self.rows * self._width)
            matrix = matrix.reshape(self.rows, self._width)
        stack = sparse.vstack if sparse.issparse(self._labels[0]) else np.concatenate
        return matrix, stack(self._labels), np.concatenate(self._weights) if self._weights else None

    @property
    def _id_type(self) -> type:
        return np.int32 if self._width < 2**31 else np.int64

    def _append(self, name: str, array: np.ndarray) -> None:
        if name not in self._files:
            self._files[name] = self._disk.temporary()
        self._files[name].append(array.ravel())

    def _map(self, name: str, dtype: type, count: int) -> np.ndarray:
        if not count:
            return np.empty(0, dtype)
        with open(self._files[name].descriptor, "rb", closefd=False) as file:
            return np.memmap(file, dtype, "r", shape=(count,))
