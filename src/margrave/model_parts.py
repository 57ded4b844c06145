"""What a model may hold beside its weights: a certificate, cross products and a state."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np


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


class Crosses(NamedTuple):
    """Rows are scored by their hashed cross products, whose 2^bits slots are the model's ids."""

    bits: int
    bias: bool  # whether a constant feature of 1 is among the factors


class State(NamedTuple):
    """What the online solver needs to go on. Arrays by feature have the bias first, then `ids`."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
