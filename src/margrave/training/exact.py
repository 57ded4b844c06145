"""Training to a certified optimum."""

import warnings
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from margrave.data.dataset import ResidentDataset, Shape
from margrave.data.loading import TrainingSet
from margrave.data.numbering import FEATURE_BYTES
from margrave.errors import ConvergenceWarning
from margrave.kernels.losses import LOSSES
from margrave.model import Model
from margrave.options import Options
from margrave.solvers import plan
from margrave.solvers.problem import Problem
from margrave.training.run import Run, positive_classes

if TYPE_CHECKING:
    from margrave.solvers.checkpoint import Checkpoint


def train(run: Run, data: Any, y: Any, weights: Any) -> Model:
    def resident_bytes(shape: Shape, classes: int) -> int:
        lanes = len(positive_classes(classes))
        return plan.resident_bytes(shape, lanes, run.options.solver, run.threads, run.budget.spare)

    if not run.options.checkpoint:
        return _solve(run, run.load(data, y, weights, resident_bytes), None)
    from margrave.solvers.checkpoint import Checkpoint

    with closing(Checkpoint(run.options.checkpoint, run.options.recorded())) as checkpoint:
        if earlier := checkpoint.earlier:  # their defaults change, and they shape the state
            run.budget, run.threads = run.budget.with_spare(earlier["memory"]), earlier["threads"]
        loaded = run.load(data, y, weights, resident_bytes)
        checkpoint.begin(loaded.data.fingerprint(), run.budget.spare, run.threads)
        return _solve(run, loaded, checkpoint)


def _solve(run: Run, loaded: TrainingSet, checkpoint: "Checkpoint | None") -> Model:
    options, data = run.options, loaded.data
    positives = positive_classes(len(loaded.weighting.classes))
    answers = run.answers(loaded.columns.positions, len(positives), data.room // 4)
    data.room -= answers.resident_bytes
    problem = Problem(
        data=data,
        positives=positives,
        positive_share=loaded.weighting.shares[positives],
        answers=answers,
        loss=LOSSES[options.loss],
        C=options.C,
        bias=options.bias,
        tol=options.tol,
        most_passes=options.passes,
        seed=options.seed,
        threads=run.threads,
        progress=run.progress,
        checkpoint=checkpoint,
    )
    try:
        solver = plan.solve(problem, options)
    except plan.NoRoom as lack:
        what = "so few blocks" if options.blocks else "the weights of one class"
        needed = max(2 * lack.args[0], FEATURE_BYTES * data.shape.features)
        raise run.budget.refusal(needed, what) from None
    gaps, passes = problem.gaps(), int(problem.passes.max())
    short = gaps > options.tol
    if (problem.passes[short] < (options.passes or np.inf)).any():
        warnings.warn(_stopped_short(passes, gaps.max(), options), ConvergenceWarning, stacklevel=5)
    certificate = run.certificate(
        out_of_core=not isinstance(data, ResidentDataset),
        solver=solver,
        rows=data.shape.rows,
        passes=passes,
        objectives=problem.objectives,
        gaps=gaps,
        converged=not short.any(),
    )
    known = loaded.weighting.classes, loaded.width, loaded.columns.ids
    found = answers.array(), answers.biases
    return Model(*known, *found, options.recorded(), certificate, loaded.text_format)


def _stopped_short(passes: int, gap: float, options: Options) -> str:
    if options.solver != "auto":
        remedy = "the solver auto may get further"
    elif gap < 1e-5:
        remedy = "weights are kept in float32, which allows little more"
    else:
        remedy = "scaling the features or lowering C would help"
    return (
        f"training stopped after {passes} passes at a gap of {gap:.3g}, "
        f"short of the tolerance {options.tol:g}; {remedy}"
    )
