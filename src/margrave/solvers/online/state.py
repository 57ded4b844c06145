"""What a tile has learned, as kernels see it. The bias has slot 0, and feature i has slot i + 1."""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.rows import Rows

# The entries of a clock: rows seen, Σ‖z‖², the gravity so far, and the row weight of this pass.
CLOCK = ROWS, NORMS, PULL, WEIGHT = range(4)

LEAST_SCALE = float32(1e-32)  # the scale of a feature that has only been zero
PACK_SLOTS = 16  # the most in a pack


class State(NamedTuple):
    """Arrays that the settings do not need are empty. The others end in unused slots."""

    weights: Any  # a vector for each slot: w, or u
    squares: Any  # G
    lags: Any
    inherited: Any  # the w that adaptive steps started from
    scales: np.ndarray  # float32 for each slot: s, negated until this pass has the feature
    pulls: np.ndarray  # float64 for each slot: the clock's gravity when it was last truncated
    clock: np.ndarray  # float64

    def opened(self) -> "State":
        return self


class Interleaved(NamedTuple):
    """A `State` that keeps each slot's vectors and scale together.

    Kernels take only contiguous arrays, so they make the strided ones themselves.
    """

    stretches: State  # the memory from each array's first slot on
    stride: int  # vectors in a slot
    scale_stride: int  # and numbers

    def opened(self) -> State:
        (weights, squares, lags, inherited, scales, pulls, clock), stride, scale_stride = self
        return State(
            weights[::stride], squares[::stride], lags[::stride], inherited[::stride],
            scales[::scale_stride], pulls, clock,
        )  # fmt: skip


Storage = State | Interleaved


@inline
def prefetch_slot(array: Any, slot: uint64) -> None:
    """`simd.prefetch` for an array that may be strided."""
    simd.prefetch(array, slot * (uint64(array.strides[0]) // uint64(array.itemsize)))


@inline
def entry(rows: Rows, row: Any, position: Any) -> tuple[uint64, float32]:
    """The slot and value at a position of a row."""
    feature, value = rows.entry(row, position)
    return feature + uint64(1), value
