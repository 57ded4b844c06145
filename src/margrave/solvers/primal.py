"""The primal objective of a tile and its derivatives, on margins that are kept between steps.

    f(w) = ½‖w‖² + Σ cᵢ·ℓ(mᵢ)    g = w − Σ cᵢ·βᵢ·yᵢ·xᵢ    H = I + Σ cᵢ·Dᵢ·xᵢxᵢᵀ

with mᵢ = yᵢ·w·xᵢ, β = −ℓ′(m) and D = ℓ″(m); a loss with a kink is smoothed around its anchors.
The β are dual variables, and their duality gap is ½‖g‖² + R, R = Σ cᵢ·[ℓ(mᵢ) − h(βᵢ) + βᵢ·mᵢ].
R is zero unless the loss was smoothed. All is in float64: unscaled data stalls in float32.
"""

from collections.abc import Callable, Generator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy import uint64

from margrave.data.dataset import Block, RowState, Sweep
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.simd import Vector, vectors
from margrave.solvers.problem import Problem, Terms, Tile
from margrave.threads import even_ranges, parallel_map, useful_threads

Result = TypeVar("Result")
Sweeps = Generator[Sweep, None, Result]


class Part(NamedTuple):
    """One thread's share of a block, with the block's row states."""

    block: Block
    start: int
    stop: int
    terms: Terms
    stiffness: Any
    margins: Any
    slopes: Any  # of the margins along the search direction
    anchors: Any

    def derivatives(self, row: Any, margin: Vector) -> tuple[Vector, Vector]:
        """β and D."""
        loss = self.terms.loss
        anchor = self.anchors[uint64(row)] if loss.has_kink() else margin
        return loss.derivatives(margin, anchor, self.stiffness[0])

    def curvature(self, row: Any) -> Vector:
        """c·D at the kept margins."""
        _, curvature = self.derivatives(row, self.margins[uint64(row)])
        return self.terms.cost(self.block.targets, row) * curvature

    def score(self, row: Any, weights: Any, bias: Vector) -> Vector:
        return self.block.rows.dot(row, weights) + bias * self.terms.bias


@kernel
def _project(part: Part, weights: Any, out: Any) -> None:
    bias = weights[-1]
    for row in range(part.start, part.stop):
        out[uint64(row)] = part.terms.sign(part.block.targets, row) * part.score(row, weights, bias)


@kernel
def _differentiate(
    part: Part, step: Any, anchoring: Any, new_stiffness: Any, gradient: Any, sums: Any
) -> None:
    (rows, targets), terms, margins, anchors = part.block, part.terms, part.margins, part.anchors
    loss = terms.loss
    losses = residual = bias = simd.like(sums, 0)
    for row in range(part.start, part.stop):
        at = uint64(row)
        margins[at] = margin = margins[at] + step[0] * part.slopes[at]
        dual, _ = part.derivatives(row, margin)
        value, cost = loss.value(margin), terms.cost(targets, row)
        losses += cost * value
        if loss.has_kink():
            anchors[at] = simd.where(anchoring[0] != 0, dual, anchors[at])
            dual, _ = loss.derivatives(margin, anchors[at], new_stiffness[0])
            residual += cost * (value - loss.dual_value(dual) + dual * margin)
        if simd.any_of(dual * simd.minimum(new_stiffness[0], 1) != 0):
            pull = -cost * terms.sign(targets, row) * dual
            rows.add_scaled(row, pull, gradient)
            bias += pull
    gradient[-1] += bias * terms.bias
    sums[0] += losses
    sums[1] += residual


@kernel
def _along_line(part: Part, step: Any, sums: Any) -> None:
    first = second = simd.like(sums, 0)
    for row in range(part.start, part.stop):
        slope = part.slopes[uint64(row)]
        dual, curvature = part.derivatives(row, part.margins[uint64(row)] + step[0] * slope)
        weighted = part.terms.cost(part.block.targets, row) * slope
        first -= weighted * dual
        second += weighted * slope * curvature
    sums[0] += first
    sums[1] += second


@kernel
def _sum_losses(part: Part, sums: Any) -> None:
    losses = simd.like(sums, 0)
    for row in range(part.start, part.stop):
        value = part.terms.loss.value(part.margins[uint64(row)])
        losses += part.terms.cost(part.block.targets, row) * value
    sums[0] += losses


@kernel
def _multiply(part: Part, live: Any, vector: Any, product: Any) -> None:
    given_bias, bias = vector[-1], simd.like(vector, 0)
    for row in range(part.start, part.stop):
        curvature = part.curvature(row) * live[0]
        if simd.any_of(curvature != 0):
            scale = curvature * part.score(row, vector, given_bias)
            part.block.rows.add_scaled(row, scale, product)
            bias += scale
    product[-1] += bias * part.terms.bias


@kernel
def combine(own_scale: Any, own: Any, other_scale: Any, other: Any) -> None:
    """own = own_scale·own + other_scale·other, lane by lane."""
    first, second = own_scale[0], other_scale[0]
    for feature in range(uint64(len(own))):
        own[feature] = first * own[feature] + second * other[feature]


class PrimalTile(Tile):
    """Each method that reads the data is a generator of sweeps, to be called with `yield from`."""

    def __init__(self, problem: Problem, lanes: np.ndarray, width: int) -> None:
        super().__init__(problem, lanes, width, np.float64)
        data = problem.data
        self.margins, self.slopes = data.state(width, np.float64), data.state(width, np.float64)
        self.anchors = data.state(width, np.float64) if problem.loss.has_kink() else None
        self.stiffness = np.ones(self.width)
        shape = data.shape
        self.parts = useful_threads(problem.threads, shape.entries + 8 * shape.rows - 4 * shape.features)
        self._partials = [self.per_feature() for _ in range(self.parts - 1)]
        self._unused = vectors(np.empty((0, width)))

    def sweep(
        self,
        work: Callable[[Part, int], None],
        writes: tuple[RowState | None, ...] = (),
        reads_rows: bool = True,
    ) -> Sweep:
        """A sweep that calls `work` with each part of each block, and that part's number."""

        def work_on_parts(whole: Part) -> None:
            spans = even_ranges(whole.stop, self.parts)
            parts = [whole._replace(start=start, stop=stop) for start, stop in spans]
            parallel_map(lambda at: work(parts[at], at), range(self.parts), self.problem.threads)

        return self.block_sweep(work_on_parts, writes, reads_rows)

    def block_sweep(
        self,
        work: Callable[[Part], None],
        writes: tuple[RowState | None, ...] = (),
        reads_rows: bool = True,
    ) -> Sweep:
        """A sweep that calls `work` with each block whole."""
        states = self.margins, self.slopes, self.anchors

        def visit(block: Block) -> None:
            arrays = [vectors(state.read(block)) if state else self._unused for state in states]
            work(Part(block, 0, len(block.targets), self.terms, self.vector(self.stiffness), *arrays))
            for state, array in zip(states, arrays, strict=True):
                if state and state in writes:
                    state.write(block, array)

        return Sweep(visit, reads_rows)

    def _sums(self, count: int) -> np.ndarray:
        return np.zeros((self.parts, count, self.width))

    def summing(self, total: np.ndarray, sweep: Callable[[list[Any]], Sweep]) -> Sweeps[None]:
        """Add to `total` what a sweep adds to one array for each part."""
        for partial in self._partials:
            partial.fill(0)
        yield sweep([vectors(array) for array in (total, *self._partials)])
        for partial in self._partials:
            total += partial

    def measure(self) -> Sweeps[np.ndarray]:
        """Compute the margins afresh, and return f(w)."""
        sums = self._sums(1)

        def work(part: Part, at: int) -> None:
            _project(part, vectors(self.weights), part.margins)
            _sum_losses(part, vectors(sums[at]))

        yield self.sweep(work, (self.margins,))
        return sums.sum(axis=0)[0] + 0.5 * self.inner(self.weights, self.weights)

    def differentiate(
        self, step: np.ndarray, anchoring: np.ndarray, stiffness: np.ndarray, gradient: np.ndarray
    ) -> Sweeps[tuple[np.ndarray, np.ndarray]]:
        """Move the margins `step` along their slopes, fill in g, and return f(w) and R.

        The lanes marked `anchoring` first take their β as anchors. Lanes of zero stiffness are
        idle, and their g means nothing.
        """
        sums, controls = self._sums(2), [self.vector(each) for each in (step, anchoring, stiffness)]
        gradient[:] = self.weights
        yield from self.summing(
            gradient,
            lambda totals: self.sweep(
                lambda part, at: _differentiate(part, *controls, totals[at], vectors(sums[at])),
                (self.margins, self.anchors),
            ),
        )
        self.stiffness = stiffness
        losses, residual = sums.sum(axis=0)
        return losses + 0.5 * self.inner(self.weights, self.weights), residual

    def multiply(self, live: np.ndarray, vector: np.ndarray, product: np.ndarray) -> Sweeps[None]:
        """product = H·vector in the live lanes."""
        product[:] = vector
        arguments = self.vector(live), vectors(vector)
        yield from self.summing(
            product, lambda totals: self.sweep(lambda part, at: _multiply(part, *arguments, totals[at]))
        )

    def along_line(
        self, step: np.ndarray, direction: np.ndarray | None = None
    ) -> Sweeps[np.ndarray]:
        """The losses' first two derivatives at `step` along the direction last given."""
        sums, steps = self._sums(2), self.vector(step)

        def work(part: Part, at: int) -> None:
            if direction is not None:
                _project(part, vectors(direction), part.slopes)
            _along_line(part, steps, vectors(sums[at]))

        yield self.sweep(work, (self.slopes,)) if direction is not None else self.sweep(work, reads_rows=False)
        return sums.sum(axis=0)

    def combine(self, own_scale: Any, own: np.ndarray, other_scale: Any, other: np.ndarray) -> None:
        """own = own_scale·own + other_scale·other, where a scale is a number or one per lane."""
        scales = np.empty((2, 1, self.width))
        scales[0], scales[1] = own_scale, other_scale
        combine(vectors(scales[0]), vectors(own), vectors(scales[1]), vectors(other))
