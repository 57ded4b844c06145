"""Training to a certified optimum."""

import warnings
from typing import Any

import numpy as np

from margrave.data.dataset import ResidentDataset, Shape
from margrave.data.labels import lane_count, positive_classes
from margrave.data.numbering import FEATURE_BYTES
from margrave.errors import ConvergenceWarning
from margrave.kernels.losses import LOSSES
from margrave.model import Certificate, Model
from margrave.options import Options
from margrave.solvers import plan
from margrave.solvers.answers import Answers
from margrave.solvers.problem import Problem
from margrave.training.run import Run


def train(run: Run, data: Any, y: Any, weights: Any) -> Model:
    def resident_bytes(shape: Shape, classes: int) -> int:
        lanes = lane_count(classes)
        return plan.resident_bytes(shape, lanes, run.options.solver, run.threads, run.budget.spare)

    loaded = run.load(data, y, weights, resident_bytes)
    options, rows = run.options, loaded.data
    positives = positive_classes(len(loaded.weighting.classes))
    answers = run.answers(loaded.columns.positions, len(positives), rows.room // 4)
    rows.room -= answers.resident_bytes
    problem = pose(run, rows, positives, loaded.weighting.shares[positives], answers)
    try:
        solver = plan.solve(problem, options)
    except plan.NoRoom as lack:
        what = "so few blocks" if options.blocks else "solving even one class"
        needed = max(2 * lack.args[0], FEATURE_BYTES * rows.shape.features)
        raise run.budget.refusal(needed, what) from None
    certificate = certify(run, problem, solver, not isinstance(rows, ResidentDataset), {})
    known = loaded.weighting.classes, loaded.width, loaded.columns.ids
    found = answers.array(), answers.biases
    return Model(*known, *found, options.recorded(), certificate, loaded.text_format)


def pose(
    run: Run, data: Any, positives: np.ndarray, shares: np.ndarray, answers: Answers
) -> Problem:
    """The run's problem on loaded data, which its checkpoint must be of."""
    if run.checkpoint:
        run.checkpoint.begin(data.fingerprint(), run.budget.spare, run.threads)
    options = run.options
    return Problem(
        data=data,
        positives=positives,
        positive_share=shares,
        answers=answers,
        loss=LOSSES[options.loss],
        C=options.C,
        bias=options.bias,
        tol=options.tol,
        most_passes=options.passes,
        seed=options.seed,
        threads=run.threads,
        progress=run.progress,
        checkpoint=run.checkpoint,
    )


def certify(
    run: Run, problem: Problem, solver: str, out_of_core: bool, figures: dict[str, Any]
) -> Certificate:
    """What was proved of a solved problem, with a warning if that is less than was asked."""
    options, gaps, passes = run.options, problem.gaps(), int(problem.passes.max())
    short = gaps > options.tol
    if (problem.passes[short] < (options.passes or np.inf)).any():
        warnings.warn(_stopped_short(passes, gaps.max(), options), ConvergenceWarning, stacklevel=6)
    return run.certificate(
        out_of_core=out_of_core,
        solver=solver,
        rows=problem.data.shape.rows,
        passes=passes,
        objectives=problem.objectives,
        gaps=gaps,
        converged=not short.any(),
        figures=figures,
    )


def _stopped_short(passes: int, gap: float, options: Options) -> str:
    if options.solver != "auto" and options.task != "rank":
        remedy = "the solver auto may get further"
    elif gap < 1e-5:
        remedy = "weights are kept in float32, which allows little more"
    else:
        remedy = "scaling the features or lowering C would help"
    return (
        f"training stopped after {passes} passes at a gap of {gap:.3g}, "
        f"short of the tolerance {options.tol:g}; {remedy}"
    )
