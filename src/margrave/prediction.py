"""Applying a model to data, a batch of rows at a time."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from margrave.calibration import has_probabilities, normalised_sigmoids, softmax
from margrave.data import frames
from margrave.data.arrays import check_finite, unchecked_rows
from margrave.data.budget import Budget
from margrave.data.features import IdTable
from margrave.data.sources import expand, is_paths
from margrave.data.table_format import schema_of
from margrave.data.text.reader import CHUNK_BYTES
from margrave.errors import DataError, ModelError, OptionError
from margrave.kernels.best import best_classes
from margrave.kernels.rows import DenseRows, Rows
from margrave.kernels.scoring import Scorer
from margrave.options import SourceOptions
from margrave.threads import available_cores

if TYPE_CHECKING:
    from margrave.data.chunks import Chunk
    from margrave.data.dataset import Shape
    from margrave.data.text.formats import TextFormat
    from margrave.model import Model
    from margrave.progress import Progress

Output = Literal["classes", "scores", "probabilities"]
NUMERIC_TASKS = ("rank", "regress")  # whose models give one number for each row


class Batch(NamedTuple):
    """Scored rows, with what was asked for of their file's text."""

    rows: Rows
    scores: np.ndarray  # [rows, lanes]
    chunk: Chunk | None  # None for a matrix
    spellings: list[str]  # which the chunk's labels index


@dataclass(frozen=True)
class Reading(SourceOptions):
    ignore_id_zero: bool = False
    progress: Progress | None = None
    chunk_bytes: int = CHUNK_BYTES
    cluster: Any = None
    keep: tuple[str, ...] = ()  # the columns of a table that its chunks carry along
    budget: Budget | None = None  # if it is not what `memory` allows a call

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.memory and not self.budget:
            self._set("budget", Budget.of(self.memory, whole_process=False))
        if self.budget:
            self._set("chunk_bytes", min(self.chunk_bytes, self.budget.piece_bytes))

    @cached_property
    def cores(self) -> int:
        threads = self.threads or available_cores()
        return self.budget.reading_threads(threads) if self.budget else threads


class Predictor:
    """A model's weights, laid out for the scoring kernel.

    When most columns have a weight, a feature's id is its place in the table. Otherwise only the
    ids that occurred have a place, and a hash table finds it.
    """

    def __init__(self, model: Model) -> None:
        self._ids, self._width, self._format = model.ids, model.width, model.text_format
        self._task, self._options, self._crossed = model.task, model.options, model.crosses
        self._schema = model.schema
        self._by_id = bool(model.crosses) or _is_by_id(model.width, len(model.ids))
        self._scorer, self._calibration = self._scorer_of(model), model.calibration
        self._model = replace(model, state=None)  # for a cluster; a copy, so there is no cycle

    def _scorer_of(self, model: Model) -> Scorer:
        weights = model.weights
        if model.crosses:
            from margrave.kernels.crosses import BIAS_ID, Bias, CrossScorer

            return CrossScorer(weights, Bias(BIAS_ID, float(model.crosses.bias)))
        if self._by_id and len(model.ids) < model.width:
            weights = np.zeros((model.width, model.lanes), np.float32)
            weights[model.ids] = model.weights
        return Scorer(weights, model.bias + tie_breaks(model))

    def stream(
        self, output: Output, data: Any, with_ids: bool = False, **reading: Any
    ) -> Iterator[tuple[np.ndarray, Chunk | None]]:
        """The class numbers, scores or probabilities of each batch in turn, and its chunk.

        The classes of a multi-label model come as a 0/1 matrix.
        """
        if output == "probabilities":
            self._check_probabilities()
        if (how := Reading(**reading)).cluster is not None:
            from margrave.cluster import scoring

            return scoring.stream(self._model, output, data, with_ids, how)
        convert = self.converter(output)
        wanted = {"query_id": with_ids and "auto", "comments": with_ids, "need_labels": False}
        wanted["multilabel"] = self._task == "multilabel"
        return ((convert(batch.scores), batch.chunk) for batch in self.batches(data, how, **wanted))

    def converter(self, output: Output) -> Callable[[np.ndarray], np.ndarray]:
        """What makes an output of the lanes' scores."""
        if self._task in NUMERIC_TASKS:
            return np.asarray
        if self._task == "multilabel":
            return _OF_LABEL_SETS[output]
        if output != "probabilities":
            return _OF_CLASSES[output]
        if calibration := self._calibration:
            return lambda scores: calibration.probabilities(per_class(scores))
        return probabilities_of(self._options.get("loss"))

    def top(self, data: Any, k: int, **reading: Any) -> np.ndarray:
        """The numbers of each row's k best classes."""
        self.check_top(k)
        batches = self.stream("scores", data, **reading)
        return np.concatenate([best_classes(scores, k) for scores, _ in batches])

    def check_top(self, k: int) -> None:
        if self._task in NUMERIC_TASKS:
            raise ModelError(f"a model for the task {self._task} has no labels to take the top of")
        if not isinstance(k, Integral) or k < 1:
            raise OptionError(f"k must be a whole number, at least 1, not {k!r}")

    def collect(self, output: Output, data: Any, **reading: Any) -> np.ndarray:
        """All of `stream` as one array."""
        pieces = [piece for piece, _ in self.stream(output, data, **reading)]
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    def batches(self, data: Any, how: Reading, **wanted: Any) -> Iterator[Batch]:
        """The one place where any kind of data is scored. `wanted` is for the reader of files."""
        by_name: Any
        if is_paths(data):
            from margrave.data.input_formats import format_of

            text_format = format_of(sources := expand(data), how, self._format)
            batches = self._of_files(sources, text_format, how, wanted)
            by_name = schema_of(text_format)
        else:
            batches, by_name = self._of_matrix(data, how), frames.names_of(data) and self._schema
        hashed = self._format.name == "vw" or self._crossed  # where the ids tell nothing
        if how.ignore_id_zero or hashed or by_name:
            return batches
        return self._refusing_shift(batches, is_paths(data))

    @property
    def has_probabilities(self) -> bool:
        return has_probabilities(self._options)

    def _check_probabilities(self) -> None:
        loss, solver, loop = map(self._options.get, ("loss", "solver", "loop"))
        if not has_probabilities(self._options):
            remedy = ", or train with --calibrate" * (self._task == "classify")
            kind = "a ranker" if self._task == "rank" else loss or f"{solver} with the loop {loop}"
            raise ModelError(
                "probabilities need a model trained with the logistic loss or softmax, "
                f"not {kind}; ask for scores instead{remedy}"
            )

    def _of_files(
        self, sources: list[str], text_format: TextFormat, how: Reading, wanted: dict[str, Any]
    ) -> Iterator[Batch]:
        from margrave.data.inputs import open_paths

        reader = open_paths(
            sources,
            text_format,
            threads=how.cores,
            chunk_bytes=how.chunk_bytes,
            on_progress=how.progress and how.progress.reading,
            **wanted,
        )
        for chunk in reader:
            yield Batch(chunk.rows, self._scores(chunk.rows, how.cores), chunk, reader.spellings)

    def _of_matrix(self, matrix: Any, how: Reading) -> Iterator[Batch]:
        schema = self._schema and self._schema.asked(how)
        rows, width = unchecked_rows(frames.features_of(matrix, schema), how.cores)
        if width != self._width:
            raise DataError(
                f"the matrix has {width} columns but the model has {self._width}, so its columns "
                "may be shifted (scikit-learn's SVMlight loader shifts ids by one); pass the "
                f"file's path instead, or margrave.load_svmlight(path, n_features={self._width})"
            )
        scores = self._scores(rows, how.cores, width)
        # A value that is not finite spoils its row's scores, which saves a reading of the matrix.
        if self._crossed or not self._by_id or not np.isfinite(scores[:, 0]).all():
            check_finite(rows, how.cores)
        yield Batch(rows, scores, None, [])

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

    def _scores(self, rows: Rows, threads: int, width: int = 1 << 32) -> np.ndarray:
        if self._by_id:
            return self._scorer.scores(rows, threads, width)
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

    def count_unseen_values(self, rows: Rows) -> tuple[int, int]:
        """The non-zero values, and those of them whose id has no weight."""
        total = int(np.count_nonzero(rows.values))
        if self._crossed:
            return total, 0
        if isinstance(rows, DenseRows):
            return total, int(np.count_nonzero(np.delete(rows.values, self._ids, axis=1)))
        return total, int(np.count_nonzero(rows.values[self._places(rows.ids) == len(self._ids)]))


def scoring_bytes(shape: Shape, width: int, lanes: int, chunk_bytes: int = CHUNK_BYTES) -> int:
    """About what scoring takes, on text like the training data."""
    batch_rows = min(shape.rows, chunk_bytes // (2 + 6 * shape.entries // shape.rows))
    return weight_bytes(shape.features, width, lanes) + 8 * lanes * batch_rows


def weight_bytes(features: int, width: int, lanes: int) -> int:
    """About what a model and its predictor take."""
    places = width if _is_by_id(width, features) else features
    return 4 * lanes * features + 12 * lanes * places + 64 * features


def _is_by_id(width: int, ids: int) -> bool:
    return width <= 2 * ids + 1024


def tie_breaks(model: Model) -> np.ndarray:
    """Additions to the bias that change only scores of 0, and so settle ties as LIBLINEAR does.

    Of the labels that its model lists, it prefers the second of two, and the first of more.
    """
    order = model.options.get("label_order")
    steps = 0 if not order else order[1:] if model.lanes == 1 else -np.argsort(order)
    return np.asarray(steps, np.float32) * np.finfo(np.float32).tiny


def winners(scores: np.ndarray) -> np.ndarray:
    """Each row's class number. A tie goes to the first class."""
    return (scores[:, 0] > 0).astype(np.intp) if scores.shape[1] == 1 else scores.argmax(axis=1)


def per_class(scores: np.ndarray) -> np.ndarray:
    return np.hstack([0 - scores, scores]) if scores.shape[1] == 1 else scores


def _probabilities(scores: np.ndarray) -> np.ndarray:
    return normalised_sigmoids(per_class(scores))


def probabilities_of(loss: str | None) -> Callable[[np.ndarray], np.ndarray]:
    """What makes probabilities of the scores of a classifier that has no calibration."""
    return _softmax if loss == "softmax" else _probabilities


def _softmax(scores: np.ndarray) -> np.ndarray:
    return softmax(per_class(scores).copy())[0]


def _sigmoids(scores: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", under="ignore"):
        return 1 / (1 + np.exp(-scores))


def _indicator(scores: np.ndarray) -> np.ndarray:
    return (scores > 0).view(np.int8)


_Converters = dict[Output, Callable[[np.ndarray], np.ndarray]]
_OF_CLASSES: _Converters = {
    "classes": winners,
    "scores": per_class,
}
_OF_LABEL_SETS: _Converters = {
    "classes": _indicator,
    "scores": np.asarray,
    "probabilities": _sigmoids,
}


def _count_id_zero(rows: Rows) -> int:
    first_column = rows.values[:, :1] if isinstance(rows, DenseRows) else rows.values[rows.ids == 0]
    return int(np.count_nonzero(first_column))
