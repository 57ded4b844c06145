"""A training set as solvers see it: blocks of rows that it shows them on request."""

import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from margrave.data.block import Block, padded_length, tags_of, take
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.threads import parallel_map


class Sweep(NamedTuple):
    """A solver's request that `visit` be called on every block."""

    visit: Callable[[Block], None]
    reads_rows: bool = True  # otherwise only classes, weights and row states are used
    mixed: bool = False  # the blocks should be made up afresh, at random


# Solvers are generators of sweeps, so the data set decides how their requests share the data.
# None asks for nothing, and only gives a chance to stop.
Result = TypeVar("Result")
Sweeps = Generator[Sweep | None, None, Result]
Job = Sweeps[None]


# Makes the block to show of a block, and of its rows' fixed numbers in the data set.
Change = Callable[[Any, np.ndarray], Any]


class JobSize(NamedTuple):
    """The bytes that a job takes."""

    own: int
    per_row: int  # of the rows that it is shown


@dataclass(frozen=True)
class Shape:
    """What solvers plan by."""

    rows: int
    features: int
    entries: int
    dense: bool
    largest: float  # the largest |value|
    heaviest: float  # a bound on the weights of rows
    mean_square_norm: float  # of a sample of rows
    mean_square_length: float  # of the same rows' entry counts


class RowState(Protocol):
    """A vector for each row, zero at first, that a solver keeps between sweeps."""

    def read(self, block: Block) -> np.ndarray:
        """The vectors of a block's rows. Changes last only if they are passed to `write`."""

    def write(self, block: Block, values: np.ndarray) -> None: ...

    def parts(self, changing: bool = False) -> Iterator[np.ndarray]:
        """All vectors, some at a time and in a fixed order, to be read or changed in place."""


class Dataset(Protocol):
    shape: Shape
    room: int  # the bytes that solvers may take

    def state(self, name: str, width: int, dtype: DTypeLike) -> RowState:
        """A new state. Those of one job have different names."""

    def sample(self, stride: int) -> "Dataset":
        """About one row in every `stride`."""

    def viewed(self, change: Change, copies: bool = False) -> "Dataset":
        """The same rows with each block changed. With `copies`, their entries may be replaced."""

    def at_once(self, size: JobSize, threads: int) -> int:
        """How many such jobs there is room for."""

    def run(self, jobs: Sequence[Job], size: JobSize, threads: int) -> None:
        """Run independent jobs to their ends. There must be room for one."""

    def fingerprint(self) -> str:
        """A digest of the rows, their order, classes and weights."""


class ResidentState:
    _PART_ROWS = 4096

    def __init__(self, rows: int, width: int, dtype: DTypeLike) -> None:
        self._values = aligned_zeros((padded_length(rows), width), dtype)

    def read(self, block: Block) -> np.ndarray:
        return self._values

    def write(self, block: Block, values: np.ndarray) -> None:
        pass

    def parts(self, changing: bool = False) -> Iterator[np.ndarray]:
        for start in range(0, len(self._values), self._PART_ROWS):
            yield self._values[start : start + self._PART_ROWS]


class ResidentDataset:
    """Rows that are all in memory, as one block."""

    def __init__(self, block: Block, shape: Shape, room: int) -> None:
        self.block, self.shape, self.room = block, shape, room

    def state(self, name: str, width: int, dtype: DTypeLike) -> RowState:
        return ResidentState(self.shape.rows, width, dtype)

    def sample(self, stride: int) -> Dataset:
        block = take(self.block, np.arange(0, self.block.length, stride, dtype=np.uint32))
        shape = replace(self.shape, rows=block.length, entries=block.rows.values.size)
        return ResidentDataset(block, shape, self.room - sum(part.nbytes for part in block.rows))

    def viewed(self, change: Change, copies: bool = False) -> Dataset:
        block = change(self.block, np.arange(self.block.length))
        size = sum(part.nbytes for part in block.rows) * copies
        return ResidentDataset(block, self.shape, self.room - size)

    def at_once(self, size: JobSize, threads: int) -> int:
        return max(0, self.room // (size.own + footprint(size.per_row * self.shape.rows)))

    def run(self, jobs: Sequence[Job], size: JobSize, threads: int) -> None:
        stop = threading.Event()

        def finish(job: Job) -> None:
            for sweep in job:
                if stop.is_set():
                    return
                if sweep:
                    sweep.visit(self.block)

        parallel_map(finish, jobs, min(threads, self.at_once(size, threads)), stop)

    def fingerprint(self) -> str:
        block = self.block
        return digest_of([*block.rows, block.classes, block.weights, *(tags_of(block) or ())])


def digest_of(arrays: Iterable[np.ndarray]) -> str:
    """The fingerprint of some arrays' bytes. Checkpoints hold it, so it must not change."""
    from xxhash import xxh3_128

    digest = xxh3_128()
    for array in arrays:
        digest.update(array.ravel().data)
    return digest.hexdigest()
