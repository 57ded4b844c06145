"""The dual solver: how to steer its sweeps (see `descent` and `working_set`), and when to stop."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from margrave.data.block import Block
from margrave.data.dataset import Job, Sweeps
from margrave.kernels.random import subkey
from margrave.kernels.simd import vectors
from margrave.solvers import descent
from margrave.solvers.descent import COUPLING, DRIFT, HOT_GAP, LEARNING, RECENTRING, SLACK
from margrave.solvers.problem import Problem, Tile, relative_gaps
from margrave.solvers.working_set import working_set
from margrave.threads import even_ranges, parallel_map, useful_threads

_BIAS_SHARE = 0.04  # how much the bias may shorten a step, at first
_RECENTRINGS = 4.0  # a pass
_SLACK_MOVES = 3.0  # a row is shrunk when it is this many mean moves past its bound
_HOT_MEANS = 10.0  # a row is hot when it holds this many times the mean gap
_SLOW = 0.45  # the gap falls by about 1/e a pass when nothing holds it back
_FREEZE, _CERTIFY = 0.5, 0.9  # of the tolerance: for one lane, and for all
_LAG, _QUICKEST = 1.3, 0.03  # a pass leaves about this times its rate, of the gaps that it met
_CAUTION = 2.0  # how much lower an estimate must be after a certificate has failed
_CROWD = 1.1  # moving rows for each feature, past which the dual problem is nearly singular
_STRETCH, _QUICK_SWEEPS = 1.5, 8  # over-relaxation, for lanes that are slow after so many passes
_FULL_PERIOD = 4.0
_PASS_OVERHEAD = 0.05  # counted as work, in full passes, so that tiny passes are bounded too


class Patience(NamedTuple):
    """The work, in full passes, that is worth doing."""

    most: float
    foresight: float = 0  # after this share of it, stop if progress shows that it is not enough
    crowded: float = math.inf  # the same, once more rows are moving than there are features


class DualTile(Tile):
    """`inner_passes` is for plain blocks, and otherwise 0."""

    kind = "dual"
    part_cost, stretch = 0, 1.0
    remembered: tuple[str, ...] = (
        *("weights", "controls", "unfinished", "estimates", "objectives", "bounds"),
        *("sweeps", "work", "milestone", "last_chance"),
    )

    def __init__(
        self, problem: Problem, lanes: np.ndarray, width: int, dtype: DTypeLike,
        patience: Patience, inner_passes: int,
    ) -> None:  # fmt: skip
        super().__init__(problem, lanes, width, dtype)
        self.patience = patience
        self.rows = working_set(self, not problem.most_passes, inner_passes)
        self.always_full = inner_passes > 0
        self.controls = controls = np.zeros((descent.CONTROLS, width), dtype)
        stride = problem.data.shape.mean_square_norm + problem.loss.softness() / problem.C
        if problem.bias:
            controls[COUPLING] = min(1.0, max(_BIAS_SHARE * stride, 1e-6) / problem.bias**2)
        controls[LEARNING], controls[HOT_GAP] = self.real, np.inf
        controls[SLACK] = np.where(self.real, np.inf, -1)
        self.unfinished = self.real.copy()
        self.estimates = np.ones(width)
        self.objectives, self.bounds = np.full(width, np.inf), np.zeros(width)
        self.sweeps, self.work, self.last_chance = 0, 0.0, False
        self.milestone = np.array([0.0, 1.0])  # some earlier work, and the worst estimate then

    def solve(self) -> Job:
        problem, controls, count = self.problem, self.controls, len(self.lanes)
        self.resume()
        if problem.warm and not self.sweeps and not problem.loss.has_kink():
            yield from self._seed()
        full, slow, caution = True, False, np.ones(self.width)
        full_passes, next_full, shrunk = 0, 0.0, np.zeros(self.width)
        while True:
            learned, work_before = controls[LEARNING] != 0, self.work
            sums = yield from self._pass(full, slow)
            bias_gaps = 0.5 * controls[DRIFT].astype(np.float64) ** 2
            gaps = sums[descent.GAP] + bias_gaps
            if full:
                full_passes += 1
                next_full, shrunk[:] = self.work + _FULL_PERIOD * math.sqrt(full_passes), 0
                self._certify(self.unfinished & ~learned, sums[descent.LOSS], gaps)
            scale = np.maximum(sums[descent.OBJECTIVE] + shrunk, gaps) + 1e-300
            shrunk += sums[descent.SHRUNK_OBJECTIVE]
            previous = self.estimates
            self.estimates = np.where(learned | full & self.unfinished, gaps / scale, previous)
            swept = (self.work - work_before - _PASS_OVERHEAD) * problem.data.shape.rows
            problem.report(self.lanes, self.estimates[:count], int(learned.any()), swept)
            if self.last_chance or not self.unfinished.any():
                break

            rates = np.clip(self.estimates / (previous + 1e-300), _QUICKEST, 1)
            if self.always_full:  # weights fit their last block best, which flatters estimates
                caution *= np.where(learned | ~self.unfinished, 1, _CAUTION)
            left = np.minimum(_LAG * rates, np.sqrt(rates)) * sums[descent.GAP] + bias_gaps
            expected = caution * left / (scale * problem.tol)
            learning = np.where(learned, expected > _FREEZE, self.unfinished & full)
            hopeless = self._is_hopeless(sums[descent.MOVES][learned])
            self.last_chance = bool(hopeless or problem.passes_left(self.lanes) <= 0)
            if self.last_chance or not (learning & (~learned | (expected > _CERTIFY))).any():
                learning[:] = False
            self._steer(learning, sums, rates, self.sweeps > 2 and bias_gaps > 0.3 * gaps)
            slow = self.sweeps > 2 and bool((rates[learning] > _SLOW).any())
            full = self.always_full or not learning.any() or self.work > next_full
            self.remember()
        self.save(self.objectives, self.bounds)

    def row_state(self, changing: bool) -> Iterable[np.ndarray]:
        return self.rows.duals(changing)

    def _seed(self) -> Sweeps[None]:
        """Begin with the duals that the problem's answers imply."""
        self.load()
        start, self.weights = self.weights, self.per_feature()
        self.weights[-1], self.controls[DRIFT] = start[-1], -start[-1]

        def seed(
            block: Block, duals: np.ndarray, order: np.ndarray, sweeps: int, pass_rows: int
        ) -> tuple[np.ndarray, np.ndarray]:
            if pass_rows:
                arrays = self.controls, start, self.weights, duals
                descent.seed(block, self.terms, *map(vectors, arrays))
            return order, order[:0]

        yield from self.rows.next_pass(seed, True, True, False)

    def _certify(self, frozen: np.ndarray, losses: np.ndarray, gaps: np.ndarray) -> None:
        if frozen.any():
            objectives = losses + 0.5 * self.inner(self.weights, self.weights)
            self.objectives[frozen] = objectives[frozen]
            self.bounds[frozen] = np.fmax(self.bounds, objectives - gaps)[frozen]
            self.unfinished &= ~(relative_gaps(self.objectives, self.bounds) <= self.problem.tol)

    def _steer(self, learning: np.ndarray, sums: np.ndarray, rates: np.ndarray, lags: Any) -> None:
        """Set the controls for the next pass. `lags` marks the lanes whose bias holds them back."""
        controls, moves = self.controls, np.maximum(sums[descent.MOVES], 1)
        learned = controls[LEARNING] != 0
        if self.dtype == np.float64 and (frozen := learned & ~learning).any():
            self.round_weights(frozen)  # certify what will be saved
        slack = np.where(learned, _SLACK_MOVES * sums[descent.MOVED] / moves, controls[SLACK])
        controls[SLACK] = np.where(self.unfinished, slack, -1)
        controls[HOT_GAP] = np.where(
            learning, _HOT_MEANS * np.maximum(rates, 0.1) * sums[descent.GAP] / moves, np.inf
        )
        controls[COUPLING] = np.minimum(controls[COUPLING] * np.where(lags, 2, 1), 1)
        controls[LEARNING] = learning

    def _is_hopeless(self, moves: np.ndarray) -> bool:
        most, foresight, crowded = self.patience
        patience, first_look = most, most * foresight
        if (
            crowded < most
            and len(moves)
            and moves.min() > _CROWD * self.problem.data.shape.features
        ):
            patience, first_look = crowded, crowded / 6
        work_before, worst_before = self.milestone
        if foresight and self.work > max(2 * work_before, first_look, 3):
            worst = max(self.estimates[self.unfinished].max(), self.problem.tol)
            self.milestone[:] = self.work, worst
            speed = math.log(worst_before / worst) / (self.work - work_before)
            if math.log(worst / self.problem.tol) > speed * patience:
                return True
        return self.work > most

    def _pass(self, full: bool, slow: bool) -> Sweeps[np.ndarray]:
        self.sweeps += 1
        self.work += _PASS_OVERHEAD
        dragging = slow and self.sweeps > _QUICK_SWEEPS and not self.problem.loss.has_kink()
        self.stretch = _STRETCH if dragging and not self.always_full else 1.0
        sums = np.zeros((descent.SUMS, self.width))

        def descend(
            block: Block, duals: np.ndarray, order: np.ndarray, sweeps: int, pass_rows: int
        ) -> tuple[np.ndarray, np.ndarray]:
            active, hot, block_sums = self._sweep(block, duals, order, sweeps, pass_rows)
            if pass_rows:
                sums[:] += block_sums
            return active, hot

        yield from self.rows.next_pass(descend, full, bool(self.controls[LEARNING].any()), slow)
        return sums

    def _sweep(
        self, block: Block, duals: np.ndarray, order: np.ndarray, sweeps: int, pass_rows: int
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Sweep some rows, of `pass_rows` in their pass. Returns the active, the hot and sums."""
        problem, controls = self.problem, self.controls
        share = min(1, _RECENTRINGS / pass_rows) if pass_rows else 0
        controls[RECENTRING] = share * controls[LEARNING] * controls[COUPLING]
        self.work += sweeps * len(order) / problem.data.shape.rows
        key = subkey(problem.seed, int(self.lanes[0]), int(self.work * 2**32))

        def descend(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
            hot, counts = np.empty_like(rows), np.empty(2, np.int64)
            sums = np.zeros((descent.SUMS, self.width))
            self._descend(block, rows, sweeps, key, duals, sums, hot, counts)
            return rows[: counts[0]], hot[: counts[1]], sums

        threads = useful_threads(self.parts, block.rows.values.size)
        if threads == 1 or controls[LEARNING].any():
            return descend(order)
        # Frozen weights are only read, so threads can share the rows.
        parts = [order[start:stop] for start, stop in even_ranges(len(order), threads)]
        active, hot, sums = zip(*parallel_map(descend, parts, problem.threads), strict=True)
        return np.concatenate(active), np.concatenate(hot), np.sum(sums, axis=0)

    def _descend(
        self, block: Block, order: np.ndarray, sweeps: int, key: int, duals: np.ndarray,
        sums: np.ndarray, hot: np.ndarray, counts: np.ndarray,
    ) -> None:  # fmt: skip
        arrays = *map(vectors, (self.controls, self.weights, duals, sums)), hot, counts
        descent.descend(block, order, sweeps, key, self.stretch, self.terms, *arrays)
