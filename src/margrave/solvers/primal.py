"""A tile's primal objective (see `derivatives`), summed over blocks and threads."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from margrave.data.block import PACK_ROWS, Block
from margrave.data.dataset import RowState, Sweep, Sweeps
from margrave.kernels.simd import vectors
from margrave.solvers import derivatives
from margrave.solvers.derivatives import BATCH, NEXT_STIFFNESS, STEP, STIFFNESS, Part
from margrave.solvers.problem import Problem, Tile
from margrave.threads import even_ranges, parallel_map, useful_threads


class NewtonTile(Tile, ABC):
    """An objective f, as Newton's method needs it.

    Each method that reads the data is a generator of sweeps, to be called with `yield from`.
    """

    remembered: tuple[str, ...] = "weights", "controls", "live", "bounds"
    anchors: RowState | None = None  # of a loss that is smoothed

    def __init__(self, problem: Problem, lanes: np.ndarray, width: int) -> None:
        super().__init__(problem, lanes, width, np.float64)
        self.live, self.bounds = self.real.copy(), self.padded(problem.bounds[lanes])
        self.controls = np.zeros((derivatives.CONTROLS, width))

    def row_state(self, changing: bool) -> Iterable[np.ndarray]:
        return self.anchors.parts(changing) if self.anchors else ()

    def combine(self, own_scale: Any, own: np.ndarray, other_scale: Any, other: np.ndarray) -> None:
        """own = own_scale·own + other_scale·other, where a scale is a number or one per lane."""
        scales = np.empty((2, self.width))
        scales[0], scales[1] = own_scale, other_scale
        derivatives.combine(vectors(scales), vectors(own), vectors(other))

    @abstractmethod
    def measure(self) -> Sweeps[np.ndarray]:
        """Compute the margins afresh, and return f(w)."""

    @abstractmethod
    def differentiate(
        self, step: np.ndarray | float, stiffness: np.ndarray, gradient: np.ndarray
    ) -> Sweeps[tuple[np.ndarray, np.ndarray]]:
        """Move the margins by `step` and take a new stiffness. Fills in g; returns f(w) and R."""

    @abstractmethod
    def multiply(self, vector: np.ndarray, product: np.ndarray) -> Sweeps[None]:
        """product = H·vector."""

    @abstractmethod
    def along_line(self, step: np.ndarray, direction: np.ndarray | None) -> Sweeps[np.ndarray]:
        """The losses' first two derivatives at `step` along a direction, or along the last one."""


class SummingTile(NewtonTile):
    """An objective whose terms are summed over the parts of each block."""

    keeps_curvature = False  # in the slopes' place, between line searches

    def __init__(self, problem: Problem, lanes: np.ndarray, width: int) -> None:
        super().__init__(problem, lanes, width)
        data, columns = problem.data, self.dual_width()
        self.margins = data.state("margins", columns, np.float64)
        self.slopes = data.state("slopes", columns, np.float64)
        if problem.loss.has_kink():
            self.anchors = data.state("anchors", columns, np.float64)
        self._partials = [self.per_feature() for _ in range(self.parts - 1)]

    @abstractmethod
    def split(self, block: Block, states: list[np.ndarray], reads_rows: bool) -> list[Any]:
        """A block's parts, given its margins, slopes and anchors."""

    @abstractmethod
    def measure_part(self, part: Any, sums: Any) -> None: ...

    @abstractmethod
    def differentiate_part(self, part: Any, sums: Any, gradient: Any) -> None: ...

    @abstractmethod
    def multiply_part(self, vector: np.ndarray, part: Any, sums: Any, product: Any) -> None: ...

    @abstractmethod
    def search_part(self, direction: np.ndarray | None, part: Any, sums: Any) -> None: ...

    def outputs(self, sums: np.ndarray, partials: list[np.ndarray]) -> list[Any]:
        """A part's sums and partial, as its kernels take them."""
        return [vectors(each) for each in (sums, *partials)]

    def sweep(
        self, work: Callable[[list[Any]], Any], writes: tuple[RowState | None, ...] = (),
        reads_rows: bool = True,
    ) -> Sweep:  # fmt: skip
        """A sweep that calls `work` with the parts of each block."""
        states = [state for state in (self.margins, self.slopes, self.anchors) if state]

        def visit(block: Block) -> None:
            block = self.view(block)
            arrays = [state.read(block) for state in states]
            work(self.split(block, (arrays + arrays)[:3], reads_rows))
            for state, array in zip(states, arrays, strict=True):
                if state in writes:
                    state.write(block, array)

        return Sweep(visit, reads_rows)

    def summed(
        self, work: Callable[..., Any], count: int = 0, total: np.ndarray | None = None,
        **access: Any,
    ) -> Sweeps[np.ndarray]:  # fmt: skip
        """Call `work(part, sums, partial)` on every part, in parallel.

        Returns the total of its `count` sums, and adds the total of its partials to `total`.
        """
        sums = np.zeros((self.parts, count, self.width))
        partials = [total, *self._partials] if total is not None else []
        for extra in partials[1:]:
            extra.fill(0)
        outputs = [self.outputs(sums[at], partials[at : at + 1]) for at in range(self.parts)]

        def work_on(parts: list[Any]) -> None:
            numbers = range(len(parts))
            parallel_map(lambda at: work(parts[at], *outputs[at]), numbers, self.problem.threads)

        yield self.sweep(work_on, **access)
        for extra in partials[1:]:
            total += extra
        return sums.sum(axis=0)

    def penalty(self) -> np.ndarray:
        return 0.5 * self.inner(self.weights, self.weights)

    def measure(self) -> Sweeps[np.ndarray]:
        (losses,) = yield from self.summed(self.measure_part, 1, writes=(self.margins,))
        return losses + self.penalty()

    def differentiate(
        self, step: np.ndarray | float, stiffness: np.ndarray, gradient: np.ndarray
    ) -> Sweeps[tuple[np.ndarray, np.ndarray]]:
        self.controls[STEP], self.controls[NEXT_STIFFNESS] = step, stiffness
        gradient[:] = self.weights
        writes = self.margins, self.anchors, self.slopes if self.keeps_curvature else None
        losses, residual = yield from self.summed(
            self.differentiate_part, 2, gradient, writes=writes
        )
        self.controls[STIFFNESS] = stiffness
        return losses + self.penalty(), residual

    def multiply(self, vector: np.ndarray, product: np.ndarray) -> Sweeps[None]:
        product[:] = vector
        yield from self.summed(partial(self.multiply_part, vector), 0, product)

    def along_line(self, step: np.ndarray, direction: np.ndarray | None) -> Sweeps[np.ndarray]:
        self.controls[STEP], anew = step, direction is not None
        work = partial(self.search_part, direction)
        return (yield from self.summed(work, 2, writes=(self.slopes,) * anew, reads_rows=anew))


class PrimalTile(SummingTile):
    """The objective that has a loss for each row and lane."""

    kind = "newton"

    def __init__(self, problem: Problem, lanes: np.ndarray, width: int) -> None:
        super().__init__(problem, lanes, width)
        self._scratch = [
            (vectors(np.zeros((BATCH, width))), np.empty(BATCH + 1, np.uint32))
            for _ in range(self.parts)
        ]

    def split(self, block: Block, states: list[np.ndarray], reads_rows: bool) -> list[Part]:
        shared = self.terms, *map(vectors, (self.controls, *states))
        count = self.parts if reads_rows else useful_threads(self.parts, block.length * self.width)
        pairs = zip(even_ranges(block.length, count, PACK_ROWS), self._scratch, strict=False)
        return [Part._make((block, *span, *shared, *scratch)) for span, scratch in pairs]

    def measure_part(self, part: Part, sums: Any) -> None:
        derivatives.project(part, vectors(self.weights), part.margins)
        derivatives.finish_margins(part, sums)

    def differentiate_part(self, part: Part, sums: Any, gradient: Any) -> None:
        derivatives.differentiate(part, sums, gradient)

    def multiply_part(self, vector: np.ndarray, part: Part, sums: Any, product: Any) -> None:
        derivatives.multiply(part, vectors(vector), product)

    def search_part(self, direction: np.ndarray | None, part: Part, sums: Any) -> None:
        if direction is not None:
            derivatives.project(part, vectors(direction), part.slopes)
        derivatives.along_line(part, sums)
