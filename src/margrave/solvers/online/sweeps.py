"""The kernels of online learning. A step is: predict, truncate, update.

Truncated gradient (Langford, Li and Zhang, 2009): every K rows, each weight with |w| ≤ θ moves
toward zero by K·g·η and stops there. While a feature is absent, its weights cannot cross θ and its
own part of η stands still. So the clock sums K·g times the shared part, and a feature makes up
for what it missed when it next occurs. The bias is never truncated.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.block import Block
from margrave.kernels import simd
from margrave.kernels.elementary import inverse_sqrt
from margrave.kernels.jit import inline, kernel
from margrave.kernels.losses import OnlineLoss
from margrave.kernels.rows import Rows
from margrave.kernels.simd import Vector
from margrave.solvers.online.rules import Adaptive, Rule, lateness
from margrave.solvers.online.state import PULL, ROWS, WEIGHT, State, Storage, entry, prefetch_slot
from margrave.solvers.online.walks import Walk

_SPANS_AHEAD, _ROWS_AHEAD = 8, 4  # rows between a prefetch and its use
_SLOTS_AHEAD = 12
_ENTRIES_AHEAD = 256  # of the next row; more would push the weights of this one out of the cache
_CACHED_WEIGHTS = 1 << 18  # fewer stay near the core without a prefetch


class Targets(NamedTuple):
    """One vector each."""

    positives: Any  # the positive class of each lane
    real: Any  # 1, or 0 in the lanes that pad a tile
    losses: Any  # float64: Σ h·ℓ over this pass, each row scored before it is learned


class Truncation(NamedTuple):
    gravity: float
    threshold: float
    period: int

    def truncated(self, rule: Rule, state: State, slot: Any) -> Vector:
        """A slot's stored weights after the gravity that it has missed."""
        stored = state.weights[slot]
        pull = (state.clock[PULL] - state.pulls[slot]) * rule.own_rate(state, slot)
        pulled = stored - simd.maximum(simd.minimum(pull, stored), -pull)
        return simd.where(abs(stored) <= self.threshold * rule.unit(state, slot), pulled, stored)

    def catch_up(self, rule: Rule, state: State, rows: Rows, row: Any) -> None:
        start, stop = rows.span(row)
        for position in range(start, stop):
            slot, value = entry(rows, row, position)
            if value != 0:
                state.weights[slot] = self.truncated(rule, state, slot)
                state.pulls[slot] = state.clock[PULL]


@inline
def _ahead(order: np.ndarray, at: int, distance: int) -> Any:
    return order[uint64(min(at + distance, len(order) - 1))]


@inline
def _prefetch_rows(block: Block, order: np.ndarray, at: int) -> None:
    block.rows.prefetch_span(_ahead(order, at, _SPANS_AHEAD))
    row = _ahead(order, at, _ROWS_AHEAD)
    block.rows.prefetch(row)
    simd.prefetch(block.classes, row)
    simd.prefetch(block.weights, row)


@inline
def _prefetch_slots(state: State, rows: Rows, row: Any) -> None:
    start, stop = rows.span(row)
    for position in range(start, min(stop, start + uint64(_ENTRIES_AHEAD))):
        slot = entry(rows, row, position)[0]
        prefetch_slot(state.weights, slot)
        prefetch_slot(state.scales, slot)


@kernel
def learn_rows(
    block: Block, order: np.ndarray, loss: OnlineLoss, rule: Rule, truncation: Truncation,
    targets: Targets, storage: Storage, walk: Walk,
) -> None:  # fmt: skip
    state = storage.opened()
    rows, clock, positives = block.rows, state.clock, targets.positives[0]
    for at in range(len(order)):
        row = order[uint64(at)]
        weight = block.weights[row]
        if weight == 0:
            continue
        clock[ROWS] += 1
        clock[WEIGHT] += weight
        if truncation.gravity:
            truncation.catch_up(rule, state, rows, row)
        sign = simd.where(positives == block.classes[row], simd.like(positives, 1), -1)
        margin, cost = sign * rule.score(state, rows, row, walk), weight * targets.real[0]
        _prefetch_rows(block, order, at)  # here, loading runs beside the arithmetic of the step
        if len(state.weights) * simd.width(positives) > _CACHED_WEIGHTS:
            _prefetch_slots(state, rows, _ahead(order, at, 1))
        # A loss may hide a margin that is not finite; zero times it does not.
        targets.losses[0] += simd.double(cost) * (loss.value(margin) + 0 * margin)
        if truncation.gravity and int(clock[ROWS]) % truncation.period == 0:
            clock[PULL] += truncation.period * truncation.gravity * rule.rate(state)
            truncation.catch_up(rule, state, rows, row)
        cost = simd.where(abs(loss.slope(margin)) > rule.negligible_slope(), cost, 0)
        if simd.any_of(cost > 0):
            rule.update(state, rows, row, walk, loss, margin, sign, cost)


@kernel
def shrink(rule: Adaptive, storage: Storage, penalty: float) -> None:
    """One implicit step on ½·penalty·u², with each weight's own η.

    It spares the bias, and the features that this pass lacked, which nothing would restore.
    """
    state = storage.opened()
    strength, late = penalty * rule.rate(state), lateness(state.clock[ROWS])
    for slot in range(uint64(1), uint64(len(state.weights))):
        if state.scales[slot] > 0:
            step = strength * inverse_sqrt(state.squares[slot] + rule.first_square)
            change = state.weights[slot] * (step / (1 + step))
            state.weights[slot] -= change
            state.lags[slot] -= late * change


@kernel
def settle(
    rule: Rule, truncation: Truncation, storage: Storage, slots: np.ndarray, spill: Any,
    spilled: np.ndarray, columns: tuple[int, int], out: np.ndarray,
) -> int:  # fmt: skip
    """Write some slots' weights into a range of `out`'s columns. Returns whether all are finite.

    `spill` is one vector, and `spilled` its lanes.
    """
    first, stop = columns
    state, probe = storage.opened(), simd.like(spill, 0)
    for at in range(len(slots)):
        slot, coming = uint64(slots[uint64(at)]), uint64(_ahead(slots, at, _SLOTS_AHEAD))
        prefetch_slot(state.weights, coming)
        prefetch_slot(state.lags, coming)
        prefetch_slot(state.scales, coming)
        stored = state.weights[slot]
        if truncation.gravity and slot:
            stored = truncation.truncated(rule, state, slot)
        spill[0] = rule.settled(state, slot, stored)
        probe += 0 * spill[0]
        wanted = out[uint64(at), first:]
        for lane in range(uint64(stop - first)):
            wanted[lane] = spilled[lane]
    return int(simd.total(probe) == 0)
