"""Dual coordinate descent with shrinking (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

It maximises D(a) = Σ cᵢ·h(aᵢ) − ½‖w‖², where w = Σ cᵢ·aᵢ·yᵢ·xᵢ, over one row's aᵢ at a time.
With margins mᵢ = yᵢ·w·xᵢ, the duality gap is Σ cᵢ·[ℓ(mᵢ) − h(aᵢ) + aᵢ·mᵢ]. Summed while a lane
learns, that is an estimate; summed over all rows while it is frozen, it is the certificate.

The bias would tie every row to every other and shorten each step. So it follows s = Σ cᵢ·aᵢ·yᵢ
only loosely, b = ρ·s + (1 − ρ)·b̄, and after each pass b̄ = b: the proximal point method on b alone.
It converges to b = s, and until then the gap has one more term, ½(s − b)².
"""

import os
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.dataset import Block, Job, Sweep
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.random import shuffle, subkey
from margrave.kernels.simd import vectors
from margrave.solvers.problem import Problem, Terms, Tile, relative_gaps
from margrave.threads import even_ranges, parallel_map, useful_threads

P = lambda name, default: float(os.environ.get(name, default))
_AHEAD = 6  # rows between a prefetch and its use


class _Controls(NamedTuple):
    """One vector each."""

    learning: Any  # 1, or 0 for a frozen lane
    coupling: Any  # ρ
    slack: Any  # how far from the margin a row must be to be shrunk


# What a sweep sums for each lane.
_OBJECTIVE, _GAP, _SHRUNK_OBJECTIVE, _PRODUCT, _BALANCE, _MOVED, _MOVES = range(_SUMS := 7)


@kernel
def _descend(
    block: Block, order: np.ndarray, terms: Terms, controls: _Controls, weights: Any, duals: Any,
    sums: Any,
) -> int:  # fmt: skip
    """Visit the rows in `order`. Returns how many stay active, and leaves them at its front."""
    rows, targets = block
    loss, learning = terms.loss, controls.learning[0] != 0
    coupling, slack, bias = controls.coupling[0], controls.slack[0], weights[-1]
    objective = gap = shrunk = product = balance = simd.like(sums, 0)
    moved = moves = simd.like(weights, 0)
    kept, last = 0, len(order) - 1
    for position in range(len(order)):
        later = order[uint64(min(position + 2 * _AHEAD, last))]
        rows.prefetch_span(later)
        simd.prefetch(targets, 2 * later)
        simd.prefetch(duals, later)
        rows.prefetch(order[uint64(min(position + _AHEAD, last))])

        row = order[uint64(position)]
        sign, cost, dual = terms.sign(targets, row), terms.cost(targets, row), duals[row]
        reach = cost * (coupling + rows.squared_norm(row, weights))
        margin = sign * (rows.dot(row, weights) + bias)
        change = simd.where(learning, loss.best_dual(dual, margin, reach), dual)
        duals[row], change = change, change - dual
        if simd.any_of(change != 0):
            step = cost * sign * change
            rows.add_scaled(row, step, weights)
            bias += coupling * step
            balance += step
            moved += abs(change * reach)
            moves += simd.where(change != 0, 1, 0)

        value, pull = loss.value(margin), dual * margin
        objective += cost * value
        product += cost * pull
        gap += cost * (value - loss.dual_value(dual) + pull)
        active = simd.any_of(~loss.is_settled(dual, margin, slack))
        shrunk += cost * (value + 0.5 * pull) * (0.0 if active else 1.0)
        order[uint64(kept)] = row
        kept += active
    if simd.any_of(learning):
        weights[-1] = bias
    for index, value in enumerate((objective, gap, shrunk, product, balance)):
        sums[index] += value
    sums[_MOVED] += moved
    sums[_MOVES] += moves
    return kept


class DualTile(Tile):
    def __init__(self, problem: Problem, lanes: np.ndarray, width: int, dtype: Any) -> None:
        super().__init__(problem, lanes, width, dtype)
        self.duals = problem.data.state(width, dtype)
        self.active = np.empty(0, np.uint32)
        self.sweeps = 0

    def _sweep(self, everything: bool, learning: np.ndarray, coupling: np.ndarray, slack: np.ndarray):
        controls = _Controls(self.vector(learning), self.vector(coupling), self.vector(slack))
        self.sweeps += 1
        key = subkey(self.problem.seed, int(self.lanes[0]), self.sweeps)
        frozen = not learning.any()
        threads = self.problem.threads
        parts = useful_threads(threads, self.problem.data.shape.entries) if frozen else 1
        sums = np.zeros((parts, _SUMS, self.width))

        def visit(block: Block) -> None:
            order = np.arange(block.rows.size(), dtype=np.uint32) if everything else self.active
            if not frozen:
                shuffle(order, key)
            duals = self.duals.read(block)
            spans = even_ranges(len(order), parts)

            def descend(part: int) -> np.ndarray:
                rows = order[slice(*spans[part])]
                kept = _descend(block, rows, self.terms, controls, vectors(self.weights), vectors(duals), vectors(sums[part]))
                return rows[:kept]

            self.active = np.concatenate(parallel_map(descend, range(parts), threads))
            self.duals.write(block, duals)

        yield Sweep(visit)
        return sums.sum(axis=0)

    def solve(self, patience: float) -> Job:
        problem, shape, tol = self.problem, self.problem.data.shape, self.problem.tol
        count = len(self.lanes)
        unfinished, learning = self.real.copy(), self.real.copy()
        coupling = np.full(self.width, min(1, P("RHO", 0.03) * shape.mean_square_norm)) * problem.bias
        slack = np.full(self.width, P("SLACK0", 0.5))
        balance, shrunk, objectives, bounds = np.zeros((4, self.width))
        estimates = np.ones(self.width)
        everything, work, last_full = True, 0.0, 0.0
        fulls = 0
        for passes in range(1, 100000):
            size = shape.rows if everything else len(self.active)
            work += size / shape.rows
            sums = yield from self._sweep(everything, learning, coupling, np.where(unfinished, slack, -np.inf))
            balance += sums[_BALANCE]
            drift = (balance - self.weights[-1]) * problem.bias
            gap = sums[_GAP] + 0.5 * drift**2
            if everything:
                shrunk[:] = 0
                last_full = work
                fulls += 1
                if (checked := unfinished & ~learning).any():
                    exact = sums[_OBJECTIVE] + 0.5 * self.inner(self.weights, self.weights)
                    objectives[checked], bounds[checked] = exact[checked], (exact - gap)[checked]
                    unfinished &= ~checked | (relative_gaps(objectives, bounds) > tol)
            previous = estimates
            estimates = gap / np.maximum(sums[_OBJECTIVE] + 0.5 * sums[_PRODUCT] + shrunk, 1e-300)
            shrunk += sums[_SHRUNK_OBJECTIVE]
            problem.report(self.lanes, estimates[:count])
            if P("V", 0):
                print(self.lanes[0], passes, "full" if everything else "", learning.sum(), unfinished.sum(), size, "%.2e" % estimates[unfinished].max(initial=0), "bias %.2f" % (0.5*drift**2/gap)[unfinished].max(initial=0), "slack %.3f" % slack[unfinished].max(initial=0))
            if not unfinished.any() or self.stopping:
                break
            slack = np.where(learning, P("KAPPA", 3) * sums[_MOVED] / np.maximum(sums[_MOVES], 1) + P("SMIN", 0.0), slack)
            rate = np.clip(estimates / np.maximum(previous, 1e-300), 0.1, 1)
            was = learning
            coupling = np.where(0.5 * drift**2 > 0.3 * gap, np.minimum(1, 2 * coupling), coupling) if passes > 2 else coupling
            learning = unfinished & (~was & everything | was & (estimates * np.sqrt(rate) > P("FREEZE", 0.5) * tol))
            self.stopping = work > patience
            if self.stopping or (was | ~learning).all() and not (learning & (estimates * np.sqrt(rate) > P("CHECK", 0.9) * tol)).any():
                learning[:] = False
            self.weights[-1] += np.where(learning, coupling * drift, 0)
            everything = not learning.any() or work - last_full > P("PERIOD", 4) * fulls**P("GROW", 0.5) or passes < P("FULLS", 1)
        if P("W", 0): print("   tile", self.lanes[0], "passes", passes, "work %.1f" % work, "fulls", fulls)
        self.save(objectives, bounds)

    stopping = False
