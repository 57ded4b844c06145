"""Training options, declared and validated once for the command line and for Python."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from margrave.errors import OptionError

BINARY_LOSSES = ("squared_hinge", "hinge", "logistic")
JOINT_LOSSES = ("softmax", "crammer_singer")
TUBE_LOSSES = ("epsilon_insensitive", "squared_epsilon_insensitive")
LOSSES = (*BINARY_LOSSES, *JOINT_LOSSES, "squared", *TUBE_LOSSES)
# The losses of each task's exact solvers. The first is the default.
_LOSSES_OF = {
    "classify": (*BINARY_LOSSES, *JOINT_LOSSES),
    "rank": ("squared_hinge",),
    "multilabel": BINARY_LOSSES,
    "regress": ("squared", *TUBE_LOSSES),
}
TASKS = tuple(_LOSSES_OF)
PENALTIES = ("l2", "l1", "elasticnet")
SCALINGS = ("maxabs", "standard")
EXACT_SOLVERS = ("auto", "dual", "newton", "block")
# The sampled solvers and their loops. A name's position is its code in kernels.
LEARNERS = (
    *("pegasos", "sgd-svm", "passive-aggressive", "margin-perceptron", "romma"),
    *("logreg-pegasos", "logreg", "least-mean-squares"),
)
LOOPS = (
    *("stochastic", "balanced-stochastic", "rank", "roc", "query-norm-rank"),
    *("combined-ranking", "combined-roc"),
)
SCHEDULES = ("basic", "pegasos", "constant")
STEPLESS_LEARNERS = ("passive-aggressive", "romma")  # find their own step sizes
QUERY_LOOPS = ("rank", "query-norm-rank", "combined-ranking")  # pair rows within groups
SIDED_LOOPS = ("balanced-stochastic", "roc", "combined-roc")  # draw positives and negatives
PAIR_LOOPS = ("rank", "roc", "query-norm-rank")  # never step on a single row
MOST_CROSS_BITS = 30

SOLVERS = (*EXACT_SOLVERS, "online", *LEARNERS)
RANKING_SOLVERS = ("auto", "newton", *LEARNERS)
GAINS = ("exponential", "linear")
EMPTY_QUERIES = ("zero", "one", "skip")
UPDATES = ("adaptive", "sgd")
FORMATS = ("svmlight", "vw")

# How an online learner learns; a model that is resumed keeps these.
ONLINE_SETTINGS = (
    *("loss", "bias", "update", "learning_rate", "power_t"),
    *("gravity", "threshold", "truncate_every"),
)
# The solvers that take an option, for those that not all take.
_TAKEN_BY = {
    **dict.fromkeys(("C", "tol", "checkpoint", "bias_scale", "epsilon"), EXACT_SOLVERS),
    **dict.fromkeys(("positive_weight", "scale", "calibrate"), EXACT_SOLVERS),
    **dict.fromkeys(("penalty", "l1_ratio"), ("auto", "newton")),
    **dict.fromkeys(("blocks", "inner_passes"), ("block",)),
    **dict.fromkeys((*ONLINE_SETTINGS[2:], "in_order", "state"), ("online",)),
    **dict.fromkeys(("loss", "passes"), (*EXACT_SOLVERS, "online")),
    **dict.fromkeys(("loop", "iterations", "cross_bits", "rank_step_probability"), LEARNERS),
    **dict.fromkeys(
        ("lambda_", "schedule", "eta_offset"),
        tuple(name for name in LEARNERS if name not in STEPLESS_LEARNERS),
    ),
    **dict.fromkeys(("passive_aggressive_c", "passive_aggressive_lambda"), ("passive-aggressive",)),
    "perceptron_margin_size": ("margin-perceptron",),
}
# Likewise the tasks, and the losses.
_TASKS_OF = {
    **dict.fromkeys(("class_weight", "positive_weight", "calibrate"), ("classify",)),
    "penalty": ("classify", "multilabel"),
    "bias_scale": ("classify", "multilabel", "regress"),
}
_LOSSES_TAKING = {
    "penalty": ("squared_hinge", "logistic"),
    "positive_weight": BINARY_LOSSES,
    "epsilon": TUBE_LOSSES,
}
_UNRECORDED = ("work_dir", "checkpoint", "format", "bits", "interactions")
_RECORDED_IF_SET = ("bias_scale", "positive_weight", "penalty", "scale", "calibrate")

# With values up to float32's largest, costs in this range keep every sum finite in float64.
COST_RANGE = 1e-30, 1e30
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
    "threads": (1, 1024),
    "blocks": (1, 4096),
    "inner_passes": (1, 10_000),
    "truncate_every": (1, 2**31 - 1),
    "iterations": (1, 10**15),
    "cross_bits": (0, MOST_CROSS_BITS),
}

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]*)?) ?([KMGT]?)(?:i?B)?", re.IGNORECASE)


@dataclass(frozen=True)
class Options:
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
    threads: int | None = None
    seed: int = 0
    memory: Any = None  # bytes, or text such as "512M"; kept as bytes
    work_dir: Any = None
    checkpoint: Any = None
    blocks: int | None = None
    inner_passes: int | None = None
    format: str | None = None
    bits: int | None = None
    interactions: Any = ()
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
        if self.loss is None and self.solver not in LEARNERS:
            usual = _LOSSES_OF["regress" if self.task == "regress" else "classify"][0]
            self._set("loss", "logistic" if self.solver == "online" else usual)
        for name, known in _CHOICES.items():
            if (value := getattr(self, name)) is None and getattr(Options, name) is None:
                continue
            if not isinstance(value, str) or value not in known:
                raise OptionError(f"{name} must be one of {', '.join(known)}, not {value!r}")
        if isinstance(self.iterations, float) and self.iterations % 1 == 0:
            self._set("iterations", int(self.iterations))
        for name in "bias", "in_order", "state", "per_file_qids", "calibrate":
            if getattr(value := getattr(self, name), "ndim", 0) or value not in (True, False):
                raise OptionError(f"{name} must be True or False, not {value!r}")
            self._set(name, bool(value))
        for name, limits in (_NUMBERS | _WHOLE_NUMBERS).items():
            check = _number if name in _NUMBERS else _whole
            if (value := getattr(self, name)) is not None or getattr(Options, name) is not None:
                self._set(name, check(name.rstrip("_"), value, *limits))
        self._check_others()
        self._check_combination()
        self._check_sampling()
        if self.task is None and (self.loop in QUERY_LOOPS or self.per_file_qids):
            self._set("task", "rank")
        self._check_task()
        self._check_problem()

    @property
    def l1_share(self) -> float:
        """The penalty is this times ‖w‖₁, plus the rest of 1 times ½‖w‖²."""
        return {"l2": 0.0, "l1": 1.0}.get(self.penalty, self.l1_ratio)

    @property
    def chosen_loop(self) -> str:
        return self.loop or ("rank" if self.task == "rank" else "stochastic")

    def _check_sampling(self) -> None:
        if self.is_set("eta_offset") and self.schedule != "basic":
            raise OptionError("eta_offset is an option of the schedule basic")
        if self.is_set("rank_step_probability") and "combined" not in self.chosen_loop:
            raise OptionError("rank_step_probability is an option of the combined loops")
        if (
            self.is_set("lambda_")
            and self.solver == "margin-perceptron"
            and self.is_set("schedule")
        ):
            raise OptionError("lambda affects margin-perceptron only through the schedule pegasos")

    def _check_task(self) -> None:
        if self.task != "rank":
            if self.loop in QUERY_LOOPS or self.per_file_qids:
                name = "per_file_qids" if self.per_file_qids else f"the loop {self.loop}"
                raise OptionError(f"{name} belongs to the task rank")
        elif self.solver not in RANKING_SOLVERS:
            raise OptionError(
                f"the solver {self.solver} cannot rank, unlike {', '.join(RANKING_SOLVERS)}"
            )
        elif self.solver in EXACT_SOLVERS and not self.bias:
            raise OptionError("bias is not an option of an exact ranker, in whose pairs it cancels")
        elif self.per_file_qids and self.chosen_loop not in QUERY_LOOPS:
            raise OptionError(f"per_file_qids has no effect on the loop {self.loop}")

    def _check_problem(self) -> None:
        task, online = self.task or "classify", self.solver == "online"
        if task in ("multilabel", "regress") and self.solver not in EXACT_SOLVERS:
            raise OptionError(f"the task {task} needs an exact solver, not {self.solver}")
        losses = (*BINARY_LOSSES, "squared") if online else _LOSSES_OF[task]
        if self.loss not in (None, *losses):
            taker = "the solver online" if online else f"the task {task}"
            hint = "; it needs the task regress" * (self.loss in _LOSSES_OF["regress"])
            hint += " or the solver online" * (self.loss == "squared")
            raise OptionError(
                f"{taker} takes the losses {', '.join(losses)}, not {self.loss}{hint}"
            )
        for name, tasks in _TASKS_OF.items():
            if task not in tasks and self.is_set(name):
                raise OptionError(f"{name} is not an option of the task {task}")
        for name, losses in _LOSSES_TAKING.items():
            if self.loss not in losses and self.is_set(name):
                raise OptionError(
                    f"{name} is an option of the losses {', '.join(losses)}, not of {self.loss}"
                )
        if self.loss in JOINT_LOSSES and self.solver == "block":
            raise OptionError(f"the solver block cannot train the loss {self.loss}")
        if self.is_set("l1_ratio") and self.penalty != "elasticnet":
            raise OptionError("l1_ratio is an option of the penalty elasticnet")
        if self.is_set("bias_scale") and not self.bias:
            raise OptionError("bias_scale has no effect without a bias")

    def _check_combination(self) -> None:
        for name, solvers in _TAKEN_BY.items():
            if self.solver not in solvers and self.is_set(name):
                raise OptionError(
                    f"{name.rstrip('_')} is not an option of the solver {self.solver}, "
                    f"only of {', '.join(solvers)}"
                )
        if self.update != "sgd" and self.is_set("power_t"):
            raise OptionError(
                "power_t is an option of the update sgd; adaptive steps set their own"
            )
        if not self.gravity and (self.is_set("threshold") or self.is_set("truncate_every")):
            raise OptionError("threshold and truncate_every have no effect without gravity")
        if self.in_order and self.class_weight == "balanced":
            raise OptionError("in_order cannot know the sizes of classes; give each a weight")

    def is_set(self, name: str) -> bool:
        """Whether an option differs from its default."""
        return bool(getattr(self, name) != getattr(Options, name))

    def _check_others(self) -> None:
        if self.threshold == math.inf:
            self._set("threshold", None)
        if isinstance(self.interactions, str):
            self._set("interactions", (self.interactions,))
        if self.memory is not None:
            self._set("memory", _size("memory", self.memory))
        for name in "work_dir", "checkpoint":
            if (
                not isinstance(value := getattr(self, name), str | os.PathLike | None)
                or value == ""
            ):
                raise OptionError(f"{name} must be a folder's path, not {value!r}")
            self._set(name, value and os.fspath(value))
        for name in "class_weight", "positive_weight":
            if isinstance(given := getattr(self, name), Mapping):
                weights = {
                    label: _number(f"the weight of class {label}", weight, 0, COST_RANGE[1])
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
            and self.solver in _TAKEN_BY.get(name, SOLVERS)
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
    if not isinstance(value, Real) or not 2**16 <= _as_float(value) < 2**62:
        raise OptionError(f"{name} must be a size such as 512M or 4G, not {value!r}")
    return int(float(value))


def _whole(name: str, value: Any, least: float, most: float) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise OptionError(f"{name} must be a whole number from {least} to {most}, not {value!r}")
    return int(value)
