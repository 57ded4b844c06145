"""One sweep of dual coordinate descent (Hsieh, Chang, Lin, Keerthi and Sundararajan, 2008).

It maximises D(a) = Σ cᵢ·h(aᵢ) − ½‖w‖², where w = Σ cᵢ·aᵢ·yᵢ·xᵢ, over one row's aᵢ at a time.
With margins mᵢ (see `labelling`), the duality gap is Σ cᵢ·[ℓ(mᵢ) − h(aᵢ) + aᵢ·mᵢ]. Summed
while a lane learns, that is an estimate; over all rows while it is frozen, it is the certificate.

An exact weight b = s = B·Σ cᵢ·aᵢ·yᵢ for the constant feature B would tie every row to every other
and shorten each step. So b takes only a share ρ of each change in s at once, and a small share of
the drift s − b at every row: the proximal point method on b alone. Until b = s, the gap has one
more term, ½(s − b)².
"""

from typing import Any

import numpy as np
from numpy import uint64

from margrave.data.block import Block
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.random import draw, shuffle
from margrave.solvers.problem import Terms

_AHEAD = 6  # rows between a prefetch and its use
_PREFETCHED = 32  # weights of the next row; in a longer one the processor overlaps the loads itself
_CACHED_WEIGHTS = 1 << 17  # fewer stay in the second-level cache
_RUN, _WINDOW = 8, 1024  # rows

# The rows of `controls`, one value for each lane.
LEARNING = 0  # 1, or 0 for a frozen lane
COUPLING = 1  # ρ
RECENTRING = 2  # the share of the drift that b takes at each row
SLACK = 3  # how far past its bound a row must be to be shrunk; negative for a finished lane
HOT_GAP = 4  # the gap above which a row is hot
DRIFT = 5  # s − b, which the sweep updates
CONTROLS = 6

# The rows of `sums`.
LOSS = 0  # Σ c·ℓ(m)
GAP = 1
OBJECTIVE = 2  # Σ c·[ℓ(m) + ½a·y·w·x], which is the objective since w = Σ c·a·y·x
SHRUNK_OBJECTIVE = 3  # the part of that from rows that were shrunk
MOVED = 4  # Σ |the change in a row's margin by its own step|
MOVES = 5
SUMS = 6


@inline
def shuffle_in_runs(order: np.ndarray, key: int) -> None:
    """Shuffle runs of neighbours, and then the rows within each window.

    If the rows were sorted, a cache line now serves several of them. Descent converges as it does
    in a wholly random order, even on data that is sorted by class.
    """
    for last in range(1, len(order) // _RUN):
        other = (draw(~key, last) * uint64(last + 1)) >> uint64(32)
        for at in range(_RUN):
            here, there = uint64(last * _RUN + at), uint64(int(other) * _RUN + at)
            order[here], order[there] = order[there], order[here]
    for start in range(0, len(order), _WINDOW):
        shuffle(order[start : start + _WINDOW], key + (start << 20))


@inline
def prefetched_weights(weights: Any) -> int:
    """How many of the next row's weights are worth loading ahead."""
    return _PREFETCHED if weights.size * simd.width(weights) > _CACHED_WEIGHTS else 0


@kernel
def descend(
    block: Block, order: np.ndarray, sweeps: int, key: int, stretch: float, terms: Terms,
    controls: Any, weights: Any, duals: Any, sums: Any, hot: np.ndarray, counts: np.ndarray,
) -> None:  # fmt: skip
    """Sweep the rows in `order` a number of times, and fill in the last sweep's sums.

    Rows that stay active go to the front of `order`, hot ones to `hot`, and their numbers to
    `counts`. While any lane learns, the order is random. Steps are lengthened by up to `stretch`,
    which is below 2, so that each still gains.
    """
    active_count, hot_count, shrunk = len(order), 0, simd.like(sums, 0)
    for sweep in range(sweeps):
        if simd.any_of(controls[LEARNING] != 0):
            shuffle_in_runs(order[:active_count], key + sweep)
        active_count, hot_count = _sweep(
            block, order[:active_count], 1 / stretch, terms, controls, weights, duals, sums, hot
        )
        sums[OBJECTIVE] += shrunk
        sums[SHRUNK_OBJECTIVE] = shrunk = shrunk + sums[SHRUNK_OBJECTIVE]
    counts[0], counts[1] = active_count, hot_count


@kernel
def seed(block: Block, terms: Terms, controls: Any, start: Any, weights: Any, duals: Any) -> None:
    """Take the duals a = −ℓ′(m) at the weights `start`, and add their rows to w and the drift."""
    rows, total = block.rows, simd.like(weights, 0)
    for row in range(block.length):
        sign, score = terms.sign(block, row), rows.dot(row, start) + start[-1] * terms.bias
        margin = terms.labelling.shifted(sign * score, terms.label(block, row))
        dual, _ = terms.loss.derivatives(margin, margin, margin)
        duals[row] = dual = dual * controls[LEARNING]
        step = terms.cost(block, row) * sign * dual
        if simd.any_of(step != 0):
            rows.add_scaled(row, step, weights)
        total += step
    controls[DRIFT] += total * terms.bias


@inline
def _sweep(
    block: Block, order: np.ndarray, easing: float, terms: Terms, controls: Any, weights: Any,
    duals: Any, sums: Any, hot: np.ndarray,
) -> tuple[int, int]:  # fmt: skip
    rows, loss, learning = block.rows, terms.loss, controls[LEARNING] != 0
    coupling, constant = controls[COUPLING] * terms.bias, terms.bias
    slack, drift, bias = controls[SLACK], controls[DRIFT], weights[-1]
    losses = gaps = objectives = shrunk = simd.like(sums, 0)
    moved = moves = simd.like(weights, 0)
    active_count, hot_count, last = 0, 0, len(order) - 1
    for position in range(len(order)):
        later = order[uint64(min(position + 2 * _AHEAD, last))]
        rows.prefetch_span(later)
        simd.prefetch(block.classes, later)
        simd.prefetch(block.weights, later)
        simd.prefetch(duals, later)
        rows.prefetch(order[uint64(min(position + _AHEAD, last))])

        row, following = order[uint64(position)], order[uint64(min(position + 1, last))]
        sign, cost, dual = terms.sign(block, row), terms.cost(block, row), duals[row]
        score, squared_norm = rows.dot_and_norm(row, weights)
        reach = cost * (coupling * constant + squared_norm)
        signed_score = sign * (score + bias * constant)
        margin = terms.labelling.shifted(signed_score, terms.label(block, row))
        best = loss.best_dual(dual, margin, easing * reach) if simd.any_of(learning) else dual
        duals[row] = better = simd.where(learning, best, dual)
        step = cost * sign * (better - dual)
        if simd.any_of(step != 0):
            rows.add_scaled_before(row, step, weights, following)
        else:
            rows.prefetch_weights(following, weights, prefetched_weights(weights))
        nudge = coupling * step + controls[RECENTRING] * drift
        bias += nudge
        drift += step * constant - nudge

        value, pull = cost * loss.value(margin), cost * dual * signed_score
        gap = value - cost * (loss.dual_value(dual) - dual * margin)
        active = simd.any_of(~loss.is_settled(dual, margin, slack) & (slack >= 0))
        losses += value
        gaps += gap
        objectives += value + 0.5 * pull
        shrunk += (value + 0.5 * pull) * (0.0 if active else 1.0)
        moved += abs((better - dual) * reach)
        moves += simd.where(step != 0, 1, 0)
        order[uint64(active_count)] = hot[uint64(hot_count)] = row
        active_count += active
        hot_count += simd.any_of(gap > controls[HOT_GAP])
    if simd.any_of(learning):
        weights[-1], controls[DRIFT] = bias, drift
    sums[LOSS], sums[GAP], sums[OBJECTIVE], sums[SHRUNK_OBJECTIVE] = (
        losses,
        gaps,
        objectives,
        shrunk,
    )
    sums[MOVED], sums[MOVES] = simd.double(moved), simd.double(moves)
    return active_count, hot_count
