"""The loops: which row, or pair of rows, each step gets.

    stochastic           a row
    balanced-stochastic  a positive row, then in a second step a negative one
    roc                  a positive row and a negative one
    rank                 a row, and one of its group with another label
    query-norm-rank      the same, but the first row comes from a group chosen uniformly
    combined-...         with some probability a rank or roc step, otherwise a stochastic one

Draws are with replacement, in proportion to the rows' weights. The index sorts rows by group and
label, so that every choice is from one range of positions, less a range inside it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.kernels.jit import inline, kernel
from margrave.kernels.pairs import NO_ROW
from margrave.kernels.random import draw
from margrave.options import LOOPS, QUERY_LOOPS, SIDED_LOOPS
from margrave.solvers.sampled.settings import Settings

_STOCHASTIC, _BALANCED, _RANK, _ROC, _QUERY_NORM, _COMBINED_RANK, _COMBINED_ROC = range(len(LOOPS))
_DRAWS = 3  # random numbers set aside for each step
_NONE = np.empty(0, np.int32)


class Index(NamedTuple):
    """Positions list the rows of positive weight. Arrays that a loop does not need are empty."""

    length: int
    rows: np.ndarray  # the row at each position; empty if that is the position itself
    mass: np.ndarray  # the weight before each position and the end, scaled to a mean of 1
    guide: np.ndarray  # the position in which each whole number of mass falls
    tie_of: np.ndarray  # for each position, its tie: a range with one group and one label
    ties: np.ndarray  # the start and stop of each tie, then those of its group
    group_starts: np.ndarray  # and the end

    def row_at(self, position: int) -> int:
        return int(self.rows[uint64(position)]) if len(self.rows) else position

    def mass_before(self, position: int) -> float:
        return self.mass[uint64(position)] if len(self.mass) else float(position)

    def locate(self, mass: float, start: int, stop: int) -> int:
        """The position in which `mass` falls, held to a range against rounding."""
        low = min(int(mass), self.length - 1)
        if len(self.mass):
            low, high = int(self.guide[uint64(low)]), int(self.guide[uint64(low + 1)])
            while low < high:
                middle = (low + high + 1) >> 1
                low, high = (middle, high) if self.mass[middle] <= mass else (low, middle - 1)
        return max(start, min(low, stop - 1))

    def pick(self, chance: float, start: int, stop: int) -> int:
        """A position of a range that is not empty."""
        first = self.mass_before(start)
        return self.locate(first + chance * (self.mass_before(stop) - first), start, stop)

    def pick_outside(self, chance: float, start: int, stop: int, gap: int, gap_stop: int) -> int:
        """A position of a range, but not of a smaller range within it."""
        first, before_gap = self.mass_before(start), self.mass_before(gap)
        skipped = self.mass_before(gap_stop) - before_gap
        mass = first + chance * (self.mass_before(stop) - first - skipped)
        after = (gap == start) | ((gap_stop < stop) & (mass >= before_gap))
        start, stop = (gap_stop, stop) if after else (start, gap)
        return self.locate(mass + skipped * after, start, stop)


class Loop(NamedTuple):
    code: int
    pair_probability: float  # of the combined loops
    key: int
    positives: tuple[int, int]  # their range of positions


@inline
def _chance(loop: Loop, step: int, number: int) -> float:
    return float(draw(loop.key, _DRAWS * step + number)) * 2.0**-32


@inline
def _ranked_pair(index: Index, loop: Loop, step: int) -> tuple[int, int]:
    start, stop = 0, index.length
    if loop.code == _QUERY_NORM:
        group = int(_chance(loop, step, 2) * (len(index.group_starts) - 1))
        start, stop = int(index.group_starts[group]), int(index.group_starts[group + 1])
    first = index.pick(_chance(loop, step, 0), start, stop)
    tie = index.ties[uint64(index.tie_of[uint64(first)])]
    if tie[1] - tie[0] == tie[3] - tie[2]:
        return NO_ROW, NO_ROW
    bounds: Any = np.int64(tie[2]), np.int64(tie[3]), np.int64(tie[0]), np.int64(tie[1])
    return first, index.pick_outside(_chance(loop, step, 1), *bounds)


@inline
def _sided_pair(index: Index, loop: Loop, step: int) -> tuple[int, int]:
    start, stop = loop.positives
    positive = negative = NO_ROW
    if start < stop:
        positive = index.pick(_chance(loop, step, 0), start, stop)
    if stop - start < index.length:
        negative = index.pick_outside(_chance(loop, step, 1), 0, index.length, start, stop)
    if loop.code == _BALANCED:
        return negative if step & 1 else positive, NO_ROW
    return (NO_ROW, NO_ROW) if min(positive, negative) == NO_ROW else (positive, negative)


@kernel
def draw_pairs(index: Index, loop: Loop, first_step: int, pairs: np.ndarray) -> None:
    """Fill pairs [steps, 2] with rows of `PairRows`. A step's draw depends only on its number."""
    combined = loop.code in (_COMBINED_RANK, _COMBINED_ROC)
    for at in range(len(pairs)):
        step = first_step + at
        if loop.code == _STOCHASTIC or (
            combined and _chance(loop, step, 2) >= loop.pair_probability
        ):
            first, second = index.pick(_chance(loop, step, 0), 0, index.length), NO_ROW
        elif loop.code in (_RANK, _QUERY_NORM, _COMBINED_RANK):
            first, second = _ranked_pair(index, loop, step)
        else:
            first, second = _sided_pair(index, loop, step)
        pairs[uint64(at), 0] = NO_ROW if first == NO_ROW else index.row_at(first)
        pairs[uint64(at), 1] = NO_ROW if second == NO_ROW else index.row_at(second)


class Sampler:
    """The index of one block of fewer than 2³¹ rows.

    `sides` tells positives from negatives: a class number for each row, or whether it is positive.
    """

    def __init__(
        self,
        settings: Settings,
        labels: np.ndarray,
        sides: np.ndarray,
        weights: np.ndarray | None,
        groups: np.ndarray | None,
    ) -> None:
        self._settings, self._sides = settings, _NONE
        rows = None
        if settings.loop in QUERY_LOOPS:
            groups = np.zeros(len(labels), np.uint8) if groups is None else groups
            rows = np.lexsort((labels, groups))
        elif settings.loop in SIDED_LOOPS:
            rows = np.argsort(sides, kind="stable")
        if weights is not None and not weights.all():
            rows = np.flatnonzero(weights) if rows is None else rows[weights[rows] > 0]
        chosen: Any = slice(None) if rows is None else rows
        length = len(labels) if rows is None else len(rows)
        masses = _masses(np.empty(0) if weights is None else weights[chosen])
        ties = _NONE, _NONE.reshape(0, 4), _NONE
        if groups is not None and settings.loop in QUERY_LOOPS and length:
            ties = _ties(labels[chosen], groups[chosen])
        if settings.loop in SIDED_LOOPS:
            self._sides = sides[chosen]
        self.index = Index(length, _NONE if rows is None else rows.astype(np.int32), *masses, *ties)

    def loop(self, key: int, positive_side: float) -> Loop:
        side = self._sides.dtype.type(positive_side)
        start, stop = (
            int(self._sides.searchsorted(side)),
            int(self._sides.searchsorted(side, "right")),
        )
        probability = float(self._settings.rank_step_probability)
        return Loop(LOOPS.index(self._settings.loop), probability, key, (start, stop))


def _masses(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The index's `mass` and `guide`, which equal weights do without."""
    if not len(weights) or weights.min() == weights.max():
        return np.empty(0), _NONE
    mass = np.zeros(len(weights) + 1)
    np.cumsum(weights, dtype=np.float64, out=mass[1:])
    mass *= len(weights) / mass[-1]
    return mass, mass[1:-1].searchsorted(np.arange(len(mass)), "right").astype(np.int32)


def _ties(labels: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The index's `tie_of`, `ties` and `group_starts`, from sorted labels and groups."""
    new_group = np.concatenate([[True], groups[1:] != groups[:-1], [True]])
    new_tie = new_group.copy()
    new_tie[1:-1] |= labels[1:] != labels[:-1]
    group_starts = np.flatnonzero(new_group).astype(np.int32)
    starts = np.flatnonzero(new_tie).astype(np.int32)
    group = np.cumsum(new_group[starts[:-1]], dtype=np.int32) - 1
    ties = np.stack([starts[:-1], starts[1:], group_starts[group], group_starts[group + 1]], axis=1)
    return np.cumsum(new_tie[:-1], dtype=np.int32) - 1, ties, group_starts
