"""Folds and values of C as further lanes of one problem, so that one sweep serves many fits.

A row's label is its class plus its fold's mark, a fraction below ½. A lane gives no cost to the
rows that have its mark.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from margrave.data.block import Block, padded
from margrave.data.loading import TrainingSet
from margrave.kernels import simd
from margrave.kernels.simd import Vector
from margrave.options import BINARY_LOSSES, Options
from margrave.solvers.labelling import Labelling
from margrave.solvers.problem import Problem
from margrave.training import exact
from margrave.training.run import Run

_MOST_FOLDS = 64
_MARK = 0.5 / _MOST_FOLDS
_MOST_CLASSES = 1 << 16  # float32 holds so many with their marks


class Folded(NamedTuple):
    """Another labelling, whose table ends with each lane's mark and its factor of C."""

    inner: Labelling

    def sign(self, label: Vector, table: Any) -> Vector:
        return self.inner.sign(simd.rint(label), table)

    def cost(self, label: Vector, table: Any, C: float) -> Vector:
        own = simd.rint(label)
        cost = self.inner.cost(own, table, C) * simd.tile(table[-1], label)
        return simd.where(label - own == simd.tile(table[-2], label), 0, cost)

    def shifted(self, score: Vector, label: Vector) -> Vector:
        return score


def serves(options: Options, classes: int, folds: int) -> bool:
    """Whether the folds' problems differ only in the rows that they leave out."""
    plain = options.loss in BINARY_LOSSES and not options.l1_share and not options.scale
    plain &= options.task in (None, "classify") and options.class_weight != "balanced"
    return plain and folds <= _MOST_FOLDS and classes <= _MOST_CLASSES


def marked(loaded: TrainingSet, folds: np.ndarray) -> TrainingSet:
    def mark(block: Block, numbers: np.ndarray) -> Block:
        return block._replace(classes=block.classes + padded(folds[numbers]) * np.float32(_MARK))

    return loaded._replace(data=loaded.data.viewed(mark))


def pose(run: Run, loaded: TrainingSet, folds: int, grid: list[float]) -> Problem:
    """Lanes by C, fold and class, on `marked` rows. Answers are by the rows' own features."""
    one, data = exact.pose_lanes(run, loaded), loaded.data
    value, fold, lane = np.indices((len(grid), folds, len(one.positives))).reshape(3, -1)
    own = fold * _MARK, np.array(grid)[value] / max(grid)
    return replace(
        one,
        positives=one.positives[lane],
        positive_share=one.positive_share[lane],
        answers=run.answers(np.arange(data.shape.features, dtype=np.uint32), len(lane), data.room // 4),
        C=max(grid),
        labelling=Folded(one.labelling),
        parameters=(*(each[lane] for each in one.parameters), *own),
    )
