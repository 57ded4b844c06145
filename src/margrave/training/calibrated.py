"""Training a classifier whose probabilities are fitted to out-of-fold scores."""

from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from margrave import calibration
from margrave.data.dataset import Job
from margrave.model import Model
from margrave.prediction import per_class
from margrave.training.folds.dealing import Dealing
from margrave.training.folds.rows import Fit, RowFolds
from margrave.training.folds.trials import trial
from margrave.training.run import Run

_FOLDS = 5
_LOOSEST_TOL = 1e-2  # a fold's scores differ far more from the final model's than this moves them
_ENOUGH_SCORES = 1 << 20
_ENOUGH_CLASS_ROWS = 50
_KEPT_SHARE = 2  # of the room, fitting takes one part in this many at most


def train(run: Run, data: Any, y: Any, weights: Any) -> Model:
    return fit(RowFolds(run, data, y, weights, Dealing(_FOLDS, run.options.seed)), run.options.C)


def fit(dealt: RowFolds, C: float) -> Model:
    found = calibration.fit(*_out_of_fold(dealt, C))
    return replace(dealt.refit(C), calibration=found)


def _out_of_fold(dealt: RowFolds, C: float) -> list[np.ndarray]:
    """The scores, classes and weights of all rows, or of an even sample if there are many."""
    classes, options = dealt.classes, dealt.run.options
    room = dealt.loaded.data.room // _KEPT_SHARE // (calibration.SCORE_BYTES * classes)
    most_rows = min(max(_ENOUGH_SCORES // classes, _ENOUGH_CLASS_ROWS * classes), room)
    stride = -(-dealt.rows // max(most_rows, 1))
    batches: list[list[tuple]] = [[] for _ in range(dealt.count)]

    def keep(fit: Fit) -> Job:
        def take(truth: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> None:
            known = dealt.trained[fit.fold, truth] > 0  # the others' scores tell nothing
            batches[fit.fold].append((per_class(scores[known]), truth[known], weights[known]))

        return dealt.held_out(fit, take, stride)

    run = trial(dealt.run, tol=max(options.tol, _LOOSEST_TOL))
    dealt.for_each_fit(run, [C], keep, (16 + 4 * classes) * dealt.rows // stride)
    return [np.concatenate(each) for each in zip(*chain(*batches), strict=True)]
