"""The names and numbers that choose a sampled method. The command line imports this: no NumPy."""

import math
from dataclasses import dataclass

from margrave.errors import OptionError
from margrave.options import LEARNERS, LOOPS, MOST_CROSS_BITS, SCHEDULES, STEPLESS_LEARNERS, Options

_CONSTANT_ETA = 0.02


@dataclass(frozen=True)
class Settings:
    """The defaults are sofia-ml's."""

    learner: str = "pegasos"
    loop: str = "stochastic"
    schedule: str = "pegasos"
    lambda_: float = 0.1
    eta_offset: float = Options.eta_offset
    passive_aggressive_c: float = Options.passive_aggressive_c
    passive_aggressive_lambda: float = Options.passive_aggressive_lambda
    perceptron_margin_size: float = Options.perceptron_margin_size
    rank_step_probability: float = Options.rank_step_probability
    cross_bits: int = 0  # 0 means no cross products
    seed: int = 0

    def __post_init__(self) -> None:
        for name, choices in ("learner", LEARNERS), ("loop", LOOPS), ("schedule", SCHEDULES):
            self._require(name, getattr(self, name) in choices, f"one of {', '.join(choices)}")
        for name in "lambda_", "passive_aggressive_c", "passive_aggressive_lambda":
            self._require(name, 0 <= getattr(self, name) < math.inf, "finite and at least 0")
        self._require("eta_offset", 0 < self.eta_offset < math.inf, "finite and positive")
        margin, probability = self.perceptron_margin_size, self.rank_step_probability
        self._require("perceptron_margin_size", math.isfinite(margin), "finite")
        self._require("rank_step_probability", 0 <= probability <= 1, "from 0 to 1")
        bits_fit = 0 <= self.cross_bits <= MOST_CROSS_BITS
        self._require("cross_bits", bits_fit, f"from 0 to {MOST_CROSS_BITS}")
        if self.schedule == "pegasos" and self.uses_eta:
            self._require("lambda_", self.lambda_ > 0, "positive for the step size 1/(lambda t)")

    def _require(self, name: str, holds: bool, wanted: str) -> None:
        if not holds:
            raise OptionError(f"{name.rstrip('_')} must be {wanted}, not {getattr(self, name)!r}")

    @property
    def uses_eta(self) -> bool:
        return self.learner not in STEPLESS_LEARNERS

    @property
    def eta_terms(self) -> tuple[float, float, float]:
        """(a, b, c) such that the step size at iteration t is a / (b·t + c)."""
        if self.schedule == "constant" or not self.uses_eta:
            return _CONSTANT_ETA, 0.0, 1.0
        if self.schedule == "basic":
            return float(self.eta_offset), 1.0, float(self.eta_offset)
        return 1.0, float(self.lambda_), 0.0
