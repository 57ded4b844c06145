"""Measuring a model on labelled data."""

from __future__ import annotations

from collections import Counter
from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from margrave.data.labels import Classes, number_of
from margrave.data.sources import is_paths
from margrave.errors import DataError, OptionError
from margrave.metrics import Evaluation, Tally
from margrave.prediction import Reading, winners

if TYPE_CHECKING:
    from margrave.model import Model
    from margrave.rank_metrics import RankEvaluation

_OF_RANKERS = ("qid", "per_file_qids", "k", "gain", "empty_queries", "memory", "work_dir")


def evaluate(model: Model, data: Any, y: Any, **options: Any) -> Evaluation | RankEvaluation:
    if y is None and isinstance(data, tuple) and len(data) == 2 and not is_paths(data):
        data, y = data
    if is_paths(data) and (y is not None or options.get("qid") is not None):
        raise DataError("files carry their own labels and qids; pass y and qid only with a matrix")
    if not is_paths(data) and y is None:
        raise DataError("evaluating a matrix needs its labels: pass (X, y)")
    how = Reading(**{f.name: options.pop(f.name) for f in fields(Reading) if f.name in options})
    for name in options:
        if name not in _OF_RANKERS:
            raise OptionError(f"evaluate has no option {name!r}")
        if model.task != "rank":
            raise OptionError(f"{name} applies to a ranker, and this model is a classifier")
    return (_of_ranker if model.task == "rank" else _of_classifier)(model, data, y, how, **options)


def _of_classifier(model: Model, data: Any, y: Any, how: Reading, **_: Any) -> Evaluation:
    tally, labels = Tally(model.classes.names), _FileLabels(model.classes)
    for batch in model.predictor.batches(data, how):
        if batch.chunk is None:
            truth, unseen = _match_array(model.classes, y, len(batch.scores))
        else:
            truth, unseen = labels.match(batch.chunk.labels, batch.spellings)
        tally.add(truth, winners(batch.scores), batch.scores)
        tally.add_unseen_labels(unseen)
        tally.add_values(*model.predictor.count_unseen_values(batch.rows))
    _check_rows(tally.rows)
    return tally.result()


def _of_ranker(
    model: Model, data: Any, y: Any, how: Reading, qid: Any = None, per_file_qids: bool = False,
    memory: Any = None, work_dir: Any = None, **conventions: Any,
) -> RankEvaluation:  # fmt: skip
    from margrave.data.budget import Budget
    from margrave.data.disk import Disk
    from margrave.data.matrix_chunks import checked_grades, column_of
    from margrave.data.queries.index import records_of
    from margrave.options import Options
    from margrave.rank_metrics import Conventions, RankTally

    limits, values = Options(memory=memory, work_dir=work_dir), np.zeros(2, np.int64)
    budget = Budget.of(limits.memory, whole_process=False)
    tally = RankTally(Conventions(**conventions), budget, Disk(limits.work_dir))
    how = replace(how, chunk_bytes=min(how.chunk_bytes, budget.piece_bytes))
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
    return tally.result(float(values[1] / max(values[0], 1)))


def _check_rows(rows: int) -> None:
    if not rows:
        raise DataError("there are no rows to evaluate")


def _match_array(classes: Classes, y: Any, rows: int) -> tuple[np.ndarray, Counter[str]]:
    """As `_FileLabels.match`."""
    truth = classes.match_array(y)
    if len(truth) != rows:
        raise DataError(f"the matrix has {rows} rows but y has {len(truth)} labels")
    return truth, Counter(map(str, np.ravel(y)[truth < 0].tolist()))


class _FileLabels:
    """Matches the labels of a file with a model's classes, as new spellings turn up."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._class_of_spelling = np.empty(0, np.int32)
        self._unseen_names: dict[object, str] = {}

    def match(self, labels: np.ndarray, spellings: list[str]) -> tuple[np.ndarray, Counter[str]]:
        """Each row's class number, and the rows of each label that training never saw."""
        if new := spellings[len(self._class_of_spelling) :]:
            matches = self._classes.match_spellings(new)
            self._class_of_spelling = np.append(self._class_of_spelling, matches)
        truth = self._class_of_spelling[labels]
        unseen: Counter[str] = Counter()
        for label, rows in Counter(labels[truth < 0].tolist()).items():
            unseen[self._first_spelling(spellings[label])] += rows
        return truth, unseen

    def _first_spelling(self, spelling: str) -> str:
        number = None if self._classes.values.dtype.kind == "U" else number_of(spelling)
        return self._unseen_names.setdefault(spelling if number is None else number, spelling)
