"""Choosing C by cross-validation."""

import logging
import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from margrave.errors import ConvergenceWarning, OptionError
from margrave.options import EXACT_SOLVERS, Options
from margrave.progress import Progress
from margrave.training import calibrated, task
from margrave.training.columns import by_name
from margrave.training.folds.dealing import Dealing
from margrave.training.run import Run
from margrave.tuning import measures
from margrave.tuning.results import Point, Tuning
from margrave.tuning.rows import ScoredRowFolds

__all__ = ["Point", "Tuning", "cross_validate", "tune"]

DEFAULT_GRID = tuple(2.0**power for power in range(-6, 4))
_LEAST_C, _MOST_C = 2.0**-30, 2.0**20  # how far it is extended


def tune(
    data: Any, y: Any = None, *, grid: Any = None, folds: Any = 5, metric: str | None = None,
    shuffle: bool = True, qid: Any = None, weights: Any = None, progress: Progress | None = None,
    **options: Any,
) -> Tuning:  # fmt: skip
    """Choose C by cross-validation, and train on all rows with it.

    `data` and the options are those of `margrave.train`, except C. The default `grid` is 2⁻⁶ to
    2³, extended while the best value is at its edge. `folds` is a number, or each row's fold.

    >>> margrave.tune("news.train", metric="macro_f1").model.save("news.model")  # doctest: +SKIP
    """
    run = tuning_run(options, progress)
    return search(run, data, y, weights, qid, grid, folds, shuffle, metric, refit=True)


def cross_validate(
    data: Any, y: Any = None, *, grid: Any = None, folds: Any = 5, metric: str | None = None,
    shuffle: bool = True, qid: Any = None, weights: Any = None, progress: Progress | None = None,
    whole_process: bool = False, **options: Any,
) -> Tuning:  # fmt: skip
    """As `tune`, without the final model. A command's `memory` bounds its `whole_process`.

    >>> cross_validate("news.train", grid=[1.0]).curve[0].pooled["accuracy"]  # doctest: +SKIP
    """
    run = tuning_run(options, progress, whole_process)
    return search(run, data, y, weights, qid, grid, folds, shuffle, metric, refit=False)


def tuning_run(
    options: dict[str, Any], progress: Progress | None, whole_process: bool = False
) -> Run:
    if "C" in options:
        raise OptionError("C is what tuning chooses; give the values to try as grid")
    if options.get("checkpoint"):
        raise OptionError("checkpoint is not an option of tuning")
    run = Run.of(options, progress or Progress(), whole_process=whole_process)
    if run.options.solver not in EXACT_SOLVERS:
        raise OptionError(
            f"the solver {run.options.solver} has no C to tune, unlike {', '.join(EXACT_SOLVERS)}"
        )
    return run


def search(
    run: Run, data: Any, y: Any, weights: Any, qid: Any, grid: Any, folds: Any, shuffle: bool,
    metric: str | None, refit: bool,
) -> Tuning:  # fmt: skip
    values = _checked_grid(DEFAULT_GRID if grid is None else grid)
    dealing = Dealing.of(folds, run.options.seed if shuffle else None)
    data, y, weights, qid, names = by_name(run, data, y, weights, qid)
    data = task.settle(run, data, y, weights, qid)
    metric = measures.checked(metric, run.options)
    dealt: Any
    if run.options.task == "rank":
        from margrave.tuning.queries import QueryFolds

        dealt = QueryFolds(run, data, y, weights, qid, dealing)
    else:
        dealt = ScoredRowFolds(run, data, y, weights, dealing)
    curve = dealt.points(values, metric)
    while grid is None and (C := _beyond(curve, metric)):
        logging.getLogger("margrave").info(f"Extending the grid to C = {C:g}")
        curve = sorted(curve + dealt.points([C], metric), key=lambda point: point.C)
    if short := [f"{point.C:g}" for point in curve if not point.converged]:
        message = f"some folds stopped short of the tolerance at C = {', '.join(short)}"
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
    best = _best(curve, metric)
    found = Tuning(metric, best.C, best.score, tuple(curve))
    if not refit:
        return found
    model = calibrated.fit(dealt, best.C) if run.options.calibrate else dealt.refit(best.C)
    task.question(run, model)
    return replace(found, model=model.named(names))


def _checked_grid(grid: Any) -> list[float]:
    values = list(grid) if isinstance(grid, Iterable) and getattr(grid, "ndim", True) else [grid]
    if not values:
        raise OptionError("grid must hold at least one value of C")
    return sorted({Options(C=value).C for value in values})


def _best(curve: list[Point], metric: str) -> Point:
    """A tie goes to the smaller C. Rounding in the sums breaks none."""
    sign = -1 if metric in measures.LOWER_IS_BETTER else 1
    top = max(sign * point.score for point in curve)
    return next(point for point in curve if sign * point.score >= top - 1e-12 * abs(top))


def _beyond(curve: list[Point], metric: str) -> float | None:
    """The next C to try, if any. A flat curve is that of models that have not begun to learn."""
    best, perfect = _best(curve, metric), float(metric not in measures.LOWER_IS_BETTER)
    flat = all(point.score == best.score for point in curve) and best.score != perfect
    flat |= (best.pooled.get("r2") or 0) < -1  # far worse than the mean: targets are large beside C
    if (best is curve[-1] or flat) and curve[-1].converged and curve[-1].C < _MOST_C:
        return curve[-1].C * 2
    if best is curve[0] is _best(curve[1::-1], metric) and best.C > _LEAST_C:  # and not tied
        return best.C / 2
    return None
