"""Options and data in, a model out: the one way to train."""

import time
import warnings
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

import numpy as np

from margrave.data.budget import Budget
from margrave.data.dataset import ResidentDataset, Shape
from margrave.data.disk import Disk
from margrave.data.loading import Loader, TrainingSet
from margrave.data.numbering import FEATURE_BYTES
from margrave.errors import ConvergenceWarning
from margrave.kernels.losses import LOSSES
from margrave.kernels.memory import footprint
from margrave.model import Certificate, Model
from margrave.options import Options
from margrave.progress import Progress
from margrave.solvers import plan
from margrave.solvers.answers import Answers, WeightFile, WeightTable
from margrave.solvers.problem import Problem
from margrave.threads import available_cores

if TYPE_CHECKING:
    from margrave.solvers.checkpoint import Checkpoint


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
    return Run(Options.named(options), progress or Progress()).train(data, y, weights)


class Run:
    """One job and its resources.

    A command's budget bounds its `whole_process`, and with `then_test` the scoring that follows.
    """

    def __init__(
        self, options: Options, progress: Progress, whole_process: bool = False,
        then_test: bool = False,
    ) -> None:  # fmt: skip
        self.options, self.progress, self.then_test = options, progress, then_test
        self.budget = Budget.of(options.memory, whole_process)
        self.threads = options.threads or available_cores()
        self.disk = Disk(options.work_dir)
        self.checkpoint: Checkpoint | None = None
        self._started = time.perf_counter()

    def train(self, data: Any, y: Any, weights: Any) -> Model:
        with ExitStack() as stack:
            if self.options.checkpoint:
                stack.enter_context(closing(self._open_checkpoint()))
            resources = self.budget, self.disk, self.threads, self.progress
            loaded = Loader(self.options, *resources, self._resident_bytes).load(data, y, weights)
            if self.then_test:
                self._check_room_to_test(loaded)
            if self.checkpoint:
                self.checkpoint.begin(loaded.data.fingerprint(), self.budget.spare, self.threads)
            return self._solve(loaded)

    def _open_checkpoint(self) -> "Checkpoint":
        from margrave.solvers.checkpoint import Checkpoint

        self.checkpoint = Checkpoint(self.options.checkpoint, self.options.recorded())
        if earlier := self.checkpoint.earlier:  # their defaults change, and they shape the state
            self.budget, self.threads = (
                self.budget.with_spare(earlier["memory"]),
                earlier["threads"],
            )
        return self.checkpoint

    def _resident_bytes(self, shape: Shape, classes: int) -> int:
        lanes = len(_positives(classes))
        return plan.resident_bytes(
            shape, lanes, self.options.solver, self.threads, self.budget.spare
        )

    def _check_room_to_test(self, loaded: TrainingSet) -> None:
        from margrave.prediction import scoring_bytes

        lanes = len(_positives(len(loaded.weighting.classes)))
        needed = scoring_bytes(loaded.data.shape, loaded.width, lanes)
        if needed > self.budget.spare * 3 // 4:
            raise self.budget.refusal(needed, "--test, which holds all the weights at once")

    def _answers(self, loaded: TrainingSet, lanes: int) -> Answers:
        size = footprint(4 * lanes * len(loaded.columns.ids))
        if size > max(loaded.data.room // 4, 0):
            return WeightFile(loaded.columns.positions, lanes, self.disk.temporary())
        loaded.data.room -= size
        return WeightTable(loaded.columns.positions, lanes)

    def _solve(self, loaded: TrainingSet) -> Model:
        options, shape = self.options, loaded.data.shape
        positives = _positives(len(loaded.weighting.classes))
        problem = Problem(
            data=loaded.data,
            positives=positives,
            positive_share=loaded.weighting.shares[positives],
            answers=self._answers(loaded, len(positives)),
            loss=LOSSES[options.loss],
            C=options.C,
            bias=options.bias,
            tol=options.tol,
            most_passes=options.passes,
            seed=options.seed,
            threads=self.threads,
            progress=self.progress,
            checkpoint=self.checkpoint,
        )
        try:
            solver = plan.solve(problem, options)
        except plan.NoRoom as lack:
            what = "so few blocks" if options.blocks else "the weights of one class"
            needed = max(2 * lack.args[0], FEATURE_BYTES * shape.features)
            raise self.budget.refusal(needed, what) from None
        short = problem.gaps() > options.tol
        certificate = Certificate(
            solver=solver,
            rows=shape.rows,
            passes=int(problem.passes.max()),
            objectives=problem.objectives,
            gaps=problem.gaps(),
            converged=not short.any(),
            seconds=time.perf_counter() - self._started,
            out_of_core=not isinstance(loaded.data, ResidentDataset),
            bytes_read=self.disk.bytes_read,
            bytes_written=self.disk.bytes_written,
        )
        if short.any() and (problem.passes[short] < (options.passes or np.inf)).any():
            warnings.warn(_stopped_short(certificate, options), ConvergenceWarning, stacklevel=4)
        weights = problem.answers.array(), problem.answers.biases
        known = loaded.weighting.classes, loaded.width, loaded.columns.ids
        return Model(*known, *weights, options.recorded(), certificate)


def _positives(classes: int) -> np.ndarray:
    """The positive class of each lane. Two classes make one lane."""
    return np.arange(classes)[1 if classes == 2 else 0 :]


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
