"""Options and data in, a model out: the one way to train."""

from typing import Any

from margrave.model import Model
from margrave.progress import Progress
from margrave.training.run import Run


def train(
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    validation: Any = None,
    resume: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Model:
    """Train a linear classifier, one class against all, by default to a certified optimum.

    `data` is one or more paths, `(X, y)`, or a NumPy or SciPy matrix with `y`. `weights` gives each
    row's weight, as an array or a file. The online solver takes `validation` data, to stop early,
    and a model or its path to `resume`. The options are the fields of `Options`.
    Stopping short of `tol`, other than by `passes`, gives a `ConvergenceWarning`.
    """
    return carry_out(Run.of(options, progress or Progress(), validation, resume), data, y, weights)


def carry_out(run: Run, data: Any, y: Any, weights: Any) -> Model:
    """Train by the solver that the run's options name."""
    if run.options.in_order:
        from margrave.training import in_order

        return in_order.train(run, data, y, weights)
    if run.options.solver == "online":
        from margrave.training import shuffled

        return shuffled.train(run, data, y, weights)
    from margrave.training import exact

    return exact.train(run, data, y, weights)
