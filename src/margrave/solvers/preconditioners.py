"""Stand-ins for the Hessian H = I + Σ cᵢ·Dᵢ·xᵢxᵢᵀ that are cheap to solve with."""

from typing import Any

import numpy as np
from numpy import uint64

from margrave.data.dataset import Shape
from margrave.kernels import simd, symmetric
from margrave.kernels.jit import inline, kernel
from margrave.kernels.random import draw
from margrave.kernels.simd import Vector, aligned_zeros, vectors
from margrave.solvers.dual import P
from margrave.solvers.primal import Part, PrimalTile, Sweeps
from margrave.threads import even_ranges, parallel_map

_DIAGONAL_SHARE = P("DIAG", 0.01)
_STALE = P("STALE", 0.2)  # a row's term is renewed when its curvature has changed by this share
_LEAST_SINGLE_PIVOT = P("PIV", 1e-5)  # of its diagonal entry; below this float32 has too few digits left
_LARGEST_SINGLE = 1e25  # of a product in a float32 panel


@kernel
def _add_diagonal(part: Part, diagonal: Any) -> None:
    rows, bias = part.block.rows, simd.like(diagonal, 0)
    for row in range(part.start, part.stop):
        curvature = part.curvature(row) * _DIAGONAL_SHARE
        if simd.any_of(curvature != 0):
            start, stop = rows.span(row)
            for position in range(start, stop):
                feature, value = rows.entry(row, position)
                diagonal[feature] += curvature * value * value
            bias += curvature
    diagonal[-1] += bias * part.terms.bias


class Diagonal:
    """For many features: a blend of H's diagonal and I (Hsia, Chiang and Lin, 2018)."""

    exact = False

    def __init__(self, tile: PrimalTile) -> None:
        self._tile, self._diagonal = tile, tile.per_feature()

    def update(self, live: np.ndarray) -> Sweeps[None]:
        tile = self._tile
        self._diagonal.fill(1)
        yield from tile.summing(
            self._diagonal, lambda totals: tile.sweep(lambda part, at: _add_diagonal(part, totals[at]))
        )

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        np.divide(given, self._diagonal, out=solved)


@inline
def _wanted(part: Part, row: int, floor: Vector) -> tuple[Vector, Vector]:
    """A row's curvature, and the same rounded at random to 0 or `floor` if it lies between."""
    curvature = part.curvature(row)
    chance = (draw(0, row) + 0.5) * 2.0**-32
    return curvature, simd.where(curvature > chance * floor, simd.maximum(curvature, floor), 0)


@inline
def _is_stale(wanted: Vector, counted: Vector) -> Any:
    return abs(wanted - counted) > _STALE * simd.maximum(wanted, counted)


@kernel
def _survey(part: Part, floor: Any, counted: Any, sums: Any) -> None:
    mass = curved = terms = stale = simd.like(sums, 0)
    for row in range(part.start, part.stop):
        curvature, wanted = _wanted(part, row, floor[0])
        mass += curvature
        curved += simd.where(curvature > 0, 1, 0)
        terms += simd.where(wanted > 0, 1, 0)
        stale += simd.where(_is_stale(wanted, counted[uint64(row)]), 1, 0)
    for index, value in enumerate((mass, curved, terms, stale)):
        sums[index] += value


@kernel
def _list_changes(
    part: Part, floor: Any, keep: Any, counted: Any, spill: Any, spilled: np.ndarray,
    chosen: np.ndarray, changes: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """For each lane, list the rows whose terms are stale, with the change in their curvature."""
    for row in range(part.start, part.stop):
        _, wanted = _wanted(part, row, floor[0])
        before = counted[uint64(row)] * keep[0]
        stale = _is_stale(wanted, before) & (part.stiffness[0] > 0)
        counted[uint64(row)] = simd.where(stale, wanted, before)
        if simd.any_of(stale):
            spill[0] = simd.where(stale, wanted - before, 0)
            for lane in range(uint64(len(counts))):
                at = uint64(counts[lane])
                chosen[lane, at], changes[lane, at] = row, spilled[lane]
                counts[lane] += spilled[lane] != 0


def gram_cycles(shape: Shape) -> tuple[float, float]:
    """The rough cost of one row's term in a Gram matrix: in panels, and entry by entry."""
    size = symmetric.padded_size(shape.features + 1)
    by_entry = np.inf if shape.dense else 30 + 1.5 * shape.mean_square_length
    return 30 + size + size * size / 55, by_entry


class Factored:
    """For few features: each lane's Hessian itself, corrected by the rows whose curvature changed.

    Where all rows would cost much more than a pass, it is made from a sample, drawn by curvature.
    """

    def __init__(self, tile: PrimalTile) -> None:
        self._tile, problem, count = tile, tile.problem, len(tile.lanes)
        shape = problem.data.shape
        size = symmetric.padded_size(shape.features + 1)
        self._shares = tile.parts if count < 2 * tile.parts else 1
        self._grams = aligned_zeros((count, self._shares, size, size), np.float64)
        self._factors = aligned_zeros((count, size, size), np.float64)
        self._counted = problem.data.state(tile.width, np.float64)
        in_panels, by_entry = gram_cycles(shape)
        self._precision: Any = None if by_entry < in_panels else np.float32
        pass_cycles = 20 * shape.rows + 2 * shape.entries
        affordable = P("AFFORD", 4) * pass_cycles / (count * min(in_panels, by_entry))
        self._sample = max(affordable, P("SAMPLE", 10) * shape.features)
        self._floor = np.zeros(tile.width)
        self._fresh = True
        self.exact = False

    def update(self, live: np.ndarray) -> Sweeps[None]:
        tile = self._tile
        mass, curved, terms, stale = yield from self._survey()
        floor = np.where(curved > 2 * self._sample, mass / self._sample, 0)
        moved = live & ((floor > 1.5 * self._floor) | (1.5 * floor < self._floor))
        self._floor = np.where(moved, floor, self._floor)
        # Starting again is cheaper than many corrections, and drops their rounding errors.
        restart = live & ((stale >= terms) | moved & (floor > 0))
        if self._precision is np.float32 and mass.max() * max(1, tile.problem.data.shape.largest) ** 2 > _LARGEST_SINGLE:
            self._precision = np.float64
        least_pivot = yield from self._correct(live, restart)
        if self._precision is np.float32 and not least_pivot > _LEAST_SINGLE_PIVOT:
            self._precision = np.float64
            if P("V", 0): print("double", least_pivot)
            yield from self._correct(live, live)
        self.exact = not (self._floor[live].any() or type(tile.problem.loss).__name__ == "Logistic" and P("LCG", 0))

    def _survey(self) -> Sweeps[np.ndarray]:
        tile = self._tile
        sums, floor = np.zeros((4, tile.width)), tile.vector(self._floor)
        yield tile.block_sweep(
            lambda whole: _survey(whole, floor, vectors(self._counted.read(whole.block)), vectors(sums)),
            reads_rows=False,
        )
        return sums

    def _correct(self, live: np.ndarray, restart: np.ndarray) -> Sweeps[float]:
        tile, threads = self._tile, self._tile.problem.threads
        lanes = np.flatnonzero(live)
        self._grams[np.flatnonzero(restart)] = 0
        # At w = 0 every lane has the same Hessian.
        shared = self._fresh and not tile.weights.any()
        self._fresh = False
        built = lanes[:1] if shared else lanes
        controls = tile.vector(self._floor), tile.vector(~restart)
        features = len(tile.weights) - 1

        def correct(whole: Part) -> None:
            counted, count = self._counted.read(whole.block), len(self._grams)
            chosen = np.empty((count, whole.stop + 1), np.uint32)
            changes, counts = np.empty(chosen.shape), np.zeros(count, np.int64)
            spill = np.empty((1, tile.width))
            _list_changes(whole, *controls, vectors(counted), vectors(spill), spill[0], chosen, changes, counts)
            self._counted.write(whole.block, counted)
            if P("V", 0): print("      gram", counts, self._floor)

            def add(task: tuple[int, int]) -> None:
                lane, share = task
                span = slice(*even_ranges(counts[lane], self._shares)[share])
                symmetric.add_gram(
                    self._grams[lane, share], whole.block.rows, chosen[lane, span],
                    changes[lane, span], tile.terms.bias, features, self._precision,
                )  # fmt: skip

            tasks = [(lane, share) for lane in built for share in range(self._shares) if counts[lane]]
            parallel_map(add, tasks, min(threads, tile.parts))

        yield tile.block_sweep(correct)
        pivots = parallel_map(
            lambda lane: symmetric.factor_with_identity(self._grams[lane], self._factors[lane]),
            built,
            threads if features > 200 else 1,
        )
        if shared:
            self._grams[lanes[1:]], self._factors[lanes[1:]] = self._grams[lanes[0]], self._factors[lanes[0]]
        return min(pivots)

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        symmetric.solve_factored(self._factors, np.flatnonzero(live), given, solved, np.empty(len(given)))
