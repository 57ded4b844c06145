"""Training options, declared and validated once for the command line and for Python."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from margrave.errors import OptionError

TASKS = ("classify",)
LOSSES = ("squared_hinge", "hinge", "logistic")
SOLVERS = ("auto", "dual", "newton", "block")

# With values up to float32's largest, costs in this range keep every sum finite in float64.
COST_RANGE = 1e-30, 1e30
MOST_THREADS = 1024
MOST_BLOCKS = 4096

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]*)?) ?([KMGT]?)(?:i?B)?", re.IGNORECASE)


@dataclass(frozen=True)
class Options:
    """What to learn and how. `docs/python.md` describes each field."""

    task: str = "classify"
    loss: str = "squared_hinge"
    C: float = 1.0
    bias: bool = True
    class_weight: str | Mapping[Any, float] | None = None
    solver: str = "auto"
    tol: float = 1e-3
    passes: int | None = None
    threads: int | None = None
    seed: int = 0
    memory: Any = None  # bytes, or text such as "512M"; kept as bytes
    work_dir: Any = None
    checkpoint: Any = None
    blocks: int | None = None
    inner_passes: int | None = None

    def __post_init__(self) -> None:
        for name, choices in ("task", TASKS), ("loss", LOSSES), ("solver", SOLVERS):
            if (value := getattr(self, name)) not in choices:
                raise OptionError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
        if getattr(self.bias, "ndim", 0) or self.bias not in (True, False):
            raise OptionError(f"bias must be True or False, not {self.bias!r}")
        self._set("bias", bool(self.bias))
        self._set("C", _number("C", self.C, *COST_RANGE))
        self._set("tol", _number("tol", self.tol, 1e-15, 1))
        self._set("seed", _whole("seed", self.seed, 0, 2**63 - 1))
        limits = {"passes": 2**31 - 1, "inner_passes": 10_000}
        for name, most in (limits | {"threads": MOST_THREADS, "blocks": MOST_BLOCKS}).items():
            if (value := getattr(self, name)) is not None:
                self._set(name, _whole(name, value, 1, most))
        if self.solver != "block" and (self.blocks or self.inner_passes):
            raise OptionError("blocks and inner_passes are options of the solver block")
        if self.memory is not None:
            self._set("memory", _size("memory", self.memory))
        for name in "work_dir", "checkpoint":
            if (
                not isinstance(value := getattr(self, name), str | os.PathLike | None)
                or value == ""
            ):
                raise OptionError(f"{name} must be a folder's path, not {value!r}")
            self._set(name, value and os.fspath(value))
        if isinstance(self.class_weight, Mapping):
            weights = {
                label: _number(f"the weight of class {label}", weight, 0, COST_RANGE[1])
                for label, weight in self.class_weight.items()
            }
            self._set("class_weight", weights)
        elif self.class_weight is not None and str(self.class_weight) != "balanced":
            raise OptionError(
                f"class_weight must be 'balanced' or a weight by label, not {self.class_weight!r}"
            )

    @classmethod
    def named(cls, options: Mapping[str, Any]) -> "Options":
        """Options from keywords, with a helpful error for one that does not exist."""
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise OptionError(f"there is no option {name!r}; there are {', '.join(known)}")
        return cls(**options)

    def recorded(self) -> dict[str, Any]:
        """What a model remembers, as JSON: everything but this machine's folders."""
        recorded = {k: v for k, v in vars(self).items() if k not in ("work_dir", "checkpoint")}
        if isinstance(self.class_weight, Mapping):
            recorded["class_weight"] = {str(name): w for name, w in self.class_weight.items()}
        return recorded

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)


def _number(name: str, value: Any, least: float, most: float) -> float:
    if not isinstance(value, Real) or not least <= _as_float(value) <= most:
        raise OptionError(f"{name} must be a number from {least:g} to {most:g}, not {value!r}")
    return float(value)


def _as_float(value: Real) -> float:
    return math.inf if isinstance(value, int) and value.bit_length() > 1000 else float(value)


def _size(name: str, value: Any) -> int:
    """Bytes, with an optional K, M, G or T for a power of 1024."""
    if isinstance(value, str) and (match := _SIZE.fullmatch(value.strip())):
        value = float(match[1]) * 1024 ** " KMGT".index(match[2].upper() or " ")
    if not isinstance(value, Real) or not 1 <= _as_float(value) < 2**62:
        raise OptionError(f"{name} must be a size such as 512M or 4G, not {value!r}")
    return int(float(value))


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise OptionError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)
