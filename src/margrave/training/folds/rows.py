"""Cross-validation where folds are sets of rows: every task but ranking.

The rows are never copied. Folds are lanes where they can be (see `lanes`), and otherwise views of
the data in which the held-out rows have no weight.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from margrave.data.block import padded
from margrave.data.dataset import Job, JobSize, ResidentDataset, Sweep
from margrave.data.labels import lane_count
from margrave.data.store.streamed import StreamedDataset
from margrave.data.tags import take_labels
from margrave.errors import DataError
from margrave.kernels.memory import footprint, release_pages
from margrave.kernels.scoring import Scorer
from margrave.model import Model
from margrave.training import exact
from margrave.training.folds import lanes
from margrave.training.folds.dealing import DEALING_ROW_BYTES, Dealing
from margrave.training.folds.in_kernels import Chosen
from margrave.training.folds.trials import stopped_short, trial
from margrave.training.run import Run

_VIEW_ROW_BYTES = 32  # a row's fold and number, and its class or weight in two views
_BATCH_SCORES = 1 << 15
_SCORE_BYTES = 64  # a score, and what a metric makes of it
_NEVER = np.float32(-1e30)  # the bias of a class that a fold's training rows lack

Take = Callable[[Any, np.ndarray, np.ndarray], None]  # the truth, scores and row weights


class Fit(NamedTuple):
    """A model of the rows outside one fold."""

    C: float
    fold: int
    weights: np.ndarray
    bias: np.ndarray
    positions: np.ndarray | None  # each weight's feature in the rows, unless they are in order
    converged: bool


class _Dealt(NamedTuple):
    """A block with its rows' folds."""

    rows: Any
    length: int
    block: Any
    folds: np.ndarray


class RowFolds:
    def __init__(self, run: Run, data: Any, y: Any, weights: Any, dealing: Dealing) -> None:
        self.run, self.task = run, run.options.task or "classify"
        self.loaded = exact.load(run, data, y, weights, _VIEW_ROW_BYTES)
        rows, weighting = self.loaded.data, self.loaded.weighting
        self.classes, self.rows = len(weighting.classes), rows.shape.rows
        self.lanes = lane_count(self.classes, self.task)
        if (needed := DEALING_ROW_BYTES * self.rows) > rows.room:
            raise run.budget.refusal(needed, f"dealing {self.rows:,} rows into folds")
        self._folds = dealing.of_rows(rows, self.task == "classify")
        self.count = int(self._folds.max()) + 1
        resident = isinstance(rows, ResidentDataset)
        self._own_bytes = _VIEW_ROW_BYTES * self.rows if resident else self._folds.nbytes
        self._factors = np.ones(self.classes + 1)  # the classes' weights
        if run.options.class_weight is not None:
            self._factors[weighting.class_of_label.astype(int)] = weighting.weight_of_label
        self.trained = self._training_weights()

    def refit(self, C: float) -> Model:
        with _less_room(self.loaded.data, self._folds.nbytes):
            return exact.fit(self.run.at(C), self.loaded)

    def for_each_fit(
        self, run: Run, grid: list[float], job: Callable[[Fit], Job], kept_bytes: int = 0
    ) -> None:
        """Fit every fold at each C, and run a job for each fit that may use `held_out`."""
        as_lanes = lanes.serves(run.options, self.classes, self.count)
        column = 4 * (self.loaded.data.shape.features + 1)
        padded_lanes = min(1 << (self.lanes - 1).bit_length(), self.lanes + -self.lanes % 64)
        weights = footprint(column * padded_lanes) + column * self.lanes * (1 if as_lanes else 2)
        size = JobSize(weights + _SCORE_BYTES * max(_BATCH_SCORES, self.lanes) + kept_bytes, 0)

        def use(fits: list[Fit], held_bytes: int) -> None:
            dealt = self._dealt()
            dealt.room -= held_bytes
            if not dealt.at_once(size, run.threads):
                what = "scoring a fold, which holds all its weights at once"
                raise run.budget.refusal(size.own + held_bytes + self._own_bytes, what)
            dealt.run(list(map(job, fits)), size, run.threads)

        with _less_room(self.loaded.data, self._own_bytes):
            (self._fit_lanes if as_lanes else self._fit_views)(run, grid, use)
        if isinstance(self.loaded.data, StreamedDataset):
            self.loaded.data.cache.limit(0)  # the caller has the room now

    def held_out(self, fit: Fit, take: Take, stride: int = 1) -> Job:
        """Pass on the fold's rows that have weight, or one in `stride`, a batch at a time."""
        weights = fit.weights
        if fit.positions is not None:
            weights = np.zeros((self.loaded.data.shape.features, self.lanes), np.float32)
            weights[fit.positions] = fit.weights
        scorer, batch = Scorer(weights, fit.bias), max(1, _BATCH_SCORES // self.lanes)
        del weights
        release_pages(fit.weights)

        def visit(dealt: Any) -> None:
            block = dealt.block
            wanted = (dealt.folds == fit.fold) & (block.weights[: block.length] > 0)
            every = np.flatnonzero(wanted)[::stride].astype(np.uint32)
            for start in range(0, len(every), batch):
                chosen = every[start : start + batch]
                scores = scorer.scores_of_view(
                    partial(Chosen, block.rows, chosen), len(chosen), 0, 1
                )
                take(self._truth(block, chosen), scores, self._row_weights(block, chosen))

        yield Sweep(visit)

    def _fit_lanes(self, run: Run, grid: list[float], use: Callable[..., None]) -> None:
        for values, problem, held_bytes in lanes.solve(trial(run), self.loaded, self._folds, grid):
            use(self._fits_of(problem, values), held_bytes)
            del problem

    def _fits_of(self, problem: Any, grid: list[float]) -> list[Fit]:
        weights, biases = problem.answers.array(), problem.answers.biases * np.float32(problem.bias)
        reached = problem.gaps() <= problem.tol
        reached |= problem.passes >= (problem.most_passes or np.inf)
        fits = []
        for at, (value, fold) in enumerate(np.ndindex(len(grid), self.count)):
            own = slice(at * self.lanes, (at + 1) * self.lanes)
            fits.append(
                Fit(grid[value], fold, weights[:, own], biases[own], None, reached[own].all())
            )
        return fits

    def _fit_views(self, run: Run, grid: list[float], use: Callable[..., None]) -> None:
        positions = self.loaded.columns.positions
        for fold in range(self.count):
            loaded, start = self.loaded._replace(data=self._without(fold)), None
            for C in grid:
                held = start.weights.nbytes if start else 0
                with _less_room(loaded.data, held):
                    model = exact.fit(replace(trial(run, C=C), start=start), loaded)
                start = model if _is_worth_starting_from(model, loaded.data.room) else None
                fit = Fit(C, fold, model.weights, model.bias, positions, not stopped_short(model))
                use([fit], min(model.weights.nbytes, loaded.data.room // 4))
                del model, fit

    def _without(self, fold: int) -> Any:
        """The data as a fold's training sees it, with `balanced` weights of its own."""
        factors, trained = np.ones(self.classes + 1, np.float32), self.trained[fold]
        if self.run.options.class_weight == "balanced":
            share = (trained / self._factors[:-1]).sum() / np.count_nonzero(trained)
            np.divide(share, trained, factors[:-1], where=trained > 0)

        def change(block: Any, numbers: np.ndarray) -> Any:
            weights = block.weights * padded(self._folds[numbers] != fold)
            if self.run.options.class_weight == "balanced":
                weights *= factors[block.classes.astype(np.int32)]
            return block._replace(weights=weights)

        view = self.loaded.data.viewed(change)
        view.shape = replace(view.shape, heaviest=view.shape.heaviest * float(factors.max()))
        return view

    def _dealt(self) -> Any:
        return self.loaded.data.viewed(
            lambda block, numbers: _Dealt(block.rows, block.length, block, self._folds[numbers])
        )

    def _training_weights(self) -> np.ndarray:
        """The weight of each fold's training rows, by class if they have one each."""
        columns = self.classes if self.task == "classify" else 1
        held = np.zeros((self.count, columns))

        def visit(dealt: Any) -> None:
            classes, weights = dealt.block.classes, dealt.block.weights[: dealt.length]
            classes = classes[: dealt.length].astype(np.intp) if columns > 1 else 0
            np.add.at(held, (dealt.folds, classes), weights.astype(np.float64))

        self._dealt().run([(sweep for sweep in [Sweep(visit, False)])], JobSize(1, 0), 1)
        trained = held.sum(axis=0) - held
        if not trained.any(axis=1).all():
            raise DataError("one fold has all the rows with a weight above zero")
        return trained

    def without_absent(self, fit: Fit) -> Fit:
        """Never predict a class that the training rows lack, as a separate fit could not."""
        absent = self.trained[fit.fold] == 0
        if not absent.any():
            return fit
        if self.classes == 2:
            return fit._replace(bias=np.array([_NEVER if absent[1] else -_NEVER]))
        return fit._replace(bias=np.where(absent, _NEVER, fit.bias))

    def _truth(self, block: Any, chosen: np.ndarray) -> Any:
        if self.task == "multilabel":
            return take_labels(block.tags, chosen)
        labels = block.classes[chosen]
        return labels if self.task == "regress" else labels.astype(np.intp)

    def _row_weights(self, block: Any, chosen: np.ndarray) -> np.ndarray:
        """Those given for the rows, without their classes'."""
        weights = block.weights[chosen].astype(np.float64)
        if self.run.options.class_weight is None:
            return weights
        return weights / self._factors[block.classes[chosen].astype(np.intp)]


def _is_worth_starting_from(model: Model, room: int) -> bool:
    """Dual descent gains less from weights alone than it costs to find their duals."""
    proof: Any = model.certificate
    return model.weights.nbytes < room // 8 and not proof.solver.startswith(("dual", "block"))


@contextmanager
def _less_room(data: Any, size: int) -> Iterator[None]:
    data.room -= size
    try:
        yield
    finally:
        data.room += size
