"""LIBLINEAR's -v and -C. Each gives the lines to print."""

import math
from typing import Any

from margrave.compat.liblinear.flags import Flags, can_reread, labels_of
from margrave.errors import OptionError
from margrave.progress import Progress

_USUAL_FOLDS = 5
_EPSILONS = 20  # even steps from 0 towards the largest target


def validate(flags: Flags, data: str, progress: Progress) -> list[str]:
    (point,) = _curve(flags, data, progress, [flags.C], flags.options(data))
    if not flags.regresses:
        return [f"Cross Validation Accuracy = {100 * point.pooled['accuracy']:g}%"]
    return [
        f"Cross Validation Mean squared error = {point.pooled['mse']:g}",
        "Cross Validation Squared correlation coefficient = "
        f"{point.pooled['squared_correlation']:g}",
    ]


def search(flags: Flags, data: str, progress: Progress, quiet: bool) -> list[str]:
    if flags.solver not in (0, 2, 11):
        raise OptionError(f"-C needs one of -s 0, 2, 11, not -s {flags.solver}")
    options = flags.options(data)
    if flags.eps is None:
        del options["tol"]  # more exact weights would not change a held-out score
    table, best = (_search_regressor if flags.regresses else _search_classifier)(
        flags, data, progress, options
    )
    opening = f"Doing parameter search with {flags.folds or _USUAL_FOLDS}-fold cross validation."
    return [opening, *([] if quiet else table), best]


def _search_classifier(
    flags: Flags, data: str, progress: Progress, options: dict[str, Any]
) -> tuple[list[str], str]:
    curve = _curve(flags, data, progress, _doublings(flags.cost, 2**10), options)
    rates = {point.C: 100 * point.pooled["accuracy"] for point in curve}
    best = max(rates, key=rates.__getitem__)
    table = [f"log2c={math.log2(C):7.2f}\trate={rate:g}" for C, rate in rates.items()]
    return table, f"Best C = {best:g}  CV accuracy = {rates[best]:g}%"


def _search_regressor(
    flags: Flags, data: str, progress: Progress, options: dict[str, Any]
) -> tuple[list[str], str]:
    if not can_reread(data):
        raise OptionError("-C with -s 11 reads the data again for each p, so it needs a file")
    largest = max(float(abs(labels).max(initial=0)) for labels in labels_of(data))
    epsilons = {step * largest / _EPSILONS for step in range(_EPSILONS)}
    grid = _doublings(flags.cost, 2**20)
    errors = {
        (point.C, p): point.pooled["mse"]
        for p in sorted(epsilons, reverse=True)
        if p <= (flags.epsilon or math.inf)
        for point in _curve(flags, data, progress, grid, options | {"epsilon": p})
    }
    table = [
        f"log2c={math.log2(C):7.2f}\tp={p:7.2f}\tMean squared error={error:g}"
        for (C, p), error in errors.items()
    ]
    C, p = min(errors, key=errors.__getitem__)
    return table, f"Best C = {C:g} Best p = {p:g}  CV MSE = {errors[C, p]:g}"


def _doublings(first: float | None, most: float) -> list[float] | None:
    """The values of C from `-c` on. Without it, cross-validation finds its own range."""
    if first is None:
        return None
    first = min(first, most)
    return [first * 2**step for step in range(int(math.log2(most / first)) + 1)]


def _curve(
    flags: Flags, data: str, progress: Progress, grid: list[float] | None, options: dict[str, Any]
) -> Any:
    from margrave.tuning import cross_validate

    how: dict[str, Any] = {"folds": flags.folds or _USUAL_FOLDS, "whole_process": True}
    return cross_validate(data, grid=grid, progress=progress, **how, **options).curve
