"""Online training in passes over shuffled rows, in memory or from a store."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from margrave.data.block import Block
from margrave.data.dataset import Dataset, JobSize, ResidentDataset, Shape, Sweep
from margrave.data.labels import lane_count
from margrave.data.loading import TrainingSet
from margrave.data.store.streamed import StreamedDataset
from margrave.data.survey import Columns
from margrave.errors import DataError
from margrave.kernels.random import subkey
from margrave.model import Model
from margrave.solvers.online import Learner
from margrave.training import online
from margrave.training.run import Run

_ORDER_BYTES = 12  # for each row: its place in the order, and finding the longest
_WHOLE_COPIES = 4  # of the state, while a model is resumed or each pass's is validated
_WIDTHS = 16, 8, 4, 2  # groups of lanes are multiples of the first that fits


def train(run: Run, data: Any, y: Any, weights: Any) -> Model:
    def resident_bytes(shape: Shape, classes: int) -> int:
        state = _copies(run) * online.learner_bytes(run, shape.features, lane_count(classes) + 1)
        return _ORDER_BYTES * shape.rows + min(state, run.budget.spare * 2 // 3)

    passes = online.pass_count(run)
    training = Training(run, run.load(data, y, weights, resident_bytes))
    figures: dict[str, float] = {}
    if run.validation is None:
        model = training.in_groups(passes)
    else:
        model, passes, figures = online.best_pass(run, training.pass_by_pass(passes))
    certificate = run.certificate(
        out_of_core=not isinstance(training.data, ResidentDataset),
        solver="online",
        rows=training.data.shape.rows,
        passes=passes,
        figures={"progressive_loss": training.first_loss, **figures},
    )
    return replace(model, certificate=certificate)


def _copies(run: Run) -> int:
    return 1 if run.validation is None and not run.resumed else _WHOLE_COPIES


def _weights_of(learner: Learner) -> tuple[np.ndarray, np.ndarray]:
    settled = learner.settled()
    return settled[1:], settled[0]


class Training:
    def __init__(self, run: Run, loaded: TrainingSet) -> None:
        self._run, self._classes, self._format = run, loaded.weighting.classes, loaded.text_format
        self._columns, self._width = loaded.columns, loaded.width
        self._places = np.empty(0, np.uint32)
        if run.resumed:
            self._join(run.resumed)
        self.data: Dataset = loaded.data
        if isinstance(self.data, StreamedDataset):
            self.data = self.data.in_even_samples(self.data.room // 3)
            self.data.caching = online.pass_count(run) > 1
        self._lanes = lane_count(len(self._classes))
        self._scoring = 0 if run.validation is None else run.scoring_bytes(loaded)
        self.first_loss, self._rows_done = 0.0, 0.0

    def _join(self, model: Model) -> None:
        """Give the resumed model's other ids features of their own."""
        ids, positions, features = self._columns
        others = np.setdiff1d(model.ids, ids, assume_unique=True)
        ids = np.append(ids, others)
        positions = np.append(
            positions, np.arange(features, features + len(others), dtype=np.uint32)
        )
        order = np.argsort(ids)
        self._columns = Columns(ids[order], positions[order], features + len(others))
        self._places = self._columns.positions[np.searchsorted(self._columns.ids, model.ids)]
        self._width, self._format = max(self._width, model.width), model.text_format

    def in_groups(self, passes: int) -> Model:
        """Learn as many lanes at a time as there is room for."""
        everything = range(self._lanes + self._run.options.state)  # with the spare, if it is kept
        count = len(everything) if _copies(self._run) > 1 else self._lanes_that_fit(len(everything))
        size = self._size(count)
        harvest = self._harvest(size)
        for first in everything[::count]:
            learner = self._start(everything[first : first + count])
            lanes = range(self._lanes)[first : first + count]
            for number in range(1, passes + 1):
                self._run.progress.passed(lanes, number - 1, partial(_weights_of, learner))
                self._learn_pass(learner, number, size)
            harvest.add(learner, finished=True)
            self._run.progress.passed(lanes, passes, None)
            del learner
        return harvest.model(self._width, self._format)

    def pass_by_pass(self, passes: int) -> Iterator[Model]:
        size = self._size(self._lanes + 1)
        learner = self._start(range(self._lanes + 1))
        for number in range(1, passes + 1):
            self._learn_pass(learner, number, size)
            harvest = online.Harvest(self._run, self._columns, self._classes, size.own)
            harvest.add(learner)
            yield harvest.model(self._width, self._format)

    def _start(self, lanes: range) -> Learner:
        features = self._columns.features
        return online.start_learner(self._run, features, self._classes, self._places, lanes)

    def _job_size(self, lanes: int) -> JobSize:
        state = online.learner_bytes(self._run, self._columns.features, lanes)
        return JobSize(_copies(self._run) * state + self._scoring, _ORDER_BYTES)

    def _size(self, lanes: int) -> JobSize:
        if not self.data.at_once(size := self._job_size(lanes), 1):
            whole = "resuming or validating, which hold every class's state"
            what = whole if _copies(self._run) > 1 else "the state of one class"
            raise self._run.budget.refusal(size.own, what)
        return size

    def _lanes_that_fit(self, lanes: int) -> int:
        counts = [lanes, *range(lanes - lanes % _WIDTHS[0], 0, -_WIDTHS[0]), *_WIDTHS[1:]]
        fitting = (n for n in counts if n <= lanes and self.data.at_once(self._job_size(n), 1))
        return next(fitting, min(lanes, _WIDTHS[-1]))

    def _harvest(self, size: JobSize) -> online.Harvest:
        """The results stay in memory if there is room beside a learner, else go to disk."""
        whole = online.harvest_bytes(self._run, self._columns.features, self._lanes)
        fits = self.data.at_once(size._replace(own=size.own + whole), 1) or _copies(self._run) > 1
        self.data.room -= whole * (bool(fits) and _copies(self._run) == 1)
        return online.Harvest(self._run, self._columns, self._classes, whole * bool(fits))

    def _learn_pass(self, learner: Learner, number: int, size: JobSize) -> None:
        if number > 1:
            learner.next_pass()
        lanes = len(range(self._lanes)[learner.lanes.start : learner.lanes.stop])

        def visit(block: Block) -> None:
            learner.learn(block, subkey(self._run.options.seed, learner.rows, block.length))
            self._rows_done += block.length * lanes / self._lanes
            self._run.progress.learning(number, int(self._rows_done), learner.loss)

        def job() -> Any:
            yield Sweep(visit, mixed=True)

        self.data.run([job()], size, 1)
        if number == 1:  # in later passes the rows are no longer unseen
            self.first_loss += learner.loss * lanes / self._lanes
        if not learner.rows:
            raise DataError("no row has a weight above zero")
