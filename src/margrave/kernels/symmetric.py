"""Gram matrices and their Cholesky factors, kept as upper triangles in float64.

BLAS would need the rows gathered into a copy first, and its threads would contend with ours.
Matrices are padded to a multiple of `strip_width`, and kernels see each row as such strips.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.rows import Rows
from margrave.kernels.simd import vectors

_PANEL_ROWS = 128  # a strip of the panel stays in the first-level cache
_PIVOT_ROWS = 32
_DAMPING = 1e-13  # of the diagonal: just more than rounding can take from it


@cache
def strip_width(dtype: type) -> int:
    """Numbers in two vector registers; four such sums keep both multipliers busy."""
    from margrave.kernels.processor import register_bytes

    return 2 * register_bytes() // np.dtype(dtype).itemsize


def padded_size(size: int) -> int:
    width = strip_width(np.float32)
    return -(-size // width) * width


def panel_bytes(size: int) -> int:
    """The memory that `add_gram` takes."""
    return footprint(2 * 8 * _PANEL_ROWS * size)


def _strips(matrix: np.ndarray, width: int) -> Any:
    return vectors(matrix.reshape(len(matrix), -1, width))


@inline
def _add_products(left: np.ndarray, right: Any, sign: float, first: int, out: Any) -> None:
    """out += sign · leftᵀ·right, in the upper triangle from the row `first` on."""
    width = simd.width(right)
    for signed_strip in range(first // width, right.shape[1]):
        strip = uint64(signed_strip)
        for row in range(first, (signed_strip + 1) * width, 4):
            a, b, c, d = uint64(row), uint64(row + 1), uint64(row + 2), uint64(row + 3)
            sum_a = sum_b = sum_c = sum_d = simd.like(right, 0)
            for at in range(uint64(len(left))):
                values = right[at, strip]
                sum_a += left[at, a] * values
                sum_b += left[at, b] * values
                sum_c += left[at, c] * values
                sum_d += left[at, d] * values
            out[a, strip] += sign * sum_a
            out[b, strip] += sign * sum_b
            out[c, strip] += sign * sum_c
            out[d, strip] += sign * sum_d


class _Panel(NamedTuple):
    """Rows gathered for one product: as they are and scaled, by number and by strip."""

    plain: np.ndarray
    scaled: np.ndarray
    plain_strips: Any
    scaled_strips: Any


@kernel
def _add_panels(
    rows: Rows, chosen: np.ndarray, scales: np.ndarray, bias: float, bias_at: int, panel: _Panel,
    gram: Any,
) -> None:  # fmt: skip
    plain, scaled, plain_strips, scaled_strips = panel
    for start in range(0, len(chosen), _PANEL_ROWS):
        count = min(_PANEL_ROWS, len(chosen) - start)
        for at in range(count):
            rows.prefetch(chosen[min(start + at + 4, len(chosen) - 1)])
            for strip in range(plain_strips.shape[1]):
                plain_strips[uint64(at), uint64(strip)] = simd.like(plain_strips, 0)
            rows.copy_to(chosen[start + at], plain[uint64(at)])
            plain[at, bias_at] = bias
        for at in range(count):
            scale = simd.like(plain_strips, scales[start + at])
            for strip in range(plain_strips.shape[1]):
                index = uint64(at), uint64(strip)
                scaled_strips[index] = scale * plain_strips[index]
        _add_products(scaled[:count], plain_strips, 1.0, 0, gram)


@kernel
def _add_entries(
    rows: Rows, chosen: np.ndarray, scales: np.ndarray, bias: float, bias_at: int, gram: np.ndarray
) -> None:
    """Each pair of a row's entries is added once, on either side of the diagonal."""
    last = uint64(bias_at)
    for at in range(uint64(len(chosen))):
        row, scale = chosen[at], scales[at]
        position, stop = rows.span(row)
        final = stop - uint64(1)
        while position < stop:
            first, first_value = rows.entry(row, position)
            second, second_value = rows.entry(row, min(position + uint64(1), final))
            position += uint64(2)
            upper, lower = scale * first_value, scale * second_value * (position <= stop)
            coming = rows.entry(row, min(position, final))
            for later in range(position, stop):  # read ahead, as in `SparseRows.update`
                (feature, value), coming = coming, rows.entry(row, min(later + uint64(1), final))
                gram[first, feature] += upper * value
                gram[second, feature] += lower * value
            gram[first, first] += upper * first_value
            gram[first, second] += lower * first_value
            gram[second, second] += lower * second_value
            gram[first, last] += upper * bias
            gram[second, last] += lower * bias
        gram[last, last] += scale * bias * bias
    for below in range(last):
        for above in range(below):
            if gram[below, above] != 0:
                gram[above, below] += gram[below, above]
                gram[below, above] = 0


def add_gram(
    gram: np.ndarray, rows: Rows, chosen: np.ndarray, scales: np.ndarray, bias: float,
    bias_at: int, precision: type | None,
) -> None:  # fmt: skip
    """gram += Σ scale·xxᵀ over chosen rows, extended by the feature `bias_at` of value `bias`.

    Products are made in dense panels of the given precision; with None, entry by entry, for
    which the lower triangle must be zero, and stays so.
    """
    if precision is None:
        _add_entries(rows, chosen, scales, bias, bias_at, gram)
        return
    width = strip_width(precision)
    plain, scaled = aligned_zeros((2, _PANEL_ROWS, len(gram)), precision)
    panel = _Panel(plain, scaled, _strips(plain, width), _strips(scaled, width))
    _add_panels(rows, chosen, scales, bias, bias_at, panel, _strips(gram, width))


@kernel
def _factor(grams: Any, factor: np.ndarray, strips: Any, diagonal: np.ndarray) -> float:
    size, width = len(factor), simd.width(strips)
    for row in range(size):
        for strip in range(row // width, strips.shape[1]):
            value = simd.like(strips, 0)
            for part in range(len(grams)):
                value += grams[part, row, strip]
            strips[row, strip] = value
        diagonal[row] = factor[row, row] = (1 + abs(factor[row, row])) * (1 + _DAMPING)
    least = 1.0
    for first in range(0, size, _PIVOT_ROWS):
        last = min(first + _PIVOT_ROWS, size)
        for row in range(first, last):
            for strip in range(row // width, strips.shape[1]):
                value = strips[uint64(row), uint64(strip)]
                for above in range(uint64(first), uint64(row)):
                    value -= factor[above, uint64(row)] * strips[above, uint64(strip)]
                strips[uint64(row), uint64(strip)] = value
            pivot = factor[row, row]
            least = min(least, pivot / diagonal[row])
            # True pivots are at least 1. Where rounding ate one, the diagonal is a safe stand-in.
            root = np.sqrt(pivot if pivot > 0.5 else diagonal[row])
            for strip in range(row // width, strips.shape[1]):
                strips[uint64(row), uint64(strip)] *= 1 / root
            factor[row, row] = root
        _add_products(factor[first:last], strips[first:last], -1.0, last, strips)
    return least


def factor_with_identity(grams: np.ndarray, factor: np.ndarray) -> float:
    """Make `factor` the U of UᵀU = I + Σ grams. Returns the least pivot over its diagonal entry."""
    width = strip_width(np.float64)
    parts = vectors(grams.reshape(len(grams), len(factor), -1, width))
    return _factor(parts, factor, _strips(factor, width), np.empty(len(factor)))


@kernel
def solve_factored(
    factors: np.ndarray, lanes: np.ndarray, given: np.ndarray, solved: np.ndarray, work: np.ndarray
) -> None:
    """solved[:, lane] = (UᵀU)⁻¹·given[:, lane] for each lane's factor U. `work` holds a column."""
    size = len(given)
    for lane in lanes:
        factor = factors[lane]
        for row in range(size):
            work[row] = given[row, lane]
        for row in range(size):
            work[row] = value = work[row] / factor[row, row]
            rest, above = work[row + 1 : size], factor[row, row + 1 : size]
            for at in range(uint64(len(rest))):
                rest[at] -= value * above[at]
        for row in range(size - 1, -1, -1):
            rest, above = work[row + 1 : size], factor[row, row + 1 : size]
            known = simd.like(simd.packed(work), 0)
            for at in range(0, len(rest), simd.width(known)):
                known += simd.load_within(rest, at, known) * simd.load_within(above, at, known)
            work[row] = solved[row, lane] = (work[row] - simd.total(known)) / factor[row, row]
