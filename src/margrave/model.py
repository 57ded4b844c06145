"""A trained linear model, and the certificate of how close it is to the optimum."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from margrave.errors import ModelError

if TYPE_CHECKING:
    from margrave.data.labels import Classes
    from margrave.files import PathLike
    from margrave.metrics import Evaluation
    from margrave.prediction import Predictor


@dataclass(frozen=True, eq=False, repr=False)
class Certificate:
    """What training proved: each lane's objective and relative duality gap."""

    solver: str
    rows: int
    passes: int
    objectives: np.ndarray
    gaps: np.ndarray
    converged: bool
    # How the run went. These are not saved, so that equal runs give equal files.
    seconds: float | None = None
    out_of_core: bool | None = None
    bytes_read: int | None = None  # of stores and working files
    bytes_written: int | None = None

    @property
    def objective(self) -> float:
        """The objective, summed over the lanes."""
        return float(self.objectives.sum())

    @property
    def gap(self) -> float:
        """The worst lane's gap."""
        return float(self.gaps.max())

    def summary(self) -> dict[str, Any]:
        proved = ("solver", "rows", "passes", "objective", "gap", "converged")
        run = ("seconds", "out_of_core", "bytes_read", "bytes_written")
        return {name: getattr(self, name) for name in proved + run}

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.summary().items())
        return f"Certificate({fields})"


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A linear classifier. `margrave.train` and `margrave.load` return one.

    A lane is one binary problem. Two classes make one lane, whose positive side is the second
    class; more classes make one lane each.

    Methods that take `data` accept SVMlight paths, which stream, or a NumPy or SciPy matrix of
    `width` columns. They also take `threads` (all cores by default), and `ignore_id_zero`, which
    accepts data whose columns look shifted by one.
    """

    classes: Classes
    width: int  # the columns of the training data
    ids: np.ndarray  # uint32, sorted: the columns that were not all zero
    weights: np.ndarray  # float32[len(ids), lanes]
    bias: np.ndarray  # float32[lanes]
    options: dict[str, Any]
    certificate: Certificate | None

    @property
    def lanes(self) -> int:
        return len(self.bias)

    def coefficients(self, sparse: bool = False) -> Any:
        """The weights by column, [lanes, width], laid out as scikit-learn's `coef_`.

        `sparse` gives a SciPy CSR array, whose size does not depend on the width.
        """
        if sparse:
            from scipy.sparse import csr_array

            offsets = np.arange(self.lanes + 1) * len(self.ids)
            columns = np.tile(self.ids.astype(np.int64), self.lanes)
            return csr_array((self.weights.T.flatten(), columns, offsets), (self.lanes, self.width))
        by_column = np.zeros((self.lanes, self.width), np.float32)
        by_column[:, self.ids] = self.weights.T
        return by_column

    def predict(
        self, data: Any, *, threads: int | None = None, ignore_id_zero: bool = False
    ) -> np.ndarray:
        """Each row's label."""
        winners = self.predictor.collect("classes", data, threads, ignore_id_zero)
        return self.classes.values[winners]

    def scores(
        self, data: Any, *, threads: int | None = None, ignore_id_zero: bool = False
    ) -> np.ndarray:
        """w·x + b as [rows, classes]. With two classes, the first column is minus the second."""
        return self.predictor.collect("scores", data, threads, ignore_id_zero)

    def probabilities(
        self, data: Any, *, threads: int | None = None, ignore_id_zero: bool = False
    ) -> np.ndarray:
        """A logistic model's probabilities as [rows, classes]. Each row sums to one."""
        return self.predictor.collect("probabilities", data, threads, ignore_id_zero)

    def evaluate(
        self, data: Any, y: Any = None, *, threads: int | None = None, ignore_id_zero: bool = False
    ) -> Evaluation:
        """Compare predictions with the labels of paths, of `(X, y)`, or of X with `y`."""
        return self.predictor.evaluate(data, y, threads, ignore_id_zero)

    def save(self, path: PathLike) -> None:
        """Write the model atomically: after a failure, an older file is still whole."""
        from margrave import model_file

        header = {
            "task": "classify",
            "classes": self.classes.to_json(),
            "width": int(self.width),
            "options": self.options,
            "certificate": None,
        }
        parts = {"ids": self.ids, "weights": self.weights, "bias": self.bias}
        if proof := self.certificate:
            header["certificate"] = {
                "solver": proof.solver,
                "rows": int(proof.rows),
                "passes": int(proof.passes),
                "converged": bool(proof.converged),
            }
            parts |= {"objectives": proof.objectives, "gaps": proof.gaps}
        typed = {name: np.asarray(part, _PART_TYPES[name]) for name, part in parts.items()}
        model_file.write(path, header, typed)

    @cached_property
    def predictor(self) -> Predictor:
        """The weights laid out for the scoring kernel, built on first use."""
        from margrave.prediction import Predictor

        return Predictor(self)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "predictor"}

    def __repr__(self) -> str:
        loss = self.options.get("loss")
        return f"<Model: {len(self.classes.names)} classes, width {self.width}, loss {loss}>"


_PART_TYPES = {"ids": "<u4", "weights": "<f4", "bias": "<f4", "objectives": "<f8", "gaps": "<f8"}


def load(path: PathLike) -> Model:
    """Read a model that `Model.save` or `margrave train` wrote."""
    from margrave import model_file

    header, parts = model_file.read(path, _PART_TYPES)
    if header.get("task", "classify") != "classify":
        raise ModelError(f"{path} is a model for the task {header['task']!r}; upgrade Margrave")
    try:
        return _assemble(header, parts)
    except KeyError as error:
        raise model_file.damaged(path, f"{error} is missing") from error
    except (TypeError, ValueError) as error:
        raise model_file.damaged(path, error) from error


def _assemble(header: dict[str, Any], parts: dict[str, np.ndarray]) -> Model:
    """Build a model from a file's contents. Kernels check no bounds, so trust no shape."""
    from margrave.data.labels import Classes

    classes = Classes.from_json(header["classes"])
    ids, width = parts["ids"], int(header["width"])
    lanes = 1 if len(classes.names) == 2 else len(classes.names)
    shapes = {"ids": (ids.size,), "weights": (ids.size, lanes)}
    for name, part in parts.items():
        if part.dtype != _PART_TYPES[name] or part.shape != shapes.get(name, (lanes,)):
            raise ValueError(f"{name} has the wrong type or shape")
    least_width = int(ids[-1]) + 1 if ids.size else 0
    if np.any(ids[1:] <= ids[:-1]) or not least_width <= width <= 2**32:
        raise ValueError("the ids are out of order or beyond the width")
    certificate = None
    if proof := header["certificate"]:
        certificate = Certificate(
            proof["solver"],
            int(proof["rows"]),
            int(proof["passes"]),
            parts["objectives"],
            parts["gaps"],
            bool(proof["converged"]),
        )
    weights = np.ascontiguousarray(parts["weights"])
    return Model(classes, width, ids, weights, parts["bias"], dict(header["options"]), certificate)
