"""A trained linear model."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

import numpy as np

from margrave.calibration import Calibration
from margrave.data.schema import Schema
from margrave.data.table_format import TableFormat, schema_of
from margrave.data.text.formats import TextFormat
from margrave.errors import ModelError
from margrave.model_parts import Certificate, Crosses, State
from margrave.serving import Server

if TYPE_CHECKING:
    from margrave.data.labels import Classes
    from margrave.files import PathLike
    from margrave.prediction import Predictor
    from margrave.progress import Progress


class Reading(TypedDict, total=False):
    threads: int | None
    memory: int | str | None
    format: str | None
    missing: str | None
    delimiter: str | None
    decimal: str | None
    skip_rows: int | None
    encoding: str | None
    ignore_id_zero: bool
    progress: Progress | None
    cluster: Any


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A linear classifier or ranker. `margrave.train` and `margrave.load` return one.

    A lane is one binary problem. Two classes make one lane, whose positive side is the second
    class; more classes make one lane each. A ranker has one lane, and no classes.

    Methods that take `data` accept paths, which stream, a NumPy or SciPy matrix of `width` columns,
    or a frame. The columns of frames and tables are found by name. They also take `threads` (all
    cores by default), `memory`, the `format` of files if it is not the model's, the options of CSV,
    `ignore_id_zero`, which accepts data whose columns look shifted by one, and a `cluster`.
    """

    classes: Classes
    width: int  # the columns of the training data
    ids: np.ndarray  # uint32, sorted: the columns that were not all zero
    weights: np.ndarray  # float32[len(ids), lanes]
    bias: np.ndarray  # float32[lanes]
    options: dict[str, Any]
    certificate: Certificate | None
    text_format: TextFormat = field(default_factory=TextFormat)
    state: State | None = None
    crosses: Crosses | None = None
    calibration: Calibration | None = None

    def __post_init__(self) -> None:
        if self.schema and self.schema.label is not None and self.task == "classify":
            object.__setattr__(self, "classes", self.classes.with_booleans())

    @classmethod
    def ranker(cls, *parts: Any) -> Model:
        """A model of the fields after `classes`."""
        from margrave.data.labels import Classes

        return cls(Classes((), np.empty(0)), *parts)

    @property
    def task(self) -> str:
        if (task := self.options.get("task")) in ("multilabel", "regress"):
            return task
        return "classify" if len(self.classes) else "rank"

    @property
    def lanes(self) -> int:
        return len(self.bias)

    @property
    def schema(self) -> Schema | None:
        """How named columns make the features, if the training data had names."""
        schema = schema_of(self.text_format)
        return schema if schema and schema.width == self.width else None

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The name of each feature, if they have any. A category's is `column=category`."""
        return self.schema.features if self.schema else None

    def named(self, columns: Schema | tuple[str, ...] | None) -> Model:
        """The model with these columns, if it has none and they make its features."""
        schema = Schema(columns) if isinstance(columns, tuple) else columns
        if self.schema or not schema or schema.width != self.width:
            return self
        return replace(self, text_format=TableFormat(schema=schema))

    def coefficients(self, sparse: bool = False) -> Any:
        """The weights by column, [lanes, width], laid out as scikit-learn's `coef_`.

        `sparse` gives a SciPy CSR array, whose size does not depend on the width.
        """
        if self.crosses:
            raise ModelError("the weights of cross products are by hashed slot; see `weights`")
        if sparse:
            from scipy.sparse import csr_array

            offsets = np.arange(self.lanes + 1) * len(self.ids)
            columns = np.tile(self.ids.astype(np.int64), self.lanes)
            return csr_array((self.weights.T.flatten(), columns, offsets), (self.lanes, self.width))
        by_column = np.zeros((self.lanes, self.width), np.float32)
        by_column[:, self.ids] = self.weights.T
        return by_column

    def predict(self, data: Any, **reading: Unpack[Reading]) -> np.ndarray:
        """Each row's label, target or rank score.

        A multi-label model gives a 0/1 matrix of int8, [rows, classes].
        """
        if not self.classes:
            return self.scores(data, **reading)
        found = self.predictor.collect("classes", data, **reading)
        return found if self.task == "multilabel" else self.classes.values.take(found)

    def top(self, data: Any, k: int, **reading: Unpack[Reading]) -> np.ndarray:
        """Each row's k best labels, the best first, as [rows, k]; all, if there are fewer."""
        return self.classes.values[self.predictor.top(data, k, **reading)]

    def scores(self, data: Any, **reading: Unpack[Reading]) -> np.ndarray:
        """w·x + b as [rows, classes]. With two classes, the first column is minus the second.

        A ranker or a regressor gives one score for each row.
        """
        scores = self.predictor.collect("scores", data, **reading)
        return scores if self.classes else scores[:, 0]

    def probabilities(self, data: Any, **reading: Unpack[Reading]) -> np.ndarray:
        """A logistic, softmax or calibrated model's probabilities as [rows, classes].

        Each row sums to one, except in a multi-label model, whose labels are independent.
        """
        return self.predictor.collect("probabilities", data, **reading)

    def predict_one(self, row: Any) -> Any:
        """One row's label, list of labels or score, as a plain Python value.

        The row is a dict of values by id or by column name, or an array. See docs/serving.md.
        """
        return self.server.prediction(row)

    def scores_one(self, row: Any) -> Any:
        """What `scores` gives for one row, which is given as for `predict_one`."""
        return self.server.scores(row)

    def evaluate(self, data: Any, y: Any = None, **options: Any) -> Any:
        """Compare predictions with the labels of paths, of `(X, y)`, or of X with `y`.

        A classifier gives an `Evaluation`, a regressor a `RegressionEvaluation`, and a multi-label
        model a `MultilabelEvaluation`, with precision at each `k`. A ranker gives a
        `RankEvaluation`, and also takes a matrix's `qid`, `per_file_qids`, the conventions `k`,
        `gain` and `empty_queries`. `memory` and `work_dir` serve to bring each query's rows
        together, or to sort a classifier's scores for AUC.
        `label` and `qid` may name other columns of a table or a frame than training did.
        """
        from margrave.evaluation import evaluate

        return evaluate(self, data, y, **options)

    def save(self, path: PathLike, state: bool = True) -> None:
        """Write the model atomically: after a failure, an older file is still whole.

        `state=False` leaves out what the online solver needs to resume.
        """
        from margrave import model_contents

        model_contents.save(self, path, state)

    def export(
        self, path: PathLike, format: str, *, shift: bool = False, number_labels: bool = False,
        sparse: bool = False,
    ) -> None:  # fmt: skip
        """Write the model for "liblinear", "sofia" or "onnx", or raise ModelError.

        `shift` adds 1 to every id, `number_labels` makes LIBLINEAR's labels 0, 1, 2, ..., and a
        `sparse` ONNX graph takes ids and values in place of a matrix.
        """
        from margrave.exchange.export import export

        export(self, path, format, shift, number_labels, sparse)

    @cached_property
    def predictor(self) -> Predictor:
        """The weights laid out for the scoring kernel, built on first use."""
        from margrave.prediction import Predictor

        return Predictor(self)

    @property
    def server(self) -> Server:
        """The scorer of single rows. A `cached_property` has a lock, which a fork could inherit."""
        return vars(self).get("_server") or vars(self).setdefault("_server", Server(self))

    def __getstate__(self) -> dict[str, Any]:
        return {k: value for k, value in vars(self).items() if k not in ("predictor", "_server")}

    def __repr__(self) -> str:
        kinds = {"rank": "ranker", "regress": "regressor", "multilabel": "{} labels"}
        kind = kinds.get(self.task, "{} classes").format(len(self.classes))
        name = "loss" if "loss" in self.options else "solver"
        return f"<Model: {kind}, width {self.width}, {name} {self.options.get(name)}>"


def load(path: PathLike, state: bool = True) -> Model:
    """Read a model of Margrave's, with any `state` for resuming, or one of LIBLINEAR's."""
    from margrave import model_contents

    return Model(**model_contents.load(path, state))
