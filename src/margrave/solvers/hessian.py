"""The preconditioner for few features: each lane's Hessian H = I + Σ cᵢ·Dᵢ·xᵢxᵢᵀ, factored.

It is kept between steps, and corrected by the rows whose curvature has changed. Where all rows
would cost much more than a pass, it is made from a sample: a curvature below a floor is rounded
at random to zero or to the floor, which keeps the mean.
"""

from itertools import product
from typing import Any

import numpy as np
from numpy import uint64

from margrave.data.dataset import Shape, Sweeps
from margrave.kernels import simd, symmetric
from margrave.kernels.jit import inline, kernel
from margrave.kernels.losses import Logistic
from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.random import draw
from margrave.kernels.simd import Mask, Vector, packed, repeat, vectors
from margrave.solvers.derivatives import BATCH, STIFFNESS, Part, add_folded
from margrave.solvers.primal import PrimalTile
from margrave.solvers.problem import Problem
from margrave.threads import even_ranges, parallel_map, useful_threads

ROW_BYTES = 20  # in each lane: the curvature counted, and a place in the list of changes

_STALE = 0.33  # a row's term is renewed when its curvature has changed by this share
_LEAST_SINGLE_PIVOT = 1e-5  # of its diagonal entry; below this float32 has too few digits left
LEAST_EXACT_PIVOT = 1e-10  # below this the factor's damping shows, and it only preconditions
_CANCELLED = 1e-4  # a diagonal entry that falls this far is left with its peak's rounding errors
_LARGEST_SINGLE = 1e25  # of a sum in a float32 panel
_SAMPLE_PER_FEATURE = 10
_AFFORDABLE_PASSES = 4
_FLEETING_PASSES = 1.5  # where every step changes every curvature, so that terms do not last
_AFFORDABLE_CYCLES = 2e6  # for each lane: less is lost in the extra steps that a sample needs


def gram_cycles(shape: Shape) -> tuple[float, float]:
    """The rough cost of one row's term in a Gram matrix: in panels, and entry by entry."""
    size = symmetric.padded_size(shape.features + 1)
    by_entry = np.inf if shape.dense else 30 + 0.8 * shape.mean_square_length
    return 30 + size + size * size / 55, by_entry


def pass_cycles(shape: Shape) -> float:
    """The rough cost of a pass over the data for one tile."""
    return 20.0 * shape.rows + 2.0 * shape.entries


def sample_rows(problem: Problem, lanes: int) -> float:
    """How many rows go into a sampled Hessian."""
    shape, fleeting = problem.data.shape, isinstance(problem.loss, Logistic)
    cycles = (_FLEETING_PASSES if fleeting else _AFFORDABLE_PASSES) * pass_cycles(
        shape
    ) / lanes + _AFFORDABLE_CYCLES
    return max(cycles / min(gram_cycles(shape)), _SAMPLE_PER_FEATURE * shape.features)


def hessian_bytes(shape: Shape, lanes: int, threads: int) -> int:
    """The memory that a tile's Hessians and their factors take."""
    size = symmetric.padded_size(shape.features + 1)
    matrices = footprint(8 * size * size * lanes * _shares(lanes, threads))
    return matrices + footprint(8 * size * size * lanes) + threads * symmetric.panel_bytes(size)


def _shares(lanes: int, parts: int) -> int:
    """Few lanes keep all threads busy only if each lane's rows are split."""
    return parts if lanes < 2 * parts else 1


@inline
def _sampled(curvature: Vector, floor: Vector, pack: Any) -> Vector:
    chance = (draw(0, pack) + 0.5) * 2.0**-32
    return simd.where(curvature > chance * floor, simd.maximum(curvature, floor), 0)


@inline
def _is_stale(wanted: Vector, counted: Vector) -> Mask:
    return abs(wanted - counted) > _STALE * simd.maximum(wanted, counted)


@kernel
def _survey(part: Part, floors: Any, counted: Any, sums: Any) -> None:
    """Sum the curvature, and count the rows with any, the terms wanted and the stale terms."""
    mass = curved = terms = stale = simd.like(packed(sums), 0)
    first, end = part.packs(part.start, part.stop)
    for pack in range(first, end):
        curvature = part.curvatures(pack)
        wanted = _sampled(curvature, repeat(floors[0]), pack)
        mass += curvature
        curved += simd.where(curvature > 0, 1, 0)
        terms += simd.where(wanted > 0, 1, 0)
        stale += simd.where(_is_stale(wanted, packed(counted)[pack]), 1, 0)
    for index, total in enumerate((mass, curved, terms, stale)):
        add_folded(sums, index, total)


@kernel
def _list_changes(
    part: Part, floors: Any, keep: Any, counted: Any, scales: np.ndarray, chosen: np.ndarray,
    changes: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """List each lane's stale rows and their changes in curvature. `scales` is part.scales."""
    live = repeat(part.controls[STIFFNESS]) > 0
    for start in range(part.start, part.stop, BATCH):
        first, end = part.packs(start, start + BATCH)
        for pack in range(first, end):
            wanted = _sampled(part.curvatures(pack), repeat(floors[0]), pack)
            before = packed(counted)[pack] * repeat(keep[0])
            packed(counted)[pack] = after = simd.where(
                _is_stale(wanted, before) & live, wanted, before
            )
            packed(part.scales)[pack - first] = after - before
        listed = part.listed[: part.list_scaled(start)]
        for lane in range(uint64(len(counts))):
            count = uint64(counts[lane])
            for at in listed:
                chosen[lane, count], changes[lane, count] = start + at, scales[at, lane]
                count += uint64(scales[at, lane] != 0)
            counts[lane] = count


class Hessian:
    def __init__(self, tile: PrimalTile) -> None:
        self._tile, self._shape, lanes = tile, tile.problem.data.shape, len(tile.lanes)
        size = symmetric.padded_size(self._shape.features + 1)
        self.grams = aligned_zeros((lanes, _shares(lanes, tile.parts), size, size), np.float64)
        self._factors = aligned_zeros((lanes, size, size), np.float64)
        self._counted = tile.problem.data.state("counted", tile.width, np.float64)
        in_panels, by_entry = gram_cycles(self._shape)
        self.precision: Any = None if by_entry < in_panels else np.float32
        self.floors = np.zeros(tile.width)
        self._peaks = np.zeros((lanes, size))
        self._sample = sample_rows(tile.problem, lanes)
        self.exact = False

    def survey(self) -> Sweeps[np.ndarray]:
        tile, sums = self._tile, np.zeros((4, self._tile.width))

        def survey(parts: list[Part]) -> None:
            whole = parts[0]._replace(stop=parts[-1].stop)
            counted = vectors(self._counted.read(whole.block))
            _survey(whole, tile.vector(self.floors), counted, vectors(sums))

        yield tile.sweep(survey, reads_rows=False)
        return sums

    def update(self, live: np.ndarray) -> Sweeps[None]:
        tile, sample = self._tile, self._sample
        mass, curved, terms, stale = yield from self.survey()
        floors = np.where(curved > 2 * sample, mass / sample, 0)
        moved = live & ((floors > 1.5 * self.floors) | (1.5 * floors < self.floors))
        self.floors = np.where(moved, floors, self.floors)
        self.exact = not self.floors[live].any()
        single = self.precision is np.float32
        if single and mass.max() * max(1.0, self._shape.largest) ** 2 > _LARGEST_SINGLE:
            self.precision, single = np.float64, False
        # Starting again is cheaper than many corrections, and drops their rounding errors.
        least_pivot = yield from self._correct(
            live, live & ((stale >= terms) | moved & (floors > 0))
        )
        diagonals = 1 + abs(np.einsum("lsii->li", self.grams))
        self._peaks = np.maximum(self._peaks, diagonals)
        cancelled = live & tile.padded((diagonals < _CANCELLED * self._peaks).any(axis=1))
        if single and not least_pivot > _LEAST_SINGLE_PIVOT:
            self.precision, cancelled = np.float64, live
        if cancelled.any():
            least_pivot = yield from self._correct(live, cancelled)
        self.exact &= least_pivot > LEAST_EXACT_PIVOT

    def add_changes(self, built: np.ndarray, restart: np.ndarray) -> Sweeps[None]:
        tile, (count, shares, _, _) = self._tile, self.grams.shape
        controls = tile.vector(self.floors), tile.vector(~restart)

        def correct(parts: list[Part]) -> None:
            whole = parts[0]._replace(stop=parts[-1].stop)
            counted = self._counted.read(whole.block)
            chosen = np.empty((count, whole.stop + 1), np.uint32)
            changes, counts = np.empty(chosen.shape), np.zeros(count, np.int64)
            scales = np.asarray(whole.scales)
            _list_changes(whole, *controls, vectors(counted), scales, chosen, changes, counts)
            self._counted.write(whole.block, counted)

            def add(task: tuple[int, int]) -> None:
                lane, share = task
                span = slice(*even_ranges(counts[lane], shares)[share])
                symmetric.add_gram(
                    self.grams[lane, share], whole.block.rows, chosen[lane, span],
                    changes[lane, span], tile.terms.bias, self._shape.features, self.precision,
                )  # fmt: skip

            tasks = [(lane, share) for lane in built for share in range(shares) if counts[lane]]
            self._in_parallel(add, tasks, counts[built].sum() * min(gram_cycles(self._shape)))

        yield tile.sweep(correct)

    def _correct(self, live: np.ndarray, restart: np.ndarray) -> Sweeps[float]:
        """Bring the Hessians up to date, and return their least pivot."""
        tile, lanes = self._tile, np.flatnonzero(live)
        self.grams[np.flatnonzero(restart)] = self._peaks[np.flatnonzero(restart)] = 0
        differ = tile.weights.any() or tile.anchors or tile.problem.parameters
        all_alike = restart[lanes].all() and not differ  # at w = 0, with equal costs
        built = lanes[:1] if all_alike else lanes
        yield from self.add_changes(built, restart)
        least_pivot = self._factor(built)
        if all_alike:
            for matrices, lane in product((self.grams, self._factors), lanes[1:]):
                matrices[lane] = matrices[lanes[0]]
        return least_pivot

    def _factor(self, lanes: np.ndarray) -> float:
        def factor(lane: int) -> float:
            return symmetric.factor_with_identity(self.grams[lane], self._factors[lane])

        cycles = len(lanes) * self.grams.shape[-1] ** 3 / 50
        return min(self._in_parallel(factor, list(lanes), cycles))

    def _in_parallel(self, function: Any, tasks: list[Any], cycles: float) -> list[Any]:
        worthwhile = useful_threads(self._tile.parts, int(cycles / 3)) > 1
        return parallel_map(function, tasks, self._tile.problem.threads if worthwhile else 1)

    def solve(self, live: np.ndarray, given: np.ndarray, solved: np.ndarray) -> None:
        solved.fill(0)
        column = np.empty(len(given))
        symmetric.solve_factored(self._factors, np.flatnonzero(live), given, solved, column)
