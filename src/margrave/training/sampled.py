"""Training by sampled steps: over all rows in memory, and otherwise within one block at a time."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from margrave.data.dataset import Job, JobSize, ResidentDataset, Shape, Sweep
from margrave.data.labels import lane_count, positive_classes
from margrave.data.loading import TrainingSet
from margrave.data.queries.dataset import ResidentQueries
from margrave.data.queries.index import QueryBlock
from margrave.data.queries.loading import QueryLoader, RankingSet
from margrave.data.store.streamed import StreamedDataset
from margrave.errors import OptionError
from margrave.kernels.crosses import BIAS_ID
from margrave.kernels.pairs import Bias
from margrave.model import Crosses, Model
from margrave.options import QUERY_LOOPS, Options
from margrave.prediction import scoring_bytes
from margrave.solvers.answers import Answers
from margrave.solvers.sampled.learner import Learner, learner_bytes
from margrave.solvers.sampled.settings import Settings
from margrave.training.run import Run
from margrave.training.weights import check_start

_INDEX_ROW_BYTES = 72  # the sampler's index at its largest, while it is built
_STEPS_PER_VISIT = 2  # for each row of a block: enough to pay for reading and indexing it


def train(run: Run, data: Any, y: Any, weights: Any, qid: Any) -> Model:
    settings = _settings(run.options)
    if run.options.task == "rank":
        return _rank(run, settings, data, y, weights, qid)

    def resident_bytes(shape: Shape, classes: int) -> int:
        size = _size(run, settings, shape.features, lane_count(classes))
        return size.per_row * shape.rows + min(2 * size.own, run.budget.spare * 2 // 3)

    return _classify(run, settings, run.load(data, y, weights, resident_bytes))


def _settings(options: Options) -> Settings:
    shared = {field.name for field in fields(Settings)} & vars(options).keys()
    given = {name: getattr(options, name) for name in shared}
    given.update(learner=options.solver, loop=options.chosen_loop)
    return Settings(**given)


def _size(run: Run, settings: Settings, features: int, lanes: int) -> JobSize:
    own = learner_bytes(settings, features + 1, lanes, run.threads) + 4 * features
    if run.start:  # its weights, laid out twice
        own += 8 * lanes * (1 << settings.cross_bits if settings.cross_bits else features)
    if settings.cross_bits:  # the slots' numbers, and a lane on its way to the answers
        own += 8 << settings.cross_bits
    return JobSize(own, _INDEX_ROW_BYTES)


def _rank(run: Run, settings: Settings, data: Any, y: Any, weights: Any, qid: Any) -> Model:
    def size(features: int) -> JobSize:
        alone = _size(run, settings, features, 1)
        return alone._replace(own=alone.own * 3 // 2)  # with the answer

    grouped = settings.loop in QUERY_LOOPS
    loaded = QueryLoader(run.loader(), size, True, grouped).load(data, y, weights, qid)
    training = _Training(run, settings, loaded, loaded.data)
    answers = training.answers(1, run.budget.spare)
    training.learn(None, answers, np.zeros(1, np.int64), size(loaded.columns.features), 1)
    figures = {"queries": loaded.census.queries} if grouped else {}
    return training.model(Model.ranker, answers, figures)


def _classify(run: Run, settings: Settings, loaded: TrainingSet) -> Model:
    """Learn as many classes at a time as there is room for."""
    data, classes = loaded.data, loaded.weighting.classes
    positives, features = positive_classes(len(classes)), loaded.columns.features
    training = _Training(run, settings, loaded, data)
    answers = training.answers(len(positives), data.room // 4)
    data.room -= answers.resident_bytes
    count = len(positives)
    while not data.at_once(size := _size(run, settings, features, count), 1):
        if count == 1:
            raise run.budget.refusal(2 * size.own, "the weights of one class")
        count = 1 << (count - 1).bit_length() - 1
    if isinstance(data, StreamedDataset):
        larger = data.in_even_samples((data.room - size.own) // 2)
        training.data = larger if larger.at_once(size, 1) else data
    groups = np.split(np.arange(len(positives)), range(count, len(positives), count))
    for lanes in groups:
        training.learn(positives[lanes], answers, lanes, size, len(groups))
    return training.model(lambda *parts: Model(classes, *parts), answers, {})


class _Training:
    def __init__(
        self, run: Run, settings: Settings, loaded: TrainingSet | RankingSet, data: Any
    ) -> None:
        self.data, self._run, self._settings, self._loaded = data, run, settings, loaded
        self._resident = isinstance(data, ResidentDataset | ResidentQueries)
        self._ids, self._positions, features = loaded.columns
        self._bias, self._names = Bias(features, float(run.options.bias)), None
        if settings.cross_bits:  # products are hashed by id, so that a model needs no table of ids
            self._bias, self._names = self._bias._replace(feature=BIAS_ID), np.zeros(features, "u4")
            self._names[self._positions] = self._ids
            self._check_room_for_slots()
            self._ids = self._positions = np.arange(1 << settings.cross_bits, dtype=np.uint32)
        steps_per_pass = _STEPS_PER_VISIT * data.shape.rows
        self._passes = 1 if self._resident else -(-run.options.iterations // steps_per_pass)
        self._groups_done = self._earlier = 0  # the iterations of the model to start from
        if start := run.start:
            self._check_start(start)
            self._earlier = (
                int(start.certificate.figures.get("iterations", 0)) if start.certificate else 0
            )

    def _check_start(self, model: Model) -> None:
        options, loaded = self._run.options, self._loaded
        if model.crosses != (
            Crosses(options.cross_bits, options.bias) if options.cross_bits else None
        ):
            raise OptionError("the model to start from has other cross products")
        classes = loaded.weighting.classes if isinstance(loaded, TrainingSet) else None
        check_start(model, classes, options.task)

    def _start(self, lanes: np.ndarray) -> np.ndarray | None:
        """Some lanes of the model to start from, as a learner's weights."""
        if not (model := self._run.start):
            return None
        if model.crosses:
            return model.weights[:, lanes]
        weights = np.zeros((self._loaded.columns.features + 1, len(lanes)), np.float32)
        _, ours, theirs = np.intersect1d(self._ids, model.ids, True, return_indices=True)
        weights[self._positions[ours]] = model.weights[np.ix_(theirs, lanes)]
        weights[-1] = model.bias[lanes] * self._bias.value
        return weights

    def _check_room_for_slots(self) -> None:
        needed = _size(self._run, self._settings, 0, 1).own
        if needed > self._run.budget.spare:
            raise self._run.budget.refusal(2 * needed, "so many --cross-bits")

    def answers(self, lanes: int, room: int) -> Answers:
        shape, width = replace(self.data.shape, features=len(self._ids)), self._loaded.width
        places = len(self._ids) if self._settings.cross_bits else width
        self._run.check_room_to_test(scoring_bytes(shape, places, lanes))
        return self._run.answers(self._positions, lanes, room)

    def learn(
        self, classes: np.ndarray | None, answers: Answers, lanes: np.ndarray, size: JobSize,
        groups: int,
    ) -> None:  # fmt: skip
        """Learn one of so many groups of lanes."""
        run, total = self._run, self._run.options.iterations

        def report(done: int) -> None:
            run.progress.sampling(
                (self._groups_done * total + done - self._earlier) // groups, total
            )

        learner = Learner(
            self._settings, self._loaded.columns.features + 1, self._bias, classes=classes,
            start=self._start(lanes), threads=run.threads, names=self._names, report=report,
        )  # fmt: skip
        learner.iterations = self._earlier  # a schedule that began again would undo the start

        def weights() -> tuple[np.ndarray, np.ndarray]:
            table = learner.weights()
            return table[:-1], table[-1]

        def mark(passes: int) -> None:
            run.progress.passed(lanes, passes, weights)

        mark(0)
        self.data.run([self._job(learner, mark)], size, 1)
        answers.put(lanes, learner.weights(), np.arange(len(lanes)))
        run.progress.passed(lanes, total // self.data.shape.rows, None)
        self._groups_done += 1

    def _job(self, learner: Learner, mark: Callable[[int], None]) -> Job:
        """Give each block its share of the iterations, pass after pass."""
        masses: list[float] = []
        yield Sweep(lambda block: masses.append(self._mass(block)), reads_rows=False)
        whole, iterations, seen = sum(masses) * self._passes, self._run.options.iterations, 0.0
        marks = {passes * self.data.shape.rows: passes for passes in self._run.progress.watched}

        def visit(block: Any) -> None:
            nonlocal seen
            seen += self._mass(block)
            end = self._earlier + min(round(seen / whole * iterations), iterations)
            while learner.iterations < end:
                stop = min([end, *(at for at in marks if at > learner.iterations)])
                ranked = isinstance(block, QueryBlock)
                targets, groups = (
                    (block.grades, block.by_query.queries) if ranked else (block.classes, None)
                )
                learner.run(block.rows, targets, block.weights, groups, stop - learner.iterations)
                if stop in marks:
                    mark(marks[stop])

        for _ in range(self._passes):
            yield Sweep(visit, mixed=True)

    def _mass(self, block: Any) -> float:
        """How much of the sampling a block would get if all rows were in memory."""
        if self._settings.loop == "query-norm-rank" and self._loaded.census.queries > 1:  # type: ignore[union-attr]
            return float(np.count_nonzero(np.bincount(block.by_query.queries, block.weights)))
        return float(block.weights.sum(dtype=np.float64))

    def model(self, make: Callable[..., Model], answers: Answers, figures: dict[str, Any]) -> Model:
        options, loaded = self._run.options, self._loaded
        certificate = self._run.certificate(
            out_of_core=not self._resident,
            solver=options.solver,
            rows=self.data.shape.rows,
            passes=self._passes,
            figures={"iterations": self._earlier + options.iterations, **figures},
        )
        found = loaded.width, self._ids, answers.array(), answers.biases
        model = make(*found, options.recorded(), certificate, loaded.text_format)
        if not options.cross_bits:
            return model
        crosses = Crosses(options.cross_bits, options.bias)
        return replace(model, bias=np.zeros_like(model.bias), crosses=crosses)
