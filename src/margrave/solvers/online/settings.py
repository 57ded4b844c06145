"""How an online learner learns."""

import math
from dataclasses import dataclass

from margrave.solvers.online.rules import Adaptive, Plain, Rule
from margrave.solvers.online.sweeps import Truncation

_PLAIN_RATE = 0.5

# For each loss: η, G₀, c and the penalty of a repeated pass. Tuned on real text and tables.
_ADAPTIVE = {
    "squared_hinge": (1.2, 4.0, 0.01, 7.0),
    "squared": (0.3, 1.0, 0.3, 5.0),
    "hinge": (4.0, 4.0, 1.0, 5.0),
    "logistic": (45.0, 3.0, 0.0002, 0.03),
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

    @property
    def penalty(self) -> float:
        return _ADAPTIVE[self.loss][3]

    def rule(self) -> Rule:
        if not self.adaptive:
            rate = float(self.learning_rate or _PLAIN_RATE)
            return Plain(rate, float(self.power_t), float(self.bias))
        rate, first_square, clip, _ = _ADAPTIVE[self.loss]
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
            "seen": self.adaptive,
            "pulls": self.gravity > 0,
        }
        return [name for name, wanted in used.items() if wanted]
