"""Folds and values of C as further lanes of one problem, so that one sweep serves many fits.

A row's label is its class plus its fold's mark, a fraction below ½. A lane gives no cost to the
rows that have its mark. A class's folds share a tile, since the same rows matter to them.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np

from margrave.data.block import Block, padded
from margrave.data.dataset import ResidentDataset
from margrave.data.loading import TrainingSet
from margrave.options import BINARY_LOSSES, Options
from margrave.solvers.descent import DRIFT
from margrave.solvers.dual import DualTile
from margrave.solvers.problem import Problem
from margrave.solvers.tiling import DUAL_LANES, deal, dual_size
from margrave.training import exact
from margrave.training.folds.in_kernels import Folded
from margrave.training.run import Run

_MOST_FOLDS = 64
_MARK = 0.5 / _MOST_FOLDS
_MOST_CLASSES = 1 << 16  # float32 holds so many with their marks


def serves(options: Options, classes: int, folds: int) -> bool:
    """Whether the folds' problems differ only in the rows that they leave out."""
    plain = options.loss in BINARY_LOSSES and not options.l1_share and not options.scale
    plain &= options.task in (None, "classify") and options.class_weight != "balanced"
    return plain and folds <= _MOST_FOLDS and classes <= _MOST_CLASSES


def solve(
    run: Run, loaded: TrainingSet, folds: np.ndarray, grid: list[float]
) -> Iterator[tuple[list[float], Problem, int]]:
    """The next values of a rising grid, their solved problem, and the bytes that are in use.

    Each C starts from the last. Where that would leave dual descent's tiles mostly empty, it takes
    several values at once instead.
    """

    def mark(block: Block, numbers: np.ndarray) -> Block:
        return block._replace(classes=block.classes + padded(folds[numbers]) * np.float32(_MARK))

    loaded, count = loaded._replace(data=loaded.data.viewed(mark)), int(folds.max()) + 1
    values, grid = grid[:1], grid[1:]
    problem = _pose(run, loaded, count, values)
    together = max(1, 2 * DUAL_LANES // len(problem.positives))
    kept_bytes = _room_to_relay(problem) if grid and together == 1 else 0
    loaded.data.room -= kept_bytes
    with closing(_Relay()) as relay:
        problem.prepare = relay.prepare if kept_bytes else None
        while True:
            by_newton = exact.solve(run, problem) == "newton"
            yield values, problem, kept_bytes + problem.answers.resident_bytes
            if not grid:
                return
            taken = 1 if by_newton else together
            same_lanes, values, grid = len(values) == taken == 1, grid[:taken], grid[taken:]
            if same_lanes:
                problem = replace(problem, data=loaded.data, C=values[0], warm=by_newton)
            else:
                del problem
                problem = _pose(run, loaded, count, values)


def _pose(run: Run, loaded: TrainingSet, folds: int, values: list[float]) -> Problem:
    """Lanes by C, fold and class. The answers are in the order of the rows' own features."""
    one, data = exact.pose_lanes(run, loaded), loaded.data
    value, fold, lane = np.indices((len(values), folds, len(one.positives))).reshape(3, -1)
    own = fold * _MARK, np.array(values)[value] / max(values)
    features = np.arange(data.shape.features, dtype=np.uint32)
    return replace(
        one,
        positives=one.positives[lane],
        positive_share=one.positive_share[lane] + 1e-12 * lane,  # sorts a class's lanes together
        answers=run.answers(features, len(lane), data.room // 4),
        C=max(values),
        labelling=Folded(one.labelling),
        parameters=(*(each[lane] for each in one.parameters), *own),
    )


def _room_to_relay(problem: Problem) -> int:
    """The bytes of all tiles of dual descent at once, or 0 if they cannot be kept."""
    data = problem.data
    groups, width = deal(problem.positives, DUAL_LANES, 1, problem.threads)
    size = dual_size(data.shape, width, np.float64)
    needed = len(groups) * (size.own + size.per_row * data.shape.rows)
    return needed if isinstance(data, ResidentDataset) and needed <= data.room // 3 else 0


class _Relay:
    """Hands each tile of dual descent the duals and weights that its lanes had at the last C.

    When C grows by ρ, they are scaled by the s that is best for the squared hinge's dual:
    s = (2L + ‖w‖²) / (2L/ρ + ‖w‖²), where L is the sum of the losses. As 1 ≤ s ≤ ρ, the duals
    per unit of cost only shrink, which every loss allows.
    """

    def __init__(self) -> None:
        self._tiles: dict[int, DualTile] = {}

    def close(self) -> None:
        """Free the tiles now; their problems refer back to this."""
        self._tiles.clear()

    def prepare(self, tile: DualTile) -> None:
        last, self._tiles[tile.lanes[0]] = self._tiles.get(tile.lanes[0]), tile
        if not last or last.dtype != tile.dtype or not np.array_equal(last.lanes, tile.lanes):
            return
        growth, square = tile.problem.C / last.problem.C, last.inner(last.weights, last.weights)
        losses = np.clip(np.nan_to_num(last.objectives - square / 2), 1e-300, 1e200)
        scale = ((2 * losses + square) / (2 * losses / growth + square)).astype(tile.dtype)
        tile.weights, tile.rows = last.weights, last.rows
        tile.weights *= scale
        tile.controls[DRIFT] = last.controls[DRIFT] * scale
        for duals in tile.row_state(True):
            duals *= np.minimum(scale / growth, 1)
