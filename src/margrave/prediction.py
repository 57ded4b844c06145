"""Applying a model to data, a batch of rows at a time."""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from margrave.data.arrays import as_rows
from margrave.data.features import IdTable
from margrave.data.labels import Classes, number_of
from margrave.data.reading import CHUNK_BYTES
from margrave.data.sources import expand, is_paths
from margrave.errors import DataError, ModelError, OptionError
from margrave.kernels.rows import DenseRows, Rows
from margrave.kernels.scoring import Scorer
from margrave.threads import available_cores

if TYPE_CHECKING:
    from margrave.data.dataset import Shape
    from margrave.metrics import Evaluation
    from margrave.model import Model
    from margrave.progress import Progress

Output = Literal["classes", "scores", "probabilities"]


class Batch(NamedTuple):
    rows: Rows
    truth: np.ndarray | None = None  # each row's class number, negative if training never saw it
    unseen_labels: dict[str, int] | None = None  # rows by label


@dataclass(frozen=True)
class _Reading:
    threads: int | None = None
    format: str | None = None
    ignore_id_zero: bool = False
    progress: Progress | None = None

    def __post_init__(self) -> None:
        if self.threads is not None and self.threads < 1:
            raise OptionError(f"threads must be at least 1, not {self.threads}")

    @cached_property
    def cores(self) -> int:
        return self.threads or available_cores()


class Predictor:
    """A model's weights, laid out for the scoring kernel.

    When most columns have a weight, a feature's id is its place in the table. Otherwise only the
    ids that occurred have a place, and a hash table finds it.
    """

    def __init__(self, model: Model) -> None:
        self._classes, self._ids, self._width = model.classes, model.ids, model.width
        self._loss, self._format = model.options.get("loss"), model.text_format
        self._by_id = _is_by_id(model.width, len(model.ids))
        weights = model.weights
        if self._by_id and len(model.ids) < model.width:
            weights = np.zeros((model.width, model.lanes), np.float32)
            weights[model.ids] = model.weights
        self._scorer = Scorer(weights, model.bias)

    def stream(self, output: Output, data: Any, **reading: Any) -> Iterator[np.ndarray]:
        """The class numbers, scores or probabilities of each batch in turn."""
        if output == "probabilities" and self._loss != "logistic":
            raise ModelError(
                f"probabilities need a model trained with the logistic loss, not {self._loss}; "
                "ask for scores instead"
            )
        convert = {"classes": _winners, "scores": _per_class, "probabilities": _probabilities}
        how = _Reading(**reading)
        batches = self._checked_batches(data, None, False, how)
        return (convert[output](self._scores(batch.rows, how.cores)) for batch in batches)

    def collect(self, output: Output, data: Any, **reading: Any) -> np.ndarray:
        """All of `stream` as one array."""
        pieces = list(self.stream(output, data, **reading))
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def evaluate(self, data: Any, y: Any = None, **reading: Any) -> Evaluation:
        from margrave.metrics import Tally

        if y is None and isinstance(data, tuple) and len(data) == 2 and not is_paths(data):
            data, y = data
        how = _Reading(**reading)
        tally = Tally(self._classes.names)
        for batch in self._checked_batches(data, y, True, how):
            assert batch.truth is not None
            scores = self._scores(batch.rows, how.cores)
            tally.add(batch.truth, _winners(scores), scores)
            tally.add_unseen_labels(batch.unseen_labels or {})
            tally.add_values(*self._count_unseen_values(batch.rows))
        if not tally.rows:
            raise DataError("there are no rows to evaluate")
        return tally.result()

    def _checked_batches(self, data: Any, y: Any, labelled: bool, how: _Reading) -> Iterator[Batch]:
        batches = self._batches(data, y, labelled, how)
        hashed = self._format.name == "vw"  # where any id is as likely as another
        return (
            batches
            if how.ignore_id_zero or hashed
            else self._refusing_shift(batches, is_paths(data))
        )

    def _batches(self, data: Any, y: Any, labelled: bool, how: _Reading) -> Iterator[Batch]:
        """The one place where any kind of data becomes rows."""
        if not is_paths(data):
            yield self._matrix_batch(data, y, labelled, how.cores)
            return
        if y is not None:
            raise DataError("files carry their own labels; pass y only with a matrix")
        from margrave.data.inputs import format_of, open_paths

        sources = expand(data)
        reader = open_paths(
            sources,
            format_of(sources, how.format, remembered=self._format),
            threads=how.cores,
            need_labels=labelled,
            on_progress=how.progress and how.progress.reading,
        )
        labels = _FileLabels(self._classes)
        for chunk in reader:
            matched = labels.match(chunk.labels, reader.spellings) if labelled else ()
            yield Batch(chunk.rows, *matched)

    def _matrix_batch(self, matrix: Any, y: Any, labelled: bool, threads: int) -> Batch:
        rows, width = as_rows(matrix, threads)
        if width != self._width:
            raise DataError(
                f"the matrix has {width} columns but the model has {self._width}, so its columns "
                "may be shifted (scikit-learn's SVMlight loader shifts ids by one); pass the "
                f"file's path instead, or margrave.load_svmlight(path, n_features={self._width})"
            )
        if not labelled:
            return Batch(rows)
        if y is None:
            raise DataError("evaluating a matrix needs its labels: pass (X, y)")
        truth = self._classes.match_array(y)
        if len(truth) != rows.size():
            raise DataError(f"the matrix has {rows.size()} rows but y has {len(truth)} labels")
        strangers = Counter(np.ravel(y)[truth < 0].tolist())
        return Batch(rows, truth, {str(label): count for label, count in strangers.items()})

    def _refusing_shift(self, batches: Iterator[Batch], from_files: bool) -> Iterator[Batch]:
        """Pass batches on, unless most rows use id 0 and training never did.

        A matrix of the right width only gets a warning, as its first column may be a rare feature.
        """
        trained_on_id_zero = len(self._ids) and self._ids[0] == 0
        rows = rows_with_id_zero = 0
        for batch in batches:
            if not trained_on_id_zero:
                rows += batch.rows.size()
                rows_with_id_zero += _count_id_zero(batch.rows)
            if rows_with_id_zero > max(rows / 2, 1):
                cause = (
                    "most rows use id 0, which the training data never did, so the columns are "
                    "probably shifted by one, as scikit-learn's SVMlight loader and dumper do; "
                )
                if from_files:
                    raise DataError(
                        f"{cause}write the file with zero_based=False, or pass --ignore-id-zero "
                        "(ignore_id_zero=True) if its ids are right"
                    )
                remedy = "pass the file's path, or ignore_id_zero=True if the columns are right"
                warnings.warn(cause + remedy, stacklevel=2)
            yield batch

    def _scores(self, rows: Rows, threads: int) -> np.ndarray:
        if self._by_id:
            return self._scorer.scores(rows, threads)
        if isinstance(rows, DenseRows):
            return self._scorer.scores(DenseRows(rows.values.take(self._ids, axis=1)), threads)
        return self._scorer.scores(rows._replace(ids=self._places(rows.ids)), threads)

    @cached_property
    def _id_table(self) -> IdTable:
        return IdTable(self._ids)

    def _places(self, ids: np.ndarray) -> np.ndarray:
        """Each id's place among the model's ids; one past the end if it has none."""
        places = np.empty_like(ids)
        self._id_table.find(ids, places, len(self._ids))
        return places

    def _count_unseen_values(self, rows: Rows) -> tuple[int, int]:
        """The non-zero values, and those of them whose id has no weight."""
        total = int(np.count_nonzero(rows.values))
        if isinstance(rows, DenseRows):
            return total, int(np.count_nonzero(np.delete(rows.values, self._ids, axis=1)))
        return total, int(np.count_nonzero(rows.values[self._places(rows.ids) == len(self._ids)]))


def scoring_bytes(shape: Shape, width: int, lanes: int) -> int:
    """About what a model and its predictor take, on text like the training data."""
    places = width if _is_by_id(width, shape.features) else shape.features
    batch_rows = min(shape.rows, CHUNK_BYTES // (2 + 6 * shape.entries // shape.rows))
    weights = 4 * lanes * shape.features + 12 * lanes * places + 64 * shape.features
    return weights + 8 * lanes * batch_rows


def _is_by_id(width: int, ids: int) -> bool:
    return width <= 2 * ids + 1024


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


def _winners(scores: np.ndarray) -> np.ndarray:
    """Each row's class number. A tie goes to the first class."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def _per_class(scores: np.ndarray) -> np.ndarray:
    return np.hstack([0 - scores, scores]) if scores.shape[1] == 1 else scores


def _probabilities(scores: np.ndarray) -> np.ndarray:
    """Each class's sigmoid, scaled to sum to one, as in LIBLINEAR.

    1/(eᵐ + eᵐ⁻ˢ) is the sigmoid of s times e⁻ᵐ. Taking m = min(best score, 0) keeps a row's sum
    from underflowing when every score is far below zero.
    """
    scores = _per_class(scores)
    shift = np.minimum(scores.max(axis=1, keepdims=True), 0)
    with np.errstate(over="ignore", under="ignore"):
        sigmoids = 1 / (np.exp(shift) + np.exp(shift - scores))
        return sigmoids / sigmoids.sum(axis=1, keepdims=True)


def _count_id_zero(rows: Rows) -> int:
    first_column = rows.values[:, :1] if isinstance(rows, DenseRows) else rows.values[rows.ids == 0]
    return int(np.count_nonzero(first_column))
