"""Scaling features: x′ = (x − centre)·factor, fitted to the weighted rows.

Only columns that are mostly non-zero are centred, so sparse rows at most double in length. The
others have a mean below their standard deviation, which does solvers no harm.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.dataset import Job, JobSize, Shape, Sweep
from margrave.kernels.jit import inline, kernel
from margrave.kernels.memory import mapped
from margrave.kernels.rows import DenseRows, Rows, SparseRows

_WEIGHT, _SUM, _SQUARES, _LOWEST, _HIGHEST = range(5)  # of a column's non-zero values
_FEATURE_BYTES = 100  # the sums, and what is made of them
_LARGEST_FACTOR = 1e30  # keeps the weights of the unscaled features within float32
_LARGEST_VALUE = 1e15
_RESOLUTION = 2.0**-24  # of float32; a smaller share of the mean is no variation


class Scaling(NamedTuple):
    factors: np.ndarray
    centres: np.ndarray
    centred: np.ndarray  # uint32: the features whose centre is used
    slots: np.ndarray  # int32: each feature's place among them, or -1

    def rows(self, rows: Rows) -> Rows:
        """A scaled copy."""
        if isinstance(rows, DenseRows):
            _scale_dense(rows.values, self, values := mapped(rows.values.shape, np.float32))
            return DenseRows(values)
        room = rows.values.size + len(self.centred) * rows.size()
        offsets = np.zeros(rows.size() + 1, np.int64)
        out = SparseRows(offsets, mapped((room,), np.uint32), mapped((room,), np.float32))
        _scale_sparse(rows, self, out)
        return SparseRows(offsets, out.ids[: offsets[-1]], out.values[: offsets[-1]])

    def fold(self, column: np.ndarray) -> None:
        """Turn weights for scaled rows, the bias last, into those for the rows as they were."""
        column[:-1] *= self.factors
        column[-1] -= (column[:-1].astype(np.float32) * self.centres).sum()

    def unfold(self, column: np.ndarray) -> None:
        column[-1] += (column[:-1] * self.centres).sum()
        column[:-1] /= self.factors


def copy_bytes(shape: Shape) -> int:
    """A bound on the memory that `scaled` takes for rows that are in memory."""
    entries = (4 if shape.dense else 16) * shape.entries
    return entries + 8 * shape.rows + _FEATURE_BYTES * shape.features


def scaled(data: Any, method: str, centring: bool, threads: int) -> tuple[Any, Scaling]:
    """A view of a data set with its features scaled, and how that was done."""
    shape = data.shape
    sums, total = _survey(data, threads)
    weights, lowest, highest = sums[_WEIGHT], sums[_LOWEST], sums[_HIGHEST]
    has_zeros = weights < total * (1 - 1e-12)
    lowest = np.minimum(lowest, np.where(has_zeros, 0, np.inf))
    highest = np.maximum(highest, np.where(has_zeros, 0, -np.inf))
    means, squares = sums[_SUM] / total, sums[_SQUARES] / total
    if method == "maxabs":
        sizes, centring = np.maximum(-lowest, highest), False
    else:
        variances = np.maximum(squares - means**2, (_RESOLUTION * means) ** 2)
        sizes = np.sqrt(variances) * (lowest < highest)
    factors = np.where(sizes > 0, 1 / np.maximum(sizes, 1 / _LARGEST_FACTOR), 1)
    is_centred = centring & (weights > total / 2)
    centres = np.where(lowest < highest, means, lowest) * is_centred
    slots = np.where(is_centred, np.cumsum(is_centred) - 1, -1).astype(np.int32)
    scaling = Scaling(factors, centres, np.flatnonzero(is_centred).astype(np.uint32), slots)

    filled = 0 if shape.dense else float((1 - weights[is_centred] / total).sum())  # in a row
    view = data.viewed(lambda block, _: block._replace(rows=scaling.rows(block.rows)), copies=True)
    view.shape = replace(
        shape,
        entries=shape.entries + int(filled * shape.rows),
        largest=float((np.maximum(highest - centres, centres - lowest) * factors).max(initial=0)),
        mean_square_norm=float((np.maximum(squares - centres**2, 0) * factors**2).sum()),
        mean_square_length=(shape.mean_square_length**0.5 + filled) ** 2,
    )
    return view, scaling


def _survey(data: Any, threads: int) -> tuple[np.ndarray, float]:
    """The sums [5, features], and the rows' total weight."""
    sums, total = np.zeros((data.shape.features, 5)), np.zeros(1)
    sums[:, _LOWEST], sums[:, _HIGHEST] = np.inf, -np.inf

    def job() -> Job:
        yield Sweep(lambda block: _add_rows(block.rows, block.weights, sums, total))

    data.run([job()], JobSize(1, 0), threads)
    return sums.T, float(total[0])


@kernel
def _add_rows(rows: Rows, weights: np.ndarray, sums: np.ndarray, total: np.ndarray) -> None:
    for row in range(rows.size()):
        weight = np.float64(weights[uint64(row)])
        if weight > 0:
            total[0] += weight
            first, end = rows.span(row)
            for position in range(first, end):
                feature, given = rows.entry(row, position)
                value = np.float64(given)
                if value != 0:
                    own = sums[feature]
                    own[_WEIGHT] += weight
                    own[_SUM] += weight * value
                    own[_SQUARES] += weight * value * value
                    own[_LOWEST] = min(own[_LOWEST], value)
                    own[_HIGHEST] = max(own[_HIGHEST], value)


@kernel
def _scale_dense(values: np.ndarray, scaling: Scaling, out: np.ndarray) -> None:
    for row in range(uint64(len(values))):
        for feature in range(uint64(values.shape[1])):
            out[row, feature] = _scaled(values[row, feature], feature, scaling)


@kernel
def _scale_sparse(rows: SparseRows, scaling: Scaling, out: SparseRows) -> None:
    """Each row begins with all the centred features."""
    for row in range(rows.size()):
        start = count = out.offsets[row]
        for feature in scaling.centred:
            out.ids[count], out.values[count] = feature, _scaled(0, feature, scaling)
            count += 1
        first, end = rows.span(row)
        for position in range(first, end):
            feature, value = rows.entry(row, position)
            slot = scaling.slots[feature]
            at = uint64(count if slot < 0 else start + slot)
            out.ids[at], out.values[at] = feature, _scaled(value, feature, scaling)
            count += slot < 0
        out.offsets[row + 1] = count


@inline
def _scaled(value: Any, feature: Any, scaling: Scaling) -> float:
    """Kept finite, since rows without weight had no say in the factors."""
    exact = (value - scaling.centres[feature]) * scaling.factors[feature]
    return min(max(exact, -_LARGEST_VALUE), _LARGEST_VALUE)
