"""Options and data in, a model out: the one way to train."""

import time
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from margrave.data.loading import load_training_set
from margrave.errors import ConvergenceWarning
from margrave.kernels.losses import LOSSES
from margrave.model import Certificate, Model
from margrave.options import Options
from margrave.progress import Progress
from margrave.solvers.plan import solve
from margrave.solvers.problem import Problem
from margrave.threads import available_cores


def train(
    data: Any,
    y: Any = None,
    *,
    weights: Any = None,
    progress: Progress | None = None,
    **options: Any,
) -> Model:
    """Train a linear classifier, one class against all, to a certified optimum.

    `data` is one or more SVMlight paths, `(X, y)`, or a NumPy or SciPy matrix with `y`. `weights`
    gives each row's weight, as an array or a file. The options are the fields of `Options`.
    Stopping short of `tol`, other than by `passes`, gives a `ConvergenceWarning`.
    """
    started = time.perf_counter()
    chosen = Options.named(options)
    threads, progress = chosen.threads or available_cores(), progress or Progress()
    loaded = load_training_set(data, y, weights, chosen, threads, progress)
    classes = loaded.weighting.classes
    positives = np.arange(len(classes))[1 if len(classes) == 2 else 0 :]
    problem = Problem(
        data=loaded.data,
        positives=positives,
        positive_share=loaded.weighting.shares[positives],
        positions=loaded.columns.positions,
        loss=LOSSES[chosen.loss],
        C=chosen.C,
        bias=chosen.bias,
        tol=chosen.tol,
        most_passes=chosen.passes,
        seed=chosen.seed,
        threads=threads,
        progress=progress,
    )
    solver = solve(problem, chosen.solver)
    gaps = problem.gaps()
    short = gaps > chosen.tol
    certificate = Certificate(
        solver=solver,
        rows=loaded.data.shape.rows,
        passes=int(problem.passes.max()),
        objectives=problem.objectives,
        gaps=gaps,
        converged=not short.any(),
        seconds=time.perf_counter() - started,
    )
    if short.any() and not (chosen.passes and (problem.passes[short] >= chosen.passes).all()):
        warnings.warn(_stopped_short(certificate, chosen), ConvergenceWarning, stacklevel=2)
    return Model(
        classes,
        loaded.width,
        loaded.columns.ids,
        problem.weights,
        problem.biases,
        _recorded(chosen),
        certificate,
    )


def _recorded(options: Options) -> dict[str, Any]:
    recorded = dict(vars(options))
    if isinstance(options.class_weight, Mapping):
        recorded["class_weight"] = {str(name): w for name, w in options.class_weight.items()}
    return recorded


def _stopped_short(certificate: Certificate, options: Options) -> str:
    if options.solver != "auto":
        remedy = "the solver auto may get further"
    elif certificate.gap < 1e-5:
        remedy = "weights are kept in float32, which allows little more"
    else:
        remedy = "scaling the features or lowering C would help"
    return (
        f"training stopped after {certificate.passes} passes at a gap of {certificate.gap:.3g}, "
        f"short of the tolerance {options.tol:g}; {remedy}"
    )
