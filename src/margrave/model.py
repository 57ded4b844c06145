"""A trained linear model, and the certificate of how close it is to the optimum."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

import numpy as np

from margrave.calibration import Calibration
from margrave.data.text.formats import TextFormat
from margrave.errors import ModelError
from margrave.options import JOINT_LOSSES, MOST_CROSS_BITS, TASKS
from margrave.serving import Server

if TYPE_CHECKING:
    from margrave.data.labels import Classes
    from margrave.files import PathLike
    from margrave.prediction import Predictor
    from margrave.progress import Progress


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What training proved: each lane's objective and relative duality gap.

    Solvers that prove nothing leave those None, and give their own `figures`.
    """

    solver: str
    rows: int
    passes: int
    objectives: np.ndarray | None = None
    gaps: np.ndarray | None = None
    converged: bool | None = None
    figures: dict[str, float] = field(default_factory=dict)  # such as progressive_loss
    # How the run went. These are not saved, so that equal runs give equal files.
    seconds: float | None = None
    out_of_core: bool | None = None
    bytes_read: int | None = None  # of stores and working files
    bytes_written: int | None = None

    @property
    def objective(self) -> float | None:
        """The objective, summed over the lanes."""
        return None if self.objectives is None else float(self.objectives.sum())

    @property
    def gap(self) -> float | None:
        """The worst lane's gap."""
        return None if self.gaps is None else float(self.gaps.max())

    def summary(self) -> dict[str, Any]:
        proved = ("solver", "rows", "passes", "objective", "gap", "converged")
        run = ("seconds", "out_of_core", "bytes_read", "bytes_written")
        return {name: getattr(self, name) for name in proved + run} | self.figures

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.summary().items())
        return f"Certificate({fields})"


class Reading(TypedDict, total=False):
    threads: int | None
    format: str | None
    ignore_id_zero: bool
    progress: Progress | None
    cluster: Any


class Crosses(NamedTuple):
    """Rows are scored by their hashed cross products, whose 2^bits slots are the model's ids."""

    bits: int
    bias: bool  # whether a constant feature of 1 is among the factors


class State(NamedTuple):
    """What the online solver needs to go on. Arrays by feature have the bias first, then `ids`."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A linear classifier or ranker. `margrave.train` and `margrave.load` return one.

    A lane is one binary problem. Two classes make one lane, whose positive side is the second
    class; more classes make one lane each. A ranker has one lane, and no classes.

    Methods that take `data` accept paths, which stream, a NumPy or SciPy matrix of `width` columns,
    or a frame, in which `columns` are found by name. They also take `threads` (all cores by
    default), the `format` of text if it is not the model's, `ignore_id_zero`, which accepts
    data whose columns look shifted by one, and a `cluster`, as `train` does.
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
    columns: tuple[str, ...] | None = None  # their names, if the training data had any
    calibration: Calibration | None = None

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

    def named(self, columns: tuple[str, ...] | None) -> Model:
        """The model with these names for its columns, if there is one for each."""
        return replace(self, columns=columns) if columns and len(columns) == self.width else self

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
        return found if self.task == "multilabel" else self.classes.values[found]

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
        """
        from margrave.evaluation import evaluate

        return evaluate(self, data, y, **options)

    def save(self, path: PathLike, state: bool = True) -> None:
        """Write the model atomically: after a failure, an older file is still whole.

        `state=False` leaves out what the online solver needs to resume.
        """
        from margrave import model_file

        header: dict[str, Any] = {
            "task": self.task,
            "classes": self.classes.to_json(),
            "width": int(self.width),
            "text_format": asdict(self.text_format),
            "options": self.options,
            "certificate": None,
        }
        parts: dict[str, Any] = {"ids": self.ids, "weights": self.weights, "bias": self.bias}
        if proof := self.certificate:
            saved = "solver", "rows", "passes", "converged", "figures"
            header["certificate"] = {name: getattr(proof, name) for name in saved}
            parts |= {"objectives": proof.objectives, "gaps": proof.gaps}
        parts = {
            k: np.asarray(part, _PART_TYPES[k]) for k, part in parts.items() if part is not None
        }
        mostly_zeros = self.options.get("gravity") or self.options.get("penalty", "l2") != "l2"
        packed = set(parts) if mostly_zeros else set()
        if self.columns is not None:
            header["columns"] = self.columns
        if self.calibration:
            header["calibration"] = self.calibration.to_json()
        if self.crosses:
            header["crosses"] = self.crosses._asdict()
        if state and self.state:
            header["state"] = self.state.header
            parts |= {_STATE + name: array for name, array in sorted(self.state.arrays.items())}
        model_file.write(path, header, parts, packed)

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


_PART_TYPES = {"ids": "<u4", "weights": "<f4", "bias": "<f4", "objectives": "<f8", "gaps": "<f8"}
_STATE = "state/"


def load(path: PathLike, state: bool = True) -> Model:
    """Read a model of Margrave's, with any `state` for resuming, or one of LIBLINEAR's."""
    from margrave import model_file

    header, parts = model_file.read(
        path, lambda name: name in _PART_TYPES or (state and name.startswith(_STATE))
    )
    if header.get("task", "classify") not in TASKS:
        raise ModelError(f"{path} is a model for the task {header['task']!r}; upgrade Margrave")
    try:
        return _assemble(header, parts)
    except KeyError as error:
        raise model_file.damaged(path, f"{error} is missing") from error
    except (TypeError, ValueError) as error:
        raise model_file.damaged(path, error) from error


def _assemble(header: dict[str, Any], parts: dict[str, np.ndarray]) -> Model:
    """Build a model from a file's contents. Kernels check no bounds, so trust no shape."""
    from margrave.data.labels import Classes, lane_count

    arrays = {name.removeprefix(_STATE): parts.pop(name) for name in set(parts) - set(_PART_TYPES)}
    state = State(dict(header["state"]), arrays) if arrays else None
    classes = Classes.from_json(header["classes"])
    ids, width = parts["ids"], int(header["width"])
    task = header.get("task", "classify")
    if (task in ("rank", "regress")) != (len(classes) == 0):
        raise ValueError("the classes do not suit the task")
    lanes = lane_count(len(classes), task)
    shapes = {"ids": (ids.size,), "weights": (ids.size, lanes)}
    if header["options"].get("loss") in JOINT_LOSSES:
        shapes |= {"objectives": (1,), "gaps": (1,)}
    for name, part in parts.items():
        if part.dtype != _PART_TYPES[name] or part.shape != shapes.get(name, (lanes,)):
            raise ValueError(f"{name} has the wrong type or shape")
    crosses = Crosses(**header["crosses"]) if "crosses" in header else None
    if crosses and not (0 < crosses.bits <= MOST_CROSS_BITS and ids.size == 1 << crosses.bits):
        raise ValueError("the weights do not fill the slots of the cross products")
    least_width = int(ids[-1]) + 1 if ids.size and not crosses else 0
    if np.any(ids[1:] <= ids[:-1]) or not least_width <= width <= 2**32:
        raise ValueError("the ids are out of order or beyond the width")
    certificate = None
    if proof := header["certificate"]:
        proved = proof["converged"] is not None
        certificate = Certificate(
            proof["solver"],
            int(proof["rows"]),
            int(proof["passes"]),
            parts["objectives"] if proved else None,
            parts["gaps"] if proved else None,
            proof["converged"],
            dict(proof.get("figures", {})),
        )
    weights, bias = np.ascontiguousarray(parts["weights"]), parts["bias"]
    options, text_format = dict(header["options"]), TextFormat(**header.get("text_format", {}))
    columns = tuple(map(str, header["columns"])) if "columns" in header else None
    if columns is not None and len(columns) != width:
        raise ValueError("the names of the columns do not suit the width")
    calibration = Calibration.from_json(header.get("calibration"), len(classes))
    extras = text_format, state, crosses, columns, calibration
    model = Model(classes, width, ids, weights, bias, options, certificate, *extras)
    if model.task != task:
        raise ValueError("the options do not suit the task")
    return model
