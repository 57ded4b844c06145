"""Dual descent on a joint loss, over all of one row's duals at a time.

It maximises D = Σ cᵢ·h(aᵢ) − ½‖W‖² (see `losses`; Keerthi, Sundararajan, Chang, Hsieh and Lin,
2008). The controls, the sums and the loose coupling of the biases are those of `descent`, where
the drift is now the length of a vector.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import DTypeLike

from margrave.data.block import Block
from margrave.data.dataset import Sweeps
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.simd import vectors
from margrave.solvers import descent
from margrave.solvers.descent import (
    COUPLING,
    DRIFT,
    HOT_GAP,
    LEARNING,
    RECENTRING,
    SLACK,
    prefetched_weights,
    shuffle_in_runs,
)
from margrave.solvers.dual import DualTile, Patience
from margrave.solvers.joint.losses import Slate
from margrave.solvers.joint.rows import add_outer, score
from margrave.solvers.joint.tile import ONLY_LANE, JointTile
from margrave.solvers.problem import Problem

_AHEAD = 4  # rows between a prefetch and its use
_MOVE_SHARE = 0.3  # of all the changes in a row's scores, which several classes share


class _Descent(NamedTuple):
    block: Block
    terms: Any
    controls: np.ndarray
    weights: Any
    drift: Any
    duals: Any
    slate: Slate

    def prefetch(self, order: np.ndarray, position: int) -> None:
        block, last = self.block, len(order) - 1
        later = order[uint64(min(position + 2 * _AHEAD, last))]
        block.rows.prefetch_span(later)
        simd.prefetch(block.classes, later)
        simd.prefetch(block.weights, later)
        soon = order[uint64(min(position + _AHEAD, last))]
        block.rows.prefetch(soon)
        following = order[uint64(min(position + 1, last))]
        most = prefetched_weights(self.weights)
        for group in range(self.slate.groups()):
            simd.prefetch(self.duals[soon], group)
            block.rows.prefetch_weights(following, self.weights[group], most)

    def step(self, row: Any, label: float, cost: float) -> float:
        """Give a row its best duals. Returns about how far that moves a score."""
        rows, slate, duals, constant = self.block.rows, self.slate, self.duals[row], self.terms.bias
        coupling = self.controls[COUPLING] * constant
        reach = cost * (coupling * constant + rows.squared_norm(row, slate.best))
        self.terms.loss.improve(slate, reach)
        slate.best_duals(label, slate.spare)
        moved = simd.like(duals, 0)
        for group in range(slate.groups()):
            change = slate.spare[group] - duals[group]
            if simd.any_of(change != 0):
                duals[group] = slate.spare[group]
                rows.add_scaled(row, cost * change, self.weights[group])
                self.weights[group, -1] += cost * change * coupling
                self.drift[group] += cost * change * (constant - coupling)
                moved += abs(change)
        return _MOVE_SHARE * reach * simd.total(moved)

    def recentre(self) -> None:
        for group in range(self.slate.groups()):
            nudge = self.controls[RECENTRING] * self.drift[group]
            self.weights[group, -1] += nudge
            self.drift[group] -= nudge


@kernel
def _descend(
    state: _Descent, order: np.ndarray, sweeps: int, key: int, sums: np.ndarray, hot: np.ndarray,
    counts: np.ndarray,
) -> None:  # fmt: skip
    """As `descent.descend`."""
    counts[0], counts[1], shrunk = len(order), 0, 0.0
    for sweep in range(sweeps):
        if state.controls[LEARNING]:
            shuffle_in_runs(order[: counts[0]], key + sweep)
        for index in range(len(sums)):
            sums[index] = 0
        _sweep(state, order[: counts[0]], sums, hot, counts)
        sums[descent.OBJECTIVE] += shrunk
        sums[descent.SHRUNK_OBJECTIVE] = shrunk = shrunk + sums[descent.SHRUNK_OBJECTIVE]


@inline
def _sweep(
    state: _Descent, order: np.ndarray, sums: np.ndarray, hot: np.ndarray, counts: np.ndarray
) -> None:
    block, terms, controls, weights, _, duals, slate = state
    active_count = hot_count = 0
    for position in range(len(order)):
        state.prefetch(order, position)
        row = order[uint64(position)]
        label, cost = block.classes[row], terms.C * block.weights[row]
        if cost == 0:
            continue
        scores, pull = slate.spare, simd.like(slate.spare, 0)
        score(block.rows, row, terms.bias, weights, scores)
        for group in range(slate.groups()):
            pull += duals[row, group] * scores[group]
        slate.hold(duals[row], label)
        value = cost * terms.loss.value(slate, scores, label)
        gap, objective = (
            cost * terms.loss.gap(slate, slate.held),
            value + 0.5 * cost * simd.total(pull),
        )
        active = not terms.loss.is_settled(slate, controls[SLACK])
        if controls[LEARNING]:
            if gap > 0:
                sums[descent.MOVED] += state.step(row, label, cost)
                sums[descent.MOVES] += 1
            state.recentre()
        sums[descent.LOSS] += value
        sums[descent.GAP] += gap
        sums[descent.OBJECTIVE] += objective
        sums[descent.SHRUNK_OBJECTIVE] += objective * (not active)
        order[uint64(active_count)] = hot[uint64(hot_count)] = row
        active_count += active
        hot_count += gap > controls[HOT_GAP]
    counts[0], counts[1] = active_count, hot_count


@kernel
def _seed(state: _Descent, start: Any) -> None:
    """Take the duals of a smooth loss at the weights `start`, and add their rows to W."""
    block, terms, _, weights, _, duals, slate = state
    for row in range(uint64(block.length)):
        label, cost = block.classes[row], terms.C * block.weights[row]
        if cost > 0:
            score(block.rows, row, terms.bias, start, slate.spare)
            terms.loss.value(slate, slate.spare, label)
            slate.best_duals(label, duals[row])
            add_outer(block.rows, row, terms.bias, cost, duals[row], weights)


class JointDual(JointTile, DualTile):
    kind = "joint-dual"
    remembered = *DualTile.remembered, "drift"

    def __init__(self, problem: Problem, dtype: DTypeLike, patience: Patience) -> None:
        super().__init__(problem, ONLY_LANE, 1, dtype, patience, 0)
        self.drift = np.zeros(self.layout[1:], dtype)

    def _descend(
        self, block: Block, order: np.ndarray, sweeps: int, key: int, duals: np.ndarray,
        sums: np.ndarray, hot: np.ndarray, counts: np.ndarray,
    ) -> None:  # fmt: skip
        _descend(self._state(block, duals), order, sweeps, key, sums[:, 0], hot, counts)
        self.controls[DRIFT] = np.linalg.norm(self.drift)

    def _seed(self) -> Sweeps[None]:
        self.load()
        start, self.weights = self.by_group(self.weights), self.per_feature()

        def seed(
            block: Block, duals: np.ndarray, order: np.ndarray, sweeps: int, pass_rows: int
        ) -> tuple[np.ndarray, np.ndarray]:
            if pass_rows:
                _seed(self._state(block, duals), start)
            return order, order[:0]

        yield from self.rows.next_pass(seed, True, True, False)
        biases = self.by_group(self.weights)[:, -1]
        self.drift[:], biases[:] = biases - start[:, -1], start[:, -1]

    def _state(self, block: Block, duals: np.ndarray) -> _Descent:
        arrays = self.by_group(self.weights), vectors(self.drift), self.by_row(duals)
        return _Descent(block, self.terms, self.controls[:, 0], *arrays, self.slate())
