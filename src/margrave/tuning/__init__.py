"""Choosing C by cross-validation."""

from dataclasses import dataclass
from typing import Any

from margrave.progress import Progress


@dataclass(frozen=True)
class Point:
    """How one value of C did on held-out rows."""

    C: float
    score: float  # the mean over the folds
    folds: tuple[float | None, ...]  # each fold's score
    pooled: dict[str, float]  # over all rows: accuracy, or mse and squared_correlation


@dataclass(frozen=True)
class Tuning:
    metric: str
    C: float  # the best
    curve: tuple[Point, ...]  # by rising C


def cross_validate(
    data: Any, y: Any = None, *, grid: Any = None, folds: Any = 5, metric: str | None = None,
    qid: Any = None, weights: Any = None, progress: Progress | None = None,
    whole_process: bool = False, **options: Any,
) -> Tuning:  # fmt: skip
    """Score each C in `grid` on held-out folds, without fitting a final model.

    `data` and the options are those of `margrave.train`, except C. A given grid is not extended.
    A command's `memory` bounds its `whole_process`.

    >>> cross_validate("news.train", grid=[1.0]).curve[0].pooled["accuracy"]  # doctest: +SKIP
    """
    raise NotImplementedError
