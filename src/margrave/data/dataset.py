"""A training set as solvers see it: blocks of rows that it shows them on request."""

import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from margrave.data.block import Block, padded_length, take
from margrave.kernels.memory import aligned_zeros
from margrave.threads import parallel_map


class Sweep(NamedTuple):
    """A solver's request that `visit` be called on every block."""

    visit: Callable[[Block], None]
    reads_rows: bool = True  # otherwise only classes, weights and row states are used


# Solvers are generators of sweeps, so the data set decides how their requests share the data.
Result = TypeVar("Result")
Sweeps = Generator[Sweep, None, Result]
Job = Sweeps[None]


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


class RowState:
    """A vector for each row, zero at first, that a solver keeps between sweeps."""

    def __init__(self, rows: int, width: int, dtype: DTypeLike) -> None:
        self._values = aligned_zeros((padded_length(rows), width), dtype)

    def read(self, block: Block) -> np.ndarray:
        """The vectors of a block's rows. Changes last only if they are passed to `write`."""
        return self._values

    def write(self, block: Block, values: np.ndarray) -> None:
        pass


class Dataset:
    """Rows that are all in memory, as one block."""

    def __init__(self, block: Block, shape: Shape) -> None:
        self.block, self.shape = block, shape

    def state(self, width: int, dtype: DTypeLike) -> RowState:
        return RowState(self.shape.rows, width, dtype)

    def sample(self, stride: int) -> "Dataset":
        """One row in every `stride`."""
        block = take(self.block, np.arange(0, self.block.length, stride, dtype=np.uint32))
        return Dataset(
            block, replace(self.shape, rows=block.length, entries=block.rows.values.size)
        )

    def run(self, jobs: Sequence[Job], threads: int) -> None:
        """Run independent jobs to their ends."""
        stop = threading.Event()

        def finish(job: Job) -> None:
            for sweep in job:
                if stop.is_set():
                    return
                sweep.visit(self.block)

        parallel_map(finish, jobs, threads, stop)
