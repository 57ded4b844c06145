"""Coordinate descent on one lane's model, whose ∇²L = ZᵀZ is held by `columns`.

The bias meets every row, which would slow descent down. It therefore moves along with each
weight, to where it is best again; that is descent on centred columns, and they stay sparse.

The certificate needs slopes far more exact than the objective does, and plain descent crawls to
them. So each sweep starts ahead by a momentum, which is dropped when a sweep turns against it
(O'Donoghue and Candès, 2015).
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.kernels.jit import inline, kernel
from margrave.kernels.random import shuffle
from margrave.solvers.proximal.objective import coordinate_minimum

_LEAST_CENTRED = 1e-4  # of a column's curvature; a column with less is nearly the bias's


@inline
def _extrapolate(values: np.ndarray, last: np.ndarray, momentum: float) -> None:
    for at in range(uint64(len(values))):
        values[at], last[at] = values[at] + momentum * (values[at] - last[at]), values[at]


class ColumnModel(NamedTuple):
    """One lane's model, at a point that moves towards its minimum. Column 0 is the bias's."""

    l1: float
    shift: float
    first_bias: float
    point: np.ndarray  # w + d
    slopes: np.ndarray  # of the smooth part, but for what `sums` and the bias's move add
    last_point: np.ndarray  # as the sweep before left it
    last_slopes: np.ndarray
    streak: np.ndarray  # the count of sweeps since the momentum was dropped
    squares: np.ndarray  # the diagonal of ZᵀZ
    crosses: np.ndarray  # its row for the bias
    ends: np.ndarray
    order: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    sums: np.ndarray  # Z·d, without the bias
    last_sums: np.ndarray

    def fill(self, columns: np.ndarray, values: np.ndarray, bias: float, missed: float) -> None:
        """Turn a copy by rows into columns. `missed` is the square of one that sampling emptied."""
        ends, row = self.ends, -1
        for column in columns:
            ends[column + 1] += 1
        for column in range(1, len(ends)):
            ends[column] += ends[column - 1]
        for at in range(uint64(len(columns))):
            column = columns[at]
            row += column == 0
            self.rows[ends[column]], self.values[ends[column]] = row, values[at]
            ends[column] += 1
        for column in range(len(self.point)):
            square = cross = 0.0
            for at in range(uint64(ends[column - 1] if column else 0), uint64(ends[column])):
                value = np.float64(self.values[at])
                square += value * value
                cross += value * self.values[self.rows[at]]
            self.squares[column] = missed if square == 0 and self.slopes[column] != 0 else square
            self.crosses[column] = bias * cross
        self.squares[0] *= bias * bias
        for row in range(ends[0]):
            self.sums[row] = self.last_sums[row] = 0

    def run_ahead(self) -> None:
        """The slopes and sums are linear in the point, so they move along with it."""
        momentum, rows = self.streak[0] / (self.streak[0] + 3), self.ends[0]
        _extrapolate(self.point, self.last_point, momentum)
        _extrapolate(self.slopes, self.last_slopes, momentum)
        _extrapolate(self.sums[:rows], self.last_sums, momentum)

    def product(self, column: Any) -> float:
        at, stop = uint64(self.ends[column - 1]), uint64(self.ends[column])
        even = odd = 0.0
        while at + uint64(1) < stop:
            even += self.values[at] * self.sums[self.rows[at]]
            odd += self.values[at + uint64(1)] * self.sums[self.rows[at + uint64(1)]]
            at += uint64(2)
        return even + odd + (self.values[at] * self.sums[self.rows[at]] if at < stop else 0.0)

    def sweep(self, key: int) -> float:
        """Minimise along each weight in turn. Returns about twice the gain."""
        point, slopes, l1 = self.point, self.slopes, self.l1
        stiffness = self.squares[0] + self.shift
        gain = stiffness * self.move_bias(stiffness) ** 2
        onward = 0.0
        shuffle(self.order, key)
        for column in self.order:
            weight, cross = point[column], self.crosses[column]
            slope = slopes[column] + self.product(column) + cross * (point[0] - self.first_bias)
            if weight == 0 and abs(slope) <= l1:
                continue
            plain = self.squares[column] + self.shift
            curvature = max(plain - cross * cross / stiffness, _LEAST_CENTRED * plain)
            best = coordinate_minimum(weight, slope, curvature, l1)
            if not (point[0] - (best - weight) * cross / stiffness) * point[0] > 0:
                best, curvature = coordinate_minimum(weight, slope, plain, l1), plain
            point[column], move = best, best - weight
            for at in range(uint64(self.ends[column - 1]), uint64(self.ends[column])):
                self.sums[self.rows[at]] += move * self.values[at]
            slopes[column] += self.shift * move
            slopes[0] += cross * move
            self.move_bias(stiffness)
            gain += curvature * move * move
            onward += curvature * move * (best - self.last_point[column])
        self.streak[0] = self.streak[0] + 1 if onward > 0 else 0
        return gain

    def move_bias(self, stiffness: float) -> float:
        bias = self.point[0]
        self.point[0] = coordinate_minimum(bias, self.slopes[0], stiffness, self.l1)
        self.slopes[0] += stiffness * (self.point[0] - bias)
        return self.point[0] - bias


@kernel
def fill(model: ColumnModel, copy: Any, bias: float, missed: float) -> None:
    model.fill(copy[0], copy[1], bias, missed)


@kernel
def descend(model: ColumnModel, key: int, sweeps: int, enough: float) -> float:
    """Sweep until the gain, which is returned, is small enough."""
    gain = 0.0
    for sweep in range(sweeps):
        model.run_ahead()
        gain = model.sweep(key + sweep)
        if not gain > enough:
            break
    return gain
