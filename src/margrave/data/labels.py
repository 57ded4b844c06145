"""Labels and the classes they stand for.

If every label is a number, labels compare as numbers, integers exactly: `+1`, `1` and `1.0` are
one class. If any is a word, all compare as text.
"""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from margrave.errors import DataError

NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?")
NOT_FINITE = re.compile(r"[-+]?(?:nan|inf|infinity)", re.IGNORECASE)
EXACT_IN_FLOAT = 2**53
TRUTHS = {"false": False, "true": True}

MAX_CLASSES = 100_000
MAX_FRACTIONAL_CLASSES = 100
REAL_VALUED = "these look like real-valued targets, which need --task regress"
_LISTS = "several labels a row need the task multilabel"


def number_of(spelling: str) -> int | float | None:
    """The number that a label spells, as an int if it is whole; None for a word."""
    if not NUMBER.fullmatch(spelling):
        return None
    value = float(spelling)
    if not value.is_integer():
        return value
    if abs(value) < EXACT_IN_FLOAT:
        return int(value)
    from decimal import Decimal

    return int(Decimal(spelling))


def plain_word(spelling: str) -> str:
    """Text without what depends on the program that saved it: padding, Unicode form, TRUE."""
    text = unicodedata.normalize("NFC", spelling.strip())
    return text.lower() if text.lower() in TRUTHS else text


def labels_in(cell: str) -> list[str]:
    """The labels that a table's cell joins by commas."""
    return [name for part in cell.split(",") if (name := part.strip())]


def looks_real_valued(fractions: int, rows: float = math.inf) -> bool:
    """Whether so many distinct labels that are not whole mean measurements; ratings pass."""
    return fractions > MAX_FRACTIONAL_CLASSES or (fractions > 10 and rows < 4 * fractions)


def array_of_numbers(numbers: Sequence[int | float]) -> np.ndarray:
    """The numbers as int64 or float64, or as objects if neither holds them exactly."""
    if all(isinstance(number, int) and -(2**63) <= number < 2**63 for number in numbers):
        return np.array(numbers, dtype=np.int64)
    exact = all(abs(number) <= EXACT_IN_FLOAT for number in numbers)
    return np.array(numbers, dtype=np.float64 if exact else object)


@dataclass(frozen=True, eq=False)
class Classes:
    """The classes of a model, in sorted order."""

    names: tuple[str, ...]  # as first spelled in the training data
    values: np.ndarray  # as `predict` returns them in Python

    def __len__(self) -> int:
        return len(self.names)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Classes) and self.to_json() == other.to_json()

    def to_json(self) -> dict[str, Any]:
        """Plain lists and strings, for `json.dumps`."""
        dtype = "str" if self.values.dtype.kind == "U" else self.values.dtype.name
        return {"names": list(self.names), "values": self.values.tolist(), "dtype": dtype}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Classes":
        """The inverse of `to_json`; anything else raises KeyError, TypeError or ValueError."""
        names, values = tuple(saved["names"]), np.array(saved["values"], dtype=saved["dtype"])
        if values.shape != (len(names),) or not all(isinstance(name, str) for name in names):
            raise ValueError("the names and values of the classes do not agree")
        return cls(names, values)

    def subset(self, keep: ArrayLike) -> "Classes":
        """The classes where the mask `keep` is true."""
        kept = np.flatnonzero(keep)
        return Classes(tuple(self.names[index] for index in kept), self.values[kept])

    def with_booleans(self) -> "Classes":
        """These classes, whose values are booleans if they are just true and false."""
        if len(self) != 2 or {*map(plain_word, self.names)} != {*TRUTHS}:
            return self
        return Classes(self.names, np.array([TRUTHS[plain_word(name)] for name in self.names]))

    def joined(self, other: "Classes") -> "Classes":
        """These classes and the other's. Those already here keep their spelling."""
        if not self.names:
            return other
        if (self.places_of(other) >= 0).all():
            return self
        as_text = "U" in (self.values.dtype.kind, other.values.dtype.kind)
        both, _ = classes_of_spellings(
            self._spellings(as_text) + other._spellings(as_text), as_text
        )
        return both

    def places_of(self, other: "Classes") -> np.ndarray:
        """The class here of each of the other's, or -1."""
        return self.match_spellings(other.spellings_for(self))

    def spellings_for(self, other: "Classes") -> tuple[str, ...]:
        """These classes, spelled to be matched with the other's."""
        return self._spellings(other.values.dtype.kind == "U")

    def _spellings(self, as_text: bool) -> tuple[str, ...]:
        """Among numbers, False and True are 0 and 1."""
        if as_text or self.values.dtype.kind != "b":
            return self.names
        return tuple(str(int(value)) for value in self.values)

    def match_spellings(self, spellings: Sequence[str]) -> np.ndarray:
        """The class of each spelling, or -1."""
        index: dict[object, int] = {plain_word(name): at for at, name in enumerate(self.names)}
        index.update((name, place) for place, name in enumerate(self.names))
        index.update((value, place) for place, value in enumerate(self.values.tolist()))
        as_text = self.values.dtype.kind == "U"

        def place_of(spelling: str) -> int:
            number = None if as_text else number_of(spelling)
            return index.get(plain_word(spelling) if number is None else number, -1)

        return np.array([index[s] if s in index else place_of(s) for s in spellings], np.int32)

    def match_array(self, y: ArrayLike) -> np.ndarray:
        """The class of each label, or -1."""
        values, places = distinct(checked_labels(y))
        if values.dtype.kind == "b" and self.values.dtype.kind != "U":
            values = values.astype(np.int64)
        return self.match_spellings([spell(value) for value in values]).take(places)


NO_CLASSES = Classes((), np.empty(0))


def lane_count(classes: int, task: str | None = None) -> int:
    """The problems to solve. Two classes that exclude each other make one, as do no classes."""
    return classes if classes > 2 or task == "multilabel" else 1


def positive_classes(classes: int, task: str | None = None) -> np.ndarray:
    """The positive class of each lane."""
    return np.arange(classes - lane_count(classes, task), classes)


def classes_of_spellings(
    spellings: Sequence[str], as_text: bool = False
) -> tuple[Classes, np.ndarray]:
    """The classes that labels from a file stand for, and the class of each spelling."""
    numbers = [number_of(spelling) for spelling in spellings]
    as_text = as_text or None in numbers
    keys: Sequence[Any] = spellings if as_text else numbers
    first_spelling = dict(zip(reversed(keys), reversed(spellings), strict=True))
    ordered = sorted(first_spelling)
    place = {key: index for index, key in enumerate(ordered)}
    values = np.array(ordered, dtype=str) if as_text else array_of_numbers(ordered)
    classes = Classes(tuple(first_spelling[key] for key in ordered), values)
    return classes, np.array([place[key] for key in keys], dtype=np.int32)


def classes_of_array(y: ArrayLike) -> tuple[Classes, np.ndarray]:
    """The classes in an array of labels, and the class of each row."""
    values, places = distinct(checked_labels(y))
    return _classes_of_values(values, len(places)), places


def classes_in_slices(y: np.ndarray, step: int) -> Classes:
    """The classes of `classes_of_array`, found in constant memory."""
    values, _ = distinct(checked_labels(y[:step]))
    for start in range(step, len(y), step):
        if len(values) <= MAX_CLASSES:
            values = np.union1d(values, distinct(checked_labels(y[start : start + step], start))[0])
    return _classes_of_values(values, len(y))


def _classes_of_values(values: np.ndarray, rows: int) -> Classes:
    if values.dtype.kind in "fO":
        fractions = np.count_nonzero(values % 1)
        if looks_real_valued(int(fractions), rows):
            raise DataError(f"y has {fractions} different labels that are not whole; {REAL_VALUED}")
    if len(values) > MAX_CLASSES:
        raise DataError(f"y has more than {MAX_CLASSES:,} different labels; {REAL_VALUED}")
    return Classes(tuple(spell(value) for value in values), values)


def spell(value: Any) -> str:
    whole = isinstance(value, float | np.floating) and value % 1 == 0
    return str(int(value) if whole else value)


def checked_labels(y: ArrayLike, first_row: int = 0) -> np.ndarray:
    """One label a row, as numbers, booleans or str; objects only for very large integers."""
    try:
        labels = np.asarray(y)
    except ValueError:
        raise DataError("y must hold one label for each row, not lists; " + _LISTS) from None
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = labels[:, 0]
    if labels.ndim != 1:
        hint = f"; {_LISTS}" * (labels.ndim == 2)
        raise DataError(f"y must hold one label for each row, but has shape {labels.shape}{hint}")
    if labels.dtype.kind in "OT":
        labels = _from_objects(labels.tolist(), first_row)
    if labels.dtype.kind == "S":
        try:
            labels = np.char.decode(labels, "utf-8")
        except UnicodeDecodeError as error:
            raise DataError(f"the label {error.object!r} is not UTF-8") from None
    if labels.dtype.kind not in "biufUO":
        raise DataError(f"labels must be numbers or strings, not {labels.dtype}")
    if labels.dtype.kind == "f" and not (finite := np.isfinite(labels)).all():
        row = first_row + finite.argmin()
        raise DataError(f"y[{row}] is NaN or infinite; every row needs a label")
    return labels


def _from_objects(labels: list[Any], first_row: int) -> np.ndarray:
    kinds = set(map(type, labels))
    if all(issubclass(kind, str) for kind in kinds):
        return np.array(labels, dtype=str)
    labels = [label.item() if isinstance(label, np.generic) else label for label in labels]
    for row, label in enumerate(labels, first_row):
        if not isinstance(label, str | int) and not (
            isinstance(label, float) and math.isfinite(label)
        ):
            listed = isinstance(label, list | tuple | set | frozenset | np.ndarray)
            rule = _LISTS if listed else "labels must be strings or finite numbers"
            raise DataError(f"y[{row}] is {label!r}; {rule}")
    if any(issubclass(kind, str) for kind in kinds):
        return np.array([spell(label) for label in labels], dtype=str)
    if all(isinstance(label, bool) for label in labels):
        return np.array(labels, dtype=bool)
    return array_of_numbers(labels)


def distinct(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct labels, and each row's place among them."""
    if labels.dtype.kind in "biuf" and len(labels):
        low, high = int(labels.min()), int(labels.max())
        # Whole numbers in a short range are counted, some ten times quicker than sorting them.
        if high - low < max(len(labels), 1024) and max(-low, high) < EXACT_IN_FLOAT:
            whole = labels.astype(np.intp)
            if labels.dtype.kind != "f" or (whole == labels).all():
                whole -= low
                present = np.zeros(high - low + 1, dtype=bool)
                present[whole] = True
                places = np.cumsum(present, dtype=np.int32) - np.int32(1)
                return (np.flatnonzero(present) + low).astype(labels.dtype), places.take(whole)
    values, places = np.unique(labels, return_inverse=True)
    return values, places.astype(np.int32)
