"""What cross-validation finds."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from margrave.errors import DataError
from margrave.model import Model


@dataclass(frozen=True)
class Point:
    """How one value of C did on held-out rows."""

    C: float
    score: float  # the mean over the folds that have one
    folds: tuple[float | None, ...]  # each fold's score, if the metric is defined on its rows
    pooled: dict[str, float]  # the task's figures over all rows at once; none for ranking
    converged: bool

    @classmethod
    def of(
        cls, C: float, folds: Sequence[float | None], pooled: dict[str, float], converged: bool
    ) -> "Point":
        if not (scores := [score for score in folds if score is not None]):
            raise DataError("the metric is undefined on every fold; use fewer folds, or another")
        return cls(C, sum(scores) / len(scores), tuple(folds), pooled, converged)


@dataclass(frozen=True)
class Tuning:
    """The curve of a metric over C, and its best point."""

    metric: str
    C: float
    score: float
    curve: tuple[Point, ...]  # by rising C
    model: Model = None  # type: ignore[assignment]  # of all rows; `cross_validate` fits none

    def summary(self) -> dict[str, Any]:
        best = {"metric": self.metric, "C": self.C, "score": self.score}
        return best | {"folds": len(self.curve[0].folds), "curve": list(map(asdict, self.curve))}
