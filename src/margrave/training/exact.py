"""Training to a certified optimum."""

import warnings
from importlib import import_module
from typing import Any

import numpy as np

from margrave.data.dataset import ResidentDataset, Shape
from margrave.data.labels import lane_count, positive_classes
from margrave.data.loading import TrainingSet
from margrave.data.numbering import FEATURE_BYTES
from margrave.data.scaling import copy_bytes, scaled
from margrave.data.weighting import named_classes
from margrave.errors import ConvergenceWarning
from margrave.kernels.losses import LOSSES, Loss
from margrave.kernels.residual_losses import SquaredTube, Tube
from margrave.model import Certificate, Model
from margrave.options import JOINT_LOSSES, TUBE_LOSSES, Options
from margrave.solvers import plan
from margrave.solvers.answers import Answers
from margrave.solvers.labelling import ManyClasses, OneClass, SidedClass, Target
from margrave.solvers.problem import Problem
from margrave.training.run import Run
from margrave.training.weights import check_start, model_weights, start_from

_LABELLINGS: dict[str | None, Any] = {"multilabel": ManyClasses(), "regress": Target()}


def train(run: Run, data: Any, y: Any, weights: Any) -> Model:
    return fit(run, load(run, data, y, weights))


def load(run: Run, data: Any, y: Any, weights: Any, row_bytes: int = 0) -> TrainingSet:
    """The rows, in memory if solving has room beside them and the caller's `row_bytes`."""

    def resident_bytes(shape: Shape, classes: int) -> int:
        lanes = lane_count(classes, run.options.task)
        planner = _planner(run.options)
        size = planner.resident_bytes(shape, lanes, run.options, run.threads, run.budget.spare)
        return size + copy_bytes(shape) * bool(run.options.scale) + row_bytes * shape.rows

    return run.load(data, y, weights, resident_bytes)


def fit(run: Run, loaded: TrainingSet, planner: Any = None) -> Model:
    """Solve the run's problem on loaded rows, which can then be fitted again."""
    options, scaling = run.options, None
    if options.scale:
        view, scaling = scaled(loaded.data, options.scale, options.bias, run.threads)
        loaded = loaded._replace(data=view)
    problem = pose_lanes(run, loaded)
    if run.start:
        check_start(run.start, loaded.weighting.classes, options.task)
        start_from(run.start, loaded.columns, problem, scaling)
    solver = solve(run, problem, planner)
    certificate = certify(run, problem, solver, not isinstance(loaded.data, ResidentDataset), {})
    known = loaded.weighting.classes, loaded.width, loaded.columns.ids
    found = model_weights(problem, scaling)
    return Model(*known, *found, options.recorded(), certificate, loaded.text_format)


def solve(run: Run, problem: Problem, planner: Any = None) -> str:
    """Fill in the problem's answers. Returns the names of the solvers that worked on it."""
    options, rows, room = run.options, problem.data, problem.data.room
    rows.room -= problem.answers.resident_bytes
    try:
        return (planner or _planner(options).solve)(problem, options)
    except plan.NoRoom as lack:
        what = "so few blocks" if options.blocks else "solving even one class"
        if options.loss in JOINT_LOSSES:
            what = f"the loss {options.loss}, which holds all the weights at once"
        needed = max(2 * lack.args[0], FEATURE_BYTES * rows.shape.features)
        raise run.budget.refusal(needed, what) from None
    finally:
        rows.room = room


def _planner(options: Options) -> Any:
    """The module whose `resident_bytes` and `solve` serve the problem."""
    if options.loss in JOINT_LOSSES:
        return import_module("margrave.solvers.joint.plan")
    return import_module("margrave.solvers.proximal.plan") if options.l1_share else plan


def pose_lanes(run: Run, loaded: TrainingSet) -> Problem:
    """The run's problem, with a lane for each class or target."""
    options, weighting = run.options, loaded.weighting
    positives = positive_classes(len(weighting.classes), options.task)
    shares = np.ones(1) if options.task == "regress" else weighting.shares[positives]
    answers = run.answers(loaded.columns.positions, len(positives), loaded.data.room // 4)
    problem = pose(run, loaded.data, positives, shares, answers)
    problem.unit = weighting.unit
    problem.labelling = _LABELLINGS.get(options.task, OneClass())
    if options.positive_weight:
        factors = np.ones(len(weighting.classes))
        named = named_classes(weighting.classes, list(options.positive_weight))
        factors[named] = list(options.positive_weight.values())
        rest = factors[:1] if len(factors) > len(positives) else np.ones(len(positives))
        problem.labelling, problem.parameters = SidedClass(), (factors[positives], rest)
    return problem


def _loss_of(options: Options) -> Loss:
    """Joint solvers have their own, and leave this one unused."""
    if options.task != "regress":
        return LOSSES.get(options.loss, LOSSES["logistic"])
    epsilon = options.epsilon * (options.loss in TUBE_LOSSES)
    return Tube(epsilon) if options.loss == "epsilon_insensitive" else SquaredTube(epsilon)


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
        loss=_loss_of(options),
        C=options.C,
        bias=options.bias * options.bias_scale,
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
    if run.warns and (problem.passes[short] < (options.passes or np.inf)).any():
        warnings.warn(_stopped_short(passes, gaps.max(), options), ConvergenceWarning, stacklevel=7)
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
