"""Row and class weights. A weight of k acts as k copies of the row, in every lane."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from margrave.data.arrays import numeric_array
from margrave.data.block import Block, padded_length, tagged
from margrave.data.labels import NO_CLASSES, Classes
from margrave.data.tags import Labels, Tags, as_tags, translated
from margrave.errors import DataError, OptionError
from margrave.kernels.rows import Rows
from margrave.options import COST_RANGE


class Weighting(NamedTuple):
    """The classes that have any weight, and how labels become classes and weights."""

    classes: Classes
    shares: np.ndarray  # of the rows, by class
    class_of_label: np.ndarray  # float32; -1 for a class without weight; in regression, its number
    weight_of_label: np.ndarray  # float32
    heaviest: float  # a bound on any row's weight
    unit: float = 1.0  # the root mean square of the targets, in regression
    multilabel: bool = False

    def block(self, rows: Rows, labels: Labels, row_weights: np.ndarray | None) -> Block:
        count = _row_count(labels)
        classes, weights = np.zeros((2, padded_length(count)), np.float32)
        if isinstance(labels, Tags) or self.multilabel:
            weights[:count] = 1
        elif labels.dtype.kind == "f":
            classes[:count], weights[:count] = labels, 1
        else:
            self.class_of_label.take(labels, out=classes[:count], mode="wrap")
            self.weight_of_label.take(labels, out=weights[:count], mode="wrap")
        if row_weights is not None:
            weights[:count] *= row_weights
        block = Block(rows, count, classes, weights)
        if self.multilabel:
            return tagged(block, translated(as_tags(labels), self.class_of_label))
        return block


def _row_count(labels: Labels) -> int:
    return len(labels.offsets) - 1 if isinstance(labels, Tags) else len(labels)


class Tally(NamedTuple):
    """What the rows of each label add up to. Rows with targets all count as of one label."""

    rows: np.ndarray
    weights: np.ndarray
    heaviest: float
    squares: float = 0.0  # the weighted sum of the squared targets

    @classmethod
    def of(cls, labels: Labels, row_weights: np.ndarray | None, count: int) -> "Tally":
        if isinstance(labels, Tags):
            if row_weights is None:
                return cls.of(labels.classes, None, count)
            by_tag = cls.of(labels.classes, row_weights.repeat(np.diff(labels.offsets)), count)
            return by_tag._replace(heaviest=float(row_weights.max(initial=0)))
        if labels.dtype.kind == "f":
            squares = np.square(labels.astype(np.float32), dtype=np.float64)
            squares *= 1 if row_weights is None else row_weights
            alike = cls.of(np.zeros(len(labels), np.intp), row_weights, 1)
            return alike._replace(squares=float(squares.sum()))
        rows = np.bincount(labels, minlength=count)
        if row_weights is None:
            return cls(rows, rows, 1.0)
        return cls(rows, np.bincount(labels, row_weights, count), float(row_weights.max(initial=0)))

    def plus(self, other: "Tally") -> "Tally":
        """The tally of both sets of rows. Either may lack the last labels."""
        sums = np.zeros((2, max(len(self.rows), len(other.rows))))
        for tally in self, other:
            sums[:, : len(tally.rows)] += tally.rows, tally.weights
        heaviest = max(self.heaviest, other.heaviest)
        return Tally(sums[0], sums[1], heaviest, self.squares + other.squares)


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


def weigh_tags(
    classes: Classes, class_of_label: np.ndarray, tally: Tally, rows: int, source: str
) -> Weighting:
    """Every label keeps its lane, even if no row has it, as an indicator's column may not."""
    if not tally.weights.any():
        weighted = " and a weight above zero" * bool(tally.rows.any())
        raise DataError(f"{source} has no row with a label{weighted}")
    check_heaviest(tally.heaviest)
    counts = np.bincount(class_of_label[: len(tally.rows)], tally.rows, len(classes))
    tables = class_of_label.astype(np.float32), np.ones(len(class_of_label), np.float32)
    return Weighting(classes, np.minimum(counts / rows, 1), *tables, tally.heaviest, 1.0, True)


def weigh_targets(number_of_label: np.ndarray, tally: Tally, source: str) -> Weighting:
    """`number_of_label` is empty, unless the targets come from a store of classes."""
    if not (total := float(tally.weights.sum())):
        raise DataError(f"{source} has no row with a weight above zero")
    check_heaviest(tally.heaviest)
    squares = tally.weights @ number_of_label**2 if len(number_of_label) else tally.squares
    tables = number_of_label.astype(np.float32), np.ones(len(number_of_label), np.float32)
    unit = float(np.sqrt(squares / total)) or 1.0
    return Weighting(NO_CLASSES, np.empty(0), *tables, tally.heaviest, unit)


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
