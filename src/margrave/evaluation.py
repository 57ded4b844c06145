"""Measuring a model on labelled data."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields, replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from margrave.calibration import has_probabilities
from margrave.data import frames
from margrave.data.budget import Budget
from margrave.data.label_sets import LabelSets
from margrave.data.labels import Classes, number_of
from margrave.data.matrix_chunks import checked_grades, column_of
from margrave.data.sources import is_paths
from margrave.data.tags import translated
from margrave.errors import DataError, OptionError
from margrave.metrics.classes import Tally
from margrave.metrics.diagnostics import Diagnostics
from margrave.metrics.label_sets import CUT_OFFS, LabelSetTally
from margrave.metrics.regression import ResidualTally
from margrave.metrics.roc import RocTally
from margrave.prediction import Reading, winners

if TYPE_CHECKING:
    from margrave.metrics.ranking import RankEvaluation
    from margrave.model import Model

_OF_RANKERS = ("qid", "per_file_qids", "k", "gain", "empty_queries")
_ALSO_OF = {"k": "multilabel"}
_KINDS = {"classify": "classifier", "multilabel": "multi-label model", "regress": "regressor"}


def evaluate(model: Model, data: Any, y: Any, **options: Any) -> Any:
    if y is None and isinstance(data, tuple) and len(data) == 2 and not is_paths(data):
        data, y = data
    y, options, how = _sorted_out(model, data, y, options)
    if is_paths(data) and (y is not None or options.get("qid") is not None):
        raise DataError("files carry their own labels and qids; pass y and qid only with a matrix")
    if not is_paths(data) and y is None:
        raise DataError("evaluating a matrix needs its labels: pass (X, y)")
    for name in options:
        if name not in _OF_RANKERS:
            raise OptionError(f"evaluate has no option {name!r}")
        if model.task not in ("rank", also := _ALSO_OF.get(name)):
            takers = f"a ranker or a {_KINDS[also]}" if also else "a ranker"
            kind = _KINDS[model.task]
            raise OptionError(f"{name} applies to {takers}, and this model is a {kind}")
    if model.task == "rank":
        if how.cluster is not None:
            raise OptionError(
                "evaluating a ranker is not available on a cluster, only on one machine"
            )
        return _of_ranker(model, data, y, how, **options)
    if how.cluster is not None:
        from margrave.cluster.scoring import by_part

        parts = by_part(model, data, y, how, partial(measured, **options))
        return reduce(Measured.merged, parts).result()
    return measured(model, data, y, how, **options).result()


def _sorted_out(
    model: Model, data: Any, y: Any, given: dict[str, Any]
) -> tuple[Any, dict[str, Any], Reading]:
    """The labels, the options of the measures, and those of reading. A frame may hold labels."""
    names = {field.name for field in fields(Reading)}
    names -= set() if isinstance(given.get("qid"), str) else {"qid"}
    how = Reading(**{name: value for name, value in given.items() if name in names})
    options = {name: value for name, value in given.items() if name not in names}
    if frames.is_frame(data):
        roles = model.schema.asked(how) if model.schema else how
        if y is None and roles.label is not None:
            y = frames.column_of(data, roles.label, "label", model.task)
        if model.task == "rank" and roles.qid is not None and options.get("qid") is None:
            options["qid"] = frames.column_of(data, roles.qid, "qid")
    return y, options, how


class Measured(NamedTuple):
    """The counts of some rows, to which those of later rows can be added."""

    tally: Any
    labels: _FileLabels
    values: np.ndarray  # the non-zeros, and those of unseen ids
    diagnostics: Any = None  # of a classifier

    def merged(self, later: Measured) -> Measured:
        known, theirs = len(self.labels.classes), later.labels.unseen
        numbers = [self.labels.number_unseen(name) for name in theirs]
        if isinstance(self.tally, Tally):
            ours = (self.labels.unseen[number - known] for number in numbers)
            spellings = dict(zip(theirs, ours, strict=True))
            self.tally.merge(later.tally, spellings)
            self.diagnostics.merge(later.diagnostics, spellings)
        elif isinstance(self.tally, LabelSetTally):
            self.tally.merge(later.tally, [*range(known), *numbers])
        else:
            self.tally.merge(later.tally)
        return self._replace(values=self.values + later.values)

    def result(self) -> Any:
        _check_rows(self.tally.rows)
        if isinstance(self.tally, Tally):
            return replace(
                self.tally.result(_unseen_share(self.values)), **self.diagnostics.fields()
            )
        unseen = [self.labels.unseen] if isinstance(self.tally, LabelSetTally) else []
        return self.tally.result(*unseen, _unseen_share(self.values))


def measured(model: Model, data: Any, y: Any, how: Reading, **options: Any) -> Measured:
    """The counts of a model that is not a ranker."""
    measures: dict[str, Any] = {"multilabel": _of_label_sets, "regress": _of_regressor}
    return measures.get(model.task, _of_classifier)(model, data, y, how, **options)


def _of_classifier(model: Model, data: Any, y: Any, how: Reading) -> Measured:
    roc = RocTally((how.budget or Budget.of(None, whole_process=False)).spare // 4, how.work_dir)
    tally, labels = Tally(model.classes.names), _FileLabels(model.classes)
    diagnostics, probabilities = Diagnostics(model.classes.names, roc), None
    if has_probabilities(model.options):
        probabilities = model.predictor.converter("probabilities")
    values = np.zeros(2, np.int64)
    for batch in model.predictor.batches(data, how):
        if batch.chunk is None:
            truth, unseen = _match_array(model.classes, y, len(batch.scores))
        else:
            truth, unseen = labels.match(batch.chunk.labels, batch.spellings)
        tally.add(truth, predicted := winners(batch.scores))
        tally.add_unseen_labels(Counter(unseen))
        diagnostics.add(truth, predicted, unseen)
        diagnostics.add_scores(truth, batch.scores)
        if probabilities:
            diagnostics.add_probabilities(truth, probabilities(batch.scores))
        values += model.predictor.count_unseen_values(batch.rows)
    return Measured(tally, labels, values, diagnostics)


def _of_label_sets(model: Model, data: Any, y: Any, how: Reading, k: Any = CUT_OFFS) -> Measured:
    tally, labels = LabelSetTally(model.classes.names, k), _FileLabels(model.classes)
    values = np.zeros(2, np.int64)
    for rows, scores, chunk, spellings in model.predictor.batches(data, how, multilabel=True):
        if chunk is None:
            sets = LabelSets(y, len(scores))
            if sets.is_indicator and len(sets.classes) != model.lanes:
                raise DataError(
                    f"y has {len(sets.classes)} columns but the model has {model.lanes} labels"
                )
            tags = sets.tags()
            if not sets.is_indicator:
                tags = translated(tags, labels.numbers(sets.classes.spellings_for(model.classes)))
        else:
            assert chunk.tags is not None
            tags = translated(chunk.tags, labels.numbers(spellings))
        tally.add(tags, scores)
        values += model.predictor.count_unseen_values(rows)
    return Measured(tally, labels, values)


def _of_regressor(model: Model, data: Any, y: Any, how: Reading) -> Measured:
    tally, values = ResidualTally(), np.zeros(2, np.int64)
    for rows, scores, chunk, _ in model.predictor.batches(data, how, grades=True):
        targets = (
            checked_grades(column_of(y, len(scores), "labels")) if chunk is None else chunk.grades
        )
        assert targets is not None
        tally.add(targets, scores)
        values += model.predictor.count_unseen_values(rows)
    return Measured(tally, _FileLabels(model.classes), values)


def _of_ranker(
    model: Model, data: Any, y: Any, how: Reading, qid: Any = None, per_file_qids: bool = False,
    **conventions: Any,
) -> RankEvaluation:  # fmt: skip
    from margrave.data.disk import Disk
    from margrave.data.queries.index import records_of
    from margrave.metrics.ranking import Conventions, RankTally

    budget, values = how.budget or Budget.of(None, whole_process=False), np.zeros(2, np.int64)
    tally = RankTally(Conventions(**conventions), budget, Disk(how.work_dir))
    for rows, scores, chunk, _ in model.predictor.batches(data, how, query_id="auto", grades=True):
        if chunk is None:
            qids = None if qid is None else column_of(qid, len(scores), "qids")
            grades = checked_grades(column_of(y, len(scores), "labels"))
            tally.add(records_of(grades, qids, scores[:, 0]))
        else:
            assert chunk.grades is not None
            told = chunk.source if chunk.qids is not None or per_file_qids else 0
            tally.add(records_of(chunk.grades, chunk.qids, scores[:, 0], told, per_file_qids))
        values += model.predictor.count_unseen_values(rows)
    _check_rows(tally.rows)
    return tally.result(_unseen_share(values))


def _unseen_share(values: np.ndarray) -> float:
    return float(values[1] / max(values[0], 1))


def _check_rows(rows: int) -> None:
    if not rows:
        raise DataError("there are no rows to evaluate")


def _match_array(classes: Classes, y: Any, rows: int) -> tuple[np.ndarray, list[str]]:
    """As `_FileLabels.match`."""
    truth = classes.match_array(y)
    if len(truth) != rows:
        raise DataError(f"the matrix has {rows} rows but y has {len(truth)} labels")
    return truth, list(map(str, np.ravel(y)[truth < 0].tolist()))


class _FileLabels:
    """Matches the labels of a file with a model's classes, as new spellings turn up."""

    def __init__(self, classes: Classes) -> None:
        self.classes = classes
        self._numbers = np.empty(0, np.int32)
        self._unseen_numbers: dict[object, int] = {}
        self.unseen: list[str] = []  # the labels that training never saw, as first spelled

    def numbers(self, spellings: Sequence[str]) -> np.ndarray:
        """The class of each spelling. Unseen labels are numbered on from the last class."""
        if new := spellings[len(self._numbers) :]:
            matches = self.classes.match_spellings(new)
            for at in np.flatnonzero(matches < 0).tolist():
                matches[at] = self.number_unseen(new[at])
            self._numbers = np.append(self._numbers, matches)
        return self._numbers

    def match(self, labels: np.ndarray, spellings: list[str]) -> tuple[np.ndarray, list[str]]:
        """Each row's class number or -1, and the labels of the rows with -1, unseen in training."""
        truth, known = self.numbers(spellings)[labels], len(self.classes)
        unseen = [self.unseen[number - known] for number in truth[truth >= known].tolist()]
        return np.where(truth < known, truth, -1), unseen

    def number_unseen(self, spelling: str) -> int:
        number = None if self.classes.values.dtype.kind == "U" else number_of(spelling)
        key = spelling if number is None else number
        if key not in self._unseen_numbers:
            self._unseen_numbers[key] = len(self.classes) + len(self.unseen)
            self.unseen.append(spelling)
        return self._unseen_numbers[key]
