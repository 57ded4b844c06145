"""Dealing lanes into tiles that are as wide as the memory allows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from margrave.data.dataset import JobSize, Shape
from margrave.kernels.memory import footprint
from margrave.solvers import hessian
from margrave.solvers.problem import Problem

DUAL_LANES, NEWTON_LANES = 16, 8  # a cache line of float32, and of float64

_SPARE_BYTES = 8  # for each feature: a column on its way to or from the answers
_ORDER_BYTES = 24  # for each row: its places in the dual solver's lists, and its mark
NEWTON_VECTORS = 7  # weights, gradient, direction, three for conjugate gradients, the diagonal


class Tiling(NamedTuple):
    groups: list[np.ndarray]
    width: int
    size: JobSize


def dual_size(shape: Shape, width: int, dtype: DTypeLike) -> JobSize:
    vector = width * np.dtype(dtype).itemsize
    rounding = 4 * width * (dtype == np.float64)
    own = footprint((shape.features + 1) * vector) + (rounding + _SPARE_BYTES) * shape.features
    return JobSize(own, vector + _ORDER_BYTES)


def newton_size(shape: Shape, width: int, threads: int, factored: bool) -> JobSize:
    own = (NEWTON_VECTORS + threads) * footprint((shape.features + 1) * width * 8)
    own += _SPARE_BYTES * shape.features + factored * hessian.hessian_bytes(shape, width, threads)
    return JobSize(own, width * (3 * 8 + factored * hessian.ROW_BYTES))


def deal(lanes: np.ndarray, widest: int, whole: int, threads: int) -> tuple[list, int]:
    """Groups of lanes, and their width. More than `whole` lanes are spread over the threads."""
    count = -(-len(lanes) // widest)
    if len(lanes) > whole:
        count = min(len(lanes), count + -count % threads)
    if count > 2 * threads:  # enough to even out; a tile is as slow as its slowest lane
        groups = np.array_split(lanes, count)
    else:
        groups = [lanes[first::count] for first in range(count)]
    return groups, 1 << (len(groups[0]) - 1).bit_length()


def fit(
    problem: Problem, lanes: np.ndarray, widest: int, whole: int, size_of: Callable[[int], JobSize]
) -> Tiling | None:
    """The widest tiles, heaviest first, with room to keep the threads busy; None if none fits."""
    lanes = lanes[np.argsort(-problem.positive_share[lanes], kind="stable")]
    while widest:
        groups, width = deal(lanes, widest, min(whole, widest), problem.threads)
        size, busy = size_of(width), min(problem.threads, len(groups))
        if problem.data.at_once(size, busy) >= (busy if width > 1 else 1):
            return Tiling(groups, width, size)
        widest = width // 2
    return None
