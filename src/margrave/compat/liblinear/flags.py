"""The flags of LIBLINEAR's `train`, as Margrave's options."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from margrave.data.inputs import open_paths
from margrave.data.sources import expand, stored_size
from margrave.errors import OptionError
from margrave.exchange.liblinear_files import SOLVERS
from margrave.options import Options

# LIBLINEAR bounds a gradient or a violation by -e, which says little of the objective. For each -s:
# the default -e, a relative gap at the low end of what LIBLINEAR then leaves on real data, and
# the power of -e by which that shrinks, which is 2 where the loss is smooth.
_STOPPING = {
    0: (0.01, 1e-6, 2),
    1: (0.1, 1e-6, 2),
    2: (0.01, 1e-6, 2),
    3: (0.1, 2e-5, 1),
    4: (0.1, 1e-4, 1),
    5: (0.01, 1e-5, 2),
    6: (0.01, 1e-5, 2),
    7: (0.1, 1e-7, 2),
    11: (1e-4, 1e-8, 2),
    12: (0.1, 1e-5, 2),
    13: (0.1, 1e-3, 1),
}
_LEAST_GAP = {1: 1e-6, 2: 1e-9}  # by that power: about what float32 weights can prove
_FREE_BIAS_SOLVERS = (0, 2, 5, 6, 11)
_FREE_BIAS_SCALE = 1e4  # divides the bias's penalty by 1e8, or by 1e4 under L1


@dataclass(frozen=True)
class Flags:
    solver: int = 1  # -s
    cost: float | None = None  # -c
    epsilon: float | None = None  # -p
    eps: float | None = None  # -e
    bias: float = -1.0  # -B
    free_bias: bool = False  # -R
    weights: Sequence[tuple[int, float]] = ()  # -w
    folds: int | None = None  # -v

    def __post_init__(self) -> None:
        if self.solver == 21:
            raise OptionError("-s 21, the one-class SVM, is not supported; train it with LIBLINEAR")
        if self.solver not in SOLVERS:
            raise OptionError(f"-s must be one of {_listed(SOLVERS)}, not {self.solver}")
        if self.free_bias and (self.bias != 1 or self.solver not in _FREE_BIAS_SOLVERS):
            raise OptionError(f"-R needs -B 1, and one of -s {_listed(_FREE_BIAS_SOLVERS)}")
        if not (-np.inf < self.bias <= 0 or 1e-9 <= self.bias <= 1e9):
            raise OptionError(f"-B must be from 1e-09 to 1e+09, or 0 or less, not {self.bias:g}")

    @property
    def regresses(self) -> bool:
        return SOLVERS[self.solver].task == "regress"

    @property
    def C(self) -> float:
        return self.cost or 1.0

    @property
    def tol(self) -> float:
        usual, gap, power = _STOPPING[self.solver]
        gap *= min((self.eps or usual) / usual, 1e6) ** power
        least = _LEAST_GAP[1 if SOLVERS[self.solver].penalty == "l1" else power]
        return float(np.clip(gap, least, Options.tol))

    def options(self, data: str) -> dict[str, Any]:
        """All but C, for training on `data`."""
        solver = SOLVERS[self.solver]
        options: dict[str, Any] = {"task": solver.task, "loss": solver.loss, "tol": self.tol}
        options |= {"penalty": solver.penalty, "bias": self.bias > 0}
        if self.free_bias:
            options |= {"bias_scale": _FREE_BIAS_SCALE, "solver": "newton"}
        elif self.bias > 0:
            options["bias_scale"] = self.bias
        if self.regresses and self.epsilon is not None:
            options["epsilon"] = self.epsilon
        if not self.regresses and (factors := self._factors(data)):
            options["class_weight" if self.solver == 4 else "positive_weight"] = factors
        return options

    def _factors(self, data: str) -> dict[int, float]:
        """Weights of one label multiply. A label that the data lacks gets only a warning."""
        factors: dict[int, float] = {}
        for label, weight in self.weights:
            factors[label] = factors.get(label, 1.0) * weight
        if not factors or not can_reread(data):
            return factors
        missing = set(factors)
        for labels in labels_of(data):
            if not (missing := missing - set(np.unique(labels).tolist())):
                break
        for label in sorted(missing):
            warnings.warn(f"class label {label} specified in weight is not found", stacklevel=1)
            del factors[label]
        return factors


def can_reread(data: str) -> bool:
    return all("://" in source or stored_size(source) is not None for source in expand(data))


def labels_of(data: str) -> Iterator[np.ndarray]:
    """The rows' labels as numbers, some at a time."""
    for chunk in open_paths(data, grades=True):
        assert chunk.grades is not None
        yield chunk.grades


def _listed(numbers: Any) -> str:
    return ", ".join(map(str, numbers))
