"""The options of training."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from margrave.errors import OptionError
from margrave.options import combinations, values
from margrave.options.choices import (
    COST_RANGE,
    EXACT_SOLVERS,
    LEARNERS,
    LOOPS,
    LOSSES,
    LOSSES_OF,
    MOST_CROSS_BITS,
    PENALTIES,
    QUERY_LOOPS,
    SCALINGS,
    SCHEDULES,
    SOLVERS,
    TASKS,
    TUBE_LOSSES,
    UPDATES,
)
from margrave.options.sources import TABLE_OPTIONS, SourceOptions

_UNRECORDED = ("work_dir", "checkpoint", "format", "bits", "interactions", *TABLE_OPTIONS)
_RECORDED_IF_SET = ("bias_scale", "positive_weight", "penalty", "scale", "calibrate")

_CHOICES = {
    "task": TASKS,
    "loss": LOSSES,
    "solver": SOLVERS,
    "penalty": PENALTIES,
    "scale": SCALINGS,
    "update": UPDATES,
    "loop": LOOPS,
    "schedule": SCHEDULES,
}
_NUMBERS = {
    "C": COST_RANGE,
    "tol": (1e-15, 1),
    "bias_scale": (1e-9, 1e9),
    "epsilon": (0, 1e30),
    "l1_ratio": (0, 1),
    "learning_rate": COST_RANGE,
    "power_t": (0, 1),
    "gravity": (0, 1e30),
    "threshold": (0, math.inf),
    **dict.fromkeys(("lambda_", "passive_aggressive_c", "passive_aggressive_lambda"), (0, 1e30)),
    "eta_offset": COST_RANGE,
    "perceptron_margin_size": (-1e30, 1e30),
    "rank_step_probability": (0, 1),
}
_WHOLE_NUMBERS = {
    "seed": (0, 2**63 - 1),
    "passes": (1, 2**31 - 1),
    "blocks": (1, 4096),
    "inner_passes": (1, 10_000),
    "truncate_every": (1, 2**31 - 1),
    "iterations": (1, 10**15),
    "cross_bits": (0, MOST_CROSS_BITS),
}


@dataclass(frozen=True)
class Options(SourceOptions):
    """What to learn and how. `docs/python.md` describes each field."""

    task: str | None = None  # rank for data with qids, otherwise classify
    loss: Any = None  # logistic for the solver online, otherwise the task's first
    C: float = 1.0
    bias: bool = True
    bias_scale: float = 1.0
    class_weight: str | Mapping[Any, float] | None = None
    positive_weight: Mapping[Any, float] | None = None
    penalty: str = "l2"
    l1_ratio: float = 0.5
    epsilon: float = 0.1
    scale: str | None = None
    calibrate: bool = False
    solver: str = "auto"
    tol: float = 1e-3
    passes: int | None = None
    seed: int = 0
    checkpoint: Any = None
    blocks: int | None = None
    inner_passes: int | None = None
    update: str = "adaptive"
    learning_rate: float | None = None
    power_t: float = 0.5
    gravity: float = 0.0
    threshold: float | None = None
    truncate_every: int = 1
    in_order: bool = False
    state: bool = True
    per_file_qids: bool = False
    loop: str | None = None  # rank for that task, otherwise stochastic
    iterations: int = 1_000_000
    lambda_: float = 1e-4
    schedule: str = "pegasos"
    cross_bits: int = 0
    eta_offset: float = 1000.0
    passive_aggressive_c: float = 1e7
    passive_aggressive_lambda: float = 0.0
    perceptron_margin_size: float = 1.0
    rank_step_probability: float = 0.5

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.loss is None and self.solver not in LEARNERS:
            usual = LOSSES_OF["regress" if self.task == "regress" else "classify"][0]
            self._set("loss", "logistic" if self.solver == "online" else usual)
        self._check_values()
        self._check_class_weights()
        if self.task is None and (self.loop in QUERY_LOOPS or self.per_file_qids):
            self._set("task", "rank")
        combinations.check(self)

    @property
    def l1_share(self) -> float:
        """The penalty is this times ‖w‖₁, plus the rest of 1 times ½‖w‖²."""
        return {"l2": 0.0, "l1": 1.0}.get(self.penalty, self.l1_ratio)

    @property
    def chosen_loop(self) -> str:
        return self.loop or ("rank" if self.task == "rank" else "stochastic")

    def is_set(self, name: str) -> bool:
        """Whether an option differs from its default."""
        return bool(getattr(self, name) != getattr(Options, name))

    @classmethod
    def named(cls, options: Mapping[str, Any]) -> "Options":
        """Options from keywords, with a helpful error for one that does not exist."""
        known = [field.name for field in fields(cls)]
        for name in options:
            if name not in known:
                raise OptionError(f"there is no option {name!r}; there are {', '.join(known)}")
        return cls(**options)

    def recorded(self) -> dict[str, Any]:
        """What a model remembers of the options that its solver takes, as JSON."""
        recorded = {
            name: value
            for name, value in vars(self).items()
            if name not in _UNRECORDED
            and self.solver in combinations.TAKEN_BY.get(name, SOLVERS)
            and (name not in _RECORDED_IF_SET or self.is_set(name))
        }
        if self.penalty != "elasticnet":
            recorded.pop("l1_ratio", None)
        if self.loss not in TUBE_LOSSES:
            recorded.pop("epsilon", None)
        recorded["task"] = self.task or "classify"
        if self.solver in LEARNERS:
            recorded["loop"] = self.chosen_loop
        if self.task != "rank":
            del recorded["per_file_qids"]
        elif self.solver in EXACT_SOLVERS:
            del recorded["bias"]
        for name in "class_weight", "positive_weight":
            if isinstance(weights := recorded.get(name), Mapping):
                recorded[name] = {str(label): weight for label, weight in weights.items()}
        return recorded

    def _check_values(self) -> None:
        if isinstance(self.iterations, float) and self.iterations % 1 == 0:
            self._set("iterations", int(self.iterations))
        for name, known in _CHOICES.items():
            self._check(name, values.choice, known)
        for name in "bias", "in_order", "state", "per_file_qids", "calibrate":
            self._check(name, values.flag)
        for name, limits in (_NUMBERS | _WHOLE_NUMBERS).items():
            self._check(name, values.number if name in _NUMBERS else values.whole, *limits)
        self._check("checkpoint", values.folder)
        if self.threshold == math.inf:
            self._set("threshold", None)

    def _check_class_weights(self) -> None:
        for name in "class_weight", "positive_weight":
            if isinstance(given := getattr(self, name), Mapping):
                weights = {
                    label: values.number(f"the weight of class {label}", weight, 0, COST_RANGE[1])
                    for label, weight in given.items()
                }
                self._set(name, weights)
        if not isinstance(self.positive_weight, Mapping | None):
            raise OptionError("positive_weight must be a weight by label")
        if not isinstance(self.class_weight, Mapping | None) and (
            str(self.class_weight) != "balanced"
        ):
            raise OptionError(
                f"class_weight must be 'balanced' or a weight by label, not {self.class_weight!r}"
            )
