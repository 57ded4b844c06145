"""Row and class weights. A weight of k acts as k copies of the row, in every lane."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from margrave.data.arrays import numeric_array
from margrave.data.block import Block, padded_length
from margrave.data.labels import Classes
from margrave.errors import DataError, OptionError
from margrave.kernels.rows import Rows
from margrave.options import COST_RANGE


class Weighting(NamedTuple):
    """The classes that have any weight, and how labels become classes and weights."""

    classes: Classes
    shares: np.ndarray  # of the rows, by class
    class_of_label: np.ndarray  # float32; -1 for a class without weight
    weight_of_label: np.ndarray  # float32
    heaviest: float  # a bound on any row's weight
    unit: float = 1.0  # the root mean square of the targets, in regression

    def block(self, rows: Rows, labels: np.ndarray, row_weights: np.ndarray | None) -> Block:
        count = len(labels)
        classes, weights = np.zeros((2, padded_length(count)), np.float32)
        self.class_of_label.take(labels, out=classes[:count], mode="wrap")
        self.weight_of_label.take(labels, out=weights[:count], mode="wrap")
        if row_weights is not None:
            weights[:count] *= row_weights
        return Block(rows, count, classes, weights)


class Tally(NamedTuple):
    """What the rows of each label add up to."""

    rows: np.ndarray
    weights: np.ndarray
    heaviest: float

    @classmethod
    def of(cls, labels: np.ndarray, row_weights: np.ndarray | None, count: int) -> "Tally":
        rows = np.bincount(labels, minlength=count)
        if row_weights is None:
            return cls(rows, rows, 1.0)
        return cls(rows, np.bincount(labels, row_weights, count), float(row_weights.max(initial=0)))

    def plus(self, other: "Tally") -> "Tally":
        """The tally of both sets of rows. Either may lack the last labels."""
        sums = np.zeros((2, max(len(self.rows), len(other.rows))))
        for tally in self, other:
            sums[:, : len(tally.rows)] += tally.rows, tally.weights
        return Tally(sums[0], sums[1], max(self.heaviest, other.heaviest))


def weigh(
    classes: Classes,
    class_of_label: np.ndarray,
    tally: Tally,
    class_weight: str | Mapping[Any, float] | None,
    source: str,
    known: Classes | None = None,
) -> Weighting:
    """`known` classes, of a model that is resumed, are kept whether or not they have weight."""
    always: Any = []
    if known:
        joined = known.joined(classes)
        class_of_label = joined.places_of(classes)[class_of_label]
        classes, always = joined, joined.places_of(known)
    totals = np.bincount(class_of_label, tally.weights, len(classes))
    factors = np.ones(len(classes))
    if class_weight == "balanced":
        np.divide(totals.sum(), np.count_nonzero(totals) * totals, factors, where=totals > 0)
    elif isinstance(class_weight, Mapping):
        factors[named_classes(classes, list(class_weight))] = list(class_weight.values())
    kept = totals * factors > 0
    kept[always] = True
    if np.count_nonzero(kept) < 2:
        found = f"only one class, {classes.names[kept.argmax()]}," if kept.any() else "no class"
        weighted = "" if kept.all() else " with a weight above zero,"
        raise DataError(f"{source} has {found}{weighted} and training needs at least two")
    heaviest = tally.heaviest * float(factors.max())
    check_heaviest(max(heaviest, factors.max()))
    rows = np.bincount(class_of_label, tally.rows, len(classes))[kept]
    numbers = np.where(kept, np.cumsum(kept) - 1, -1)
    by_label = [table.astype(np.float32)[class_of_label] for table in (numbers, factors)]
    return Weighting(
        classes.subset(kept), rows / max(rows.sum(), 1), by_label[0], by_label[1], heaviest
    )


def check_heaviest(weight: float) -> None:
    if weight > float(np.float32(COST_RANGE[1])):
        raise DataError(f"a row's weight times its class's must not pass {COST_RANGE[1]:g}")


def named_classes(classes: Classes, labels: list[Any]) -> list[int]:
    places = [int(classes.match_array([label])[0]) for label in labels]
    for at, (label, place) in enumerate(zip(labels, places, strict=True)):
        if place < 0:
            known = ", ".join(classes.names[:10]) + (", ..." if len(classes) > 10 else "")
            raise OptionError(f"a class weight names {label}, but the classes are {known}")
        if place in places[:at]:
            raise OptionError(f"the class {classes.names[place]} is given two weights")
    return places


def weight_array(given: Any) -> np.ndarray:
    weights = numeric_array(given, "weights")
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise DataError("weights must hold one number for each row")
    return weights


def checked_row_weights(weights: np.ndarray, first_row: int = 0) -> np.ndarray:
    if not (fine := (weights >= 0) & (weights <= np.float64(COST_RANGE[1]))).all():
        row, weight = first_row + int(fine.argmin()), weights[fine.argmin()]
        raise DataError(f"weights[{row}] is {weight}; it must be from 0 to {COST_RANGE[1]:g}")
    return weights.astype(np.float32)
