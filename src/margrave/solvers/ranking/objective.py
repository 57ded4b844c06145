"""The ranking objective, as a tile of one lane for Newton's method.

    f(w) = ½‖w‖² + C·loss(Xw)      g = w + 2C·Xᵀ·pull      H·v = v + 2C·Xᵀ·bend(Xv)

in the terms of `pairs`. The pairs' dual variables 2C·uᵢuⱼ·max(rᵢⱼ, 0) have the duality gap ½‖g‖².
A bias would cancel in every pair, so its weight stays zero.

Threads split the rows for products with X, and the queries for comparing them.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
from numpy import uint64

from margrave.data.dataset import Sweep, Sweeps
from margrave.data.queries.index import QueryBlock
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.memory import mapped
from margrave.kernels.rows import Rows
from margrave.kernels.simd import vectors
from margrave.solvers.primal import NewtonTile
from margrave.solvers.problem import Problem
from margrave.solvers.ranking import pairs
from margrave.solvers.ranking.pairs import BEND, DEGREE, PULL, Scores, Space
from margrave.threads import even_ranges, parallel_map, useful_threads

ROW_BYTES = 8 + 8 + 4 + 8 + pairs.SPACE_ROW_BYTES  # score, slope, shift, coefficient
_COMPARED_ROW_WORK = 30  # in matrix entries


@kernel
def _project(rows: Rows, start: int, stop: int, weights: Any, out: Any) -> None:
    for row in range(start, stop):
        out[uint64(row)] = rows.dot(row, weights)


@kernel
def _add_rows(rows: Rows, start: int, stop: int, scales: np.ndarray, total: Any) -> None:
    for row in range(start, stop):
        if scales[uint64(row)] != 0:
            rows.add_scaled(row, simd.like(total, scales[uint64(row)]), total)


class RankTile(NewtonTile):
    kind = "rank"

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem, np.zeros(1, np.int64), 1)
        data: Any = problem.data
        self.parts = useful_threads(problem.threads, data.shape.entries)
        self.loss = 0.0  # at the last gradient
        self.products = 0  # with the Hessian, so far
        self._scores, self._slopes = (data.state(n, 1, np.float64) for n in ("scores", "slopes"))
        self._shifts = data.state("shifts", 1, np.int32)
        self._space, self._found = Space.of(data.most_rows), mapped((data.most_rows,), np.float64)
        self._partials = [self.per_feature() for _ in range(self.parts)]

    def measure(self) -> Sweeps[np.ndarray]:
        def visit(block: QueryBlock) -> np.ndarray:
            scores = self._project(block, self.weights, self._scores.read(block))
            self._scores.write(block, scores)
            return self._compare(block, scores, 0, scores, PULL)

        loss, _, _ = yield from self._summed(visit)
        return self._objective(loss)

    def differentiate(
        self, step: np.ndarray | float, stiffness: np.ndarray, gradient: np.ndarray
    ) -> Sweeps[tuple[np.ndarray, np.ndarray]]:
        def visit(block: QueryBlock) -> np.ndarray:
            scores, slopes = self._scores.read(block), self._slopes.read(block)
            scores += np.multiply(slopes, step, out=slopes)
            self._scores.write(block, scores)
            totals = self._compare(block, scores, 0, scores, PULL)
            self.add_rows(block, _add_rows)
            return totals

        self.loss, _, _ = yield from self._summed(visit)
        gradient[:] = self.weights
        self.collect(2 * self.problem.C, gradient)
        return self._objective(self.loss), np.zeros(1)

    def multiply(self, vector: np.ndarray, product: np.ndarray) -> Sweeps[None]:
        def visit(block: QueryBlock) -> np.ndarray:
            values = self._project(block, vector, self._slopes.read(block))
            totals = self._compare(block, self._scores.read(block), 0, values, BEND, False)
            self.add_rows(block, _add_rows)
            return totals

        yield from self._summed(visit)
        product[:] = vector
        self.collect(2 * self.problem.C, product)
        self.products += 1

    def along_line(self, step: np.ndarray, direction: np.ndarray | None) -> Sweeps[np.ndarray]:
        def visit(block: QueryBlock) -> np.ndarray:
            slopes = self._slopes.read(block)
            if direction is not None:
                self._slopes.write(block, self._project(block, direction, slopes))
            return self._compare(block, self._scores.read(block), step[0], slopes, PULL)

        totals = yield from self._summed(visit, reads_rows=direction is not None)
        return 2 * self.problem.C * totals[1:, None]

    def with_degrees(self, work: Callable[[QueryBlock, np.ndarray], None]) -> Sweeps[None]:
        """Call `work` with each block and its rows' degrees, which `add_rows` then uses too."""

        def visit(block: QueryBlock) -> np.ndarray:
            scores = self._scores.read(block)
            totals = self._compare(block, scores, 0, scores, DEGREE, False)
            work(block, self._found[: block.length])
            return totals

        yield from self._summed(visit)

    def add_rows(self, block: QueryBlock, add: Callable[..., None]) -> None:
        """Have a kernel add up the rows, scaled by what was last found for each."""
        self.over_rows(
            block,
            lambda at, *span: add(block.rows, *span, self._found, vectors(self._partials[at])),
        )

    def collect(self, scale: float, total: np.ndarray) -> None:
        """total += scale · what `add_rows` has added since the last call."""
        for partial in self._partials:
            self.combine(1, total, scale, partial)
            partial.fill(0)

    def over_rows(self, block: QueryBlock, work: Callable[[int, int, int], None]) -> None:
        """Call `work(part, start, stop)` on ranges of rows, in parallel."""
        spans = even_ranges(block.length, self.parts)
        parallel_map(lambda at: work(at, *spans[at]), range(self.parts), self.problem.threads)

    def _objective(self, loss: float) -> np.ndarray:
        return self.problem.C * loss + 0.5 * self.inner(self.weights, self.weights)

    def _summed(self, visit: Callable[[Any], np.ndarray], reads_rows: bool = True) -> Sweeps[Any]:
        totals: list[np.ndarray] = []
        yield Sweep(lambda block: totals.append(visit(block)), reads_rows)
        return np.sum(totals, axis=0)

    def _project(self, block: QueryBlock, weights: np.ndarray, out: np.ndarray) -> np.ndarray:
        given, found = vectors(weights), vectors(out)
        self.over_rows(block, lambda _, first, end: _project(block.rows, first, end, given, found))
        return out

    def _compare(
        self, block: QueryBlock, scores: np.ndarray, step: float, values: np.ndarray, wanted: int,
        reorders: bool = True,
    ) -> np.ndarray:  # fmt: skip
        index, shifts = block.by_query, self._shifts.read(block)
        given = Scores(scores[:, 0], float(step), values[:, 0], block.weights, shifts[:, 0])
        parts = useful_threads(self.problem.threads, _COMPARED_ROW_WORK * block.length)
        cuts = index.starts.searchsorted(np.linspace(0, block.length, parts + 1))

        def compare(span: tuple[int, int]) -> np.ndarray:
            totals, start = np.zeros(3), index.starts[span[0]]
            space = Space._make(array[start:] for array in self._space)
            pairs.compare(index, *span, given, space, wanted, self._found, totals)
            return totals

        totals = parallel_map(compare, list(pairwise(np.unique(cuts))), self.problem.threads)
        if reorders:
            self._shifts.write(block, shifts)
        return np.sum(totals, axis=0)
