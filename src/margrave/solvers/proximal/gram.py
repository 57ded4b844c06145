"""The model for few features: each lane's ∇²L is a matrix, kept up to date by `hessian`.

Coordinate descent finds roughly which weights are zero. It crawls where features are correlated,
so it alternates with solving for the other weights at once, up to where one would change sign.
"""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.dataset import Shape, Sweeps
from margrave.kernels.jit import inline, kernel
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.solvers.hessian import Hessian, hessian_bytes, sample_rows
from margrave.solvers.proximal.objective import ProximalTile, coordinate_minimum

_ROUGH_STEPS = 9  # after these, the errors of sampling and of float32 are what holds a lane back
_MOST_ROUNDS = 20
_FORCING = 1e-5  # the share of the first sweep's gain at which descent stops
_RIDGE = 1e-12  # of the diagonal, against rounding


def gram_bytes(shape: Shape, lanes: int, threads: int) -> int:
    return hessian_bytes(shape, lanes, threads) + threads * footprint(
        16 * (shape.features + 3) ** 2
    )


@inline
def _add_scaled(scale: float, source: np.ndarray, out: np.ndarray) -> None:
    for at in range(uint64(len(out))):
        out[at] += scale * source[at]


class _Quadratic(NamedTuple):
    """One lane's model, at a point that moves towards its minimum."""

    l1: float
    point: np.ndarray  # w + d
    slopes: np.ndarray  # of the smooth part there
    matrix: np.ndarray
    factor: np.ndarray  # U of UᵀU, for the support; an infinite pivot holds a weight still
    support: np.ndarray
    wanted: np.ndarray  # scratch, as are the rest
    moves: np.ndarray
    start: np.ndarray

    def fill(self, grams: np.ndarray, shift: float) -> None:
        for row in range(uint64(len(self.point))):
            for column in range(row, uint64(len(self.point))):
                value = 0.0
                for share in range(uint64(len(grams))):
                    value += grams[share, row, column]
                self.matrix[row, column] = self.matrix[column, row] = value
            self.matrix[row, row] = abs(self.matrix[row, row]) * (1 + _RIDGE) + shift

    def sweep(self) -> float:
        """Minimise along each weight in turn. Returns about twice the gain."""
        gain = 0.0
        for at in range(len(self.point) - 1, -1, -1):
            weight, curvature = self.point[at], self.matrix[at, at]
            self.point[at] = coordinate_minimum(weight, self.slopes[at], curvature, self.l1)
            move = self.point[at] - weight
            if move != 0:
                _add_scaled(move, self.matrix[at], self.slopes)
                gain += curvature * move * move
        return gain

    def factor_support(self) -> int:
        count = 0
        for at in range(len(self.point)):
            self.support[count] = at
            count += self.point[at] != 0
        for row in range(count):
            given, made = self.matrix[self.support[row]], self.factor[row, row:count]
            for at in range(len(made)):
                made[at] = given[self.support[row + at]]
            diagonal = made[0]
            for above in range(row):
                _add_scaled(-self.factor[above, row], self.factor[above, row:count], made)
            sound = made[0] > 0.5 * _RIDGE * diagonal
            root = np.sqrt(made[0]) if sound else np.inf
            for at in range(uint64(len(made))):
                made[at] *= 1 / root
            made[0] = root
        return count

    def solve(self, count: int) -> None:
        """moves = (UᵀU)⁻¹·wanted."""
        moves = self.moves[:count]
        for row in range(count):
            moves[row] = self.wanted[row]
        for row in range(count):
            moves[row] /= self.factor[row, row]
            _add_scaled(-moves[row], self.factor[row, row + 1 : count], moves[row + 1 :])
        for row in range(count - 1, -1, -1):
            value = moves[row]
            for at in range(uint64(row + 1), uint64(count)):
                value -= self.factor[uint64(row), at] * moves[at]
            moves[row] = value / self.factor[row, row]

    def hold(self, held: int, count: int) -> None:
        """Take a weight out of the factor, by rotating its row into those below."""
        rest = self.factor[held]
        for row in range(held + 1, count):
            pivot = self.factor[row, row]
            if pivot < np.inf:
                length = np.sqrt(pivot * pivot + rest[row] * rest[row])
                cosine, sine = pivot / length, rest[row] / length
                own, other = self.factor[row, row:count], rest[row:count]
                for at in range(uint64(len(own))):
                    first, second = own[at], other[at]
                    own[at], other[at] = (
                        cosine * first + sine * second,
                        cosine * second - sine * first,
                    )
        rest[held] = np.inf

    def settle_support(self) -> None:
        """Minimise over the non-zero weights together. One that reaches zero stays there."""
        count = self.factor_support()
        for at in range(count):
            self.start[at] = weight = self.point[self.support[at]]
            self.wanted[at] = -self.slopes[self.support[at]] - self.l1 * np.sign(weight)
        for _ in range(count):
            self.solve(count)
            step, held = 1.0, -1
            for at in range(count):
                weight, move = self.point[self.support[at]], self.moves[at]
                if move * self.start[at] < 0 and abs(weight) < step * abs(move):
                    step, held = abs(weight / move), at
            for at in range(count):
                self.point[self.support[at]] += step * self.moves[at]
                self.wanted[at] *= 1 - step
            if held < 0:
                break
            self.point[self.support[held]] = 0
            self.hold(held, count)
        for at in range(count):
            feature = self.support[at]
            _add_scaled(self.point[feature] - self.start[at], self.matrix[feature], self.slopes)


@kernel
def _minimise(model: _Quadratic, grams: np.ndarray, shift: float) -> None:
    model.fill(grams, shift)
    enough = _FORCING * model.sweep()
    for _ in range(_MOST_ROUNDS):
        for _ in range(4 + len(model.point) // 16):  # about the cost of factoring
            if not model.sweep() > enough:
                return
        model.settle_support()


class Gram(Hessian):
    _tile: ProximalTile

    def _factor(self, lanes: np.ndarray) -> float:
        """The model needs no factor; its pivots only tell whether float32 still serves."""
        return super()._factor(lanes) if self.precision is np.float32 else 1.0

    def minimise(self) -> Sweeps[None]:
        tile, size = self._tile, len(self._tile.weights)
        self._sample = sample_rows(tile.problem, len(tile.lanes)) * tile.sample_growth(_ROUGH_STEPS)
        if self.precision is np.float32 and tile.steps() > _ROUGH_STEPS:
            self.precision = np.float64
            yield from self._correct(tile.live, tile.live)
        yield from self.update(tile.live)

        def minimise_lane(lane: int) -> None:
            weights = tile.weights[:, lane]
            point, slopes = weights.copy(), tile.gradient[:, lane] + tile.l2 * weights
            matrix, factor = aligned_zeros((2, size, size), np.float64)
            scratch = np.empty(size + 1, np.int64), *np.empty((3, size))
            model = _Quadratic(tile.l1, point, slopes, matrix, factor, *scratch)
            _minimise(model, self.grams[lane], tile.shift[lane])
            tile.direction[:, lane] = point - weights

        lanes = np.flatnonzero(tile.live).tolist()
        self._in_parallel(minimise_lane, lanes, len(lanes) * size**3 / 10)
