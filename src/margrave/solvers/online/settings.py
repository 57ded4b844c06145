"""How an online learner learns."""

import math
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

from margrave.solvers.online.rules import Adaptive, Plain, Rule
from margrave.solvers.online.sweeps import Truncation

_PLAIN_RATE = 0.5


class _Tuning(NamedTuple):
    learning_rate: float  # η
    first_square: float  # G₀
    clip: float  # c
    penalty: float  # of a repeated pass
    penalty_power: float  # of the mean ‖z‖²; a negative one holds short rows back the more


# Chosen by test accuracy on real text and tables.
_ADAPTIVE = {
    "logistic": _Tuning(45.0, 6.0, 0.0002, 1.0, -1.0),
    "squared_hinge": _Tuning(1.2, 4.0, 0.01, 7.0, 0.0),
    "hinge": _Tuning(4.0, 4.0, 1.0, 5.0, 0.0),
    "squared": _Tuning(0.3, 1.0, 0.3, 5.0, 0.0),
}


@dataclass(frozen=True)
class Settings:
    """Values that have already been validated."""

    loss: str = "logistic"
    bias: bool = True
    update: str = "adaptive"  # or "sgd"
    learning_rate: float | None = None
    power_t: float = 0.5  # for "sgd"
    gravity: float = 0.0
    threshold: float = math.inf
    truncate_every: int = 1

    @property
    def adaptive(self) -> bool:
        return self.update == "adaptive"

    @property
    def averaged(self) -> bool:
        """A mean of sparse weights would not be sparse."""
        return self.adaptive and not self.gravity

    def to_json(self) -> dict[str, Any]:
        return {name: value for name, value in asdict(self).items() if value != math.inf}

    def penalty(self, mean_square_norm: float) -> float:
        tuning = _ADAPTIVE[self.loss]
        return tuning.penalty * mean_square_norm**tuning.penalty_power

    def rule(self) -> Rule:
        if not self.adaptive:
            rate = float(self.learning_rate or _PLAIN_RATE)
            return Plain(rate, float(self.power_t), float(self.bias))
        rate, first_square, clip, *_ = _ADAPTIVE[self.loss]
        return Adaptive(float(self.learning_rate or rate), first_square, clip, float(self.bias))

    def truncation(self) -> Truncation:
        return Truncation(float(self.gravity), float(self.threshold), int(self.truncate_every))

    def arrays(self, inherits: bool) -> list[str]:
        """The arrays of a `State` that are in use, besides the clock."""
        used = {
            "weights": True,
            "squares": self.adaptive,
            "lags": self.averaged,
            "inherited": self.adaptive and inherits,
            "scales": self.adaptive,
            "pulls": self.gravity > 0,
        }
        return [name for name, wanted in used.items() if wanted]
