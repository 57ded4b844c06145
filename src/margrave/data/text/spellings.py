"""The growing list of the labels that a reader has met, each checked when it first comes."""

import math
import re

import numpy as np

from margrave.data.labels import (
    MAX_CLASSES,
    NOT_FINITE,
    REAL_VALUED,
    looks_real_valued,
    number_of,
)
from margrave.data.text.faults import quoted
from margrave.errors import DataError

LARGEST_GRADE = 3.4028234e38  # of float32
INVISIBLE = re.compile(r"[\s\x7f\u200b\ufeff]")


class BadLabel(Exception):
    """A label is refused. The reader adds the file and line."""


class Spellings:
    """Numbers labels in the order they come. With `as_classes`, their count stays bounded."""

    def __init__(self, as_classes: bool) -> None:
        self.names: list[str] = []
        self.index: dict[bytes, int] = {b"": -1}  # a row with no label
        self.last_fraction = ""
        self._as_classes = as_classes
        self._fractions: set[float] = set()
        self.may_be_real = False  # whether to accept what looks like measurements

    def add(self, token: bytes) -> int:
        """Check a label that is not in `index` yet, and give it the next number."""
        try:
            name = token.decode()
        except UnicodeDecodeError:
            shown = quoted(token.decode(errors="replace"))
            raise BadLabel(f"the label {shown} is not UTF-8; save the file as UTF-8") from None
        number = number_of(name)
        if number is None:
            _check_word(name)
            self.may_be_real = True
        elif isinstance(number, float) and math.isinf(number):
            raise BadLabel(f"the label {quoted(name)} is too large a number")
        elif isinstance(number, float) and self._as_classes:
            self._fractions.add(number)
            self.last_fraction = name
            self.refuse_real_values()
        if self._as_classes and len(self.names) == MAX_CLASSES:
            raise BadLabel(f"there are more than {MAX_CLASSES:,} different labels; {REAL_VALUED}")
        self.index[token] = len(self.names)
        self.names.append(name)
        return self.index[token]

    def refuse_real_values(self, rows: float = math.inf) -> None:
        """Raise BadLabel if the labels so far, in this many rows, cannot be classes."""
        if not self.may_be_real and looks_real_valued(len(self._fractions), rows):
            raise BadLabel(
                f"{quoted(self.last_fraction)} is one of {len(self._fractions)} different labels "
                f"that are not whole; {REAL_VALUED}"
            )


def grade_of(spelling: str) -> float:
    """The number that a label spells, or BadLabel."""
    number = number_of(spelling)
    _refuse_comma(spelling)
    if number is None or abs(number) > LARGEST_GRADE:
        cause = "is not a number" if number is None else "is too large"
        raise BadLabel(f"the label {quoted(spelling)} {cause}")
    return float(number)


def grades_of(spellings: list[str], source: str) -> np.ndarray:
    """The numbers that a store's labels spell."""
    try:
        return np.array([grade_of(spelling) for spelling in spellings])
    except BadLabel as error:
        raise DataError(f"{source}: {error}") from None


def _refuse_comma(name: str) -> None:
    if "," in name:
        raise BadLabel(
            f"the label {quoted(name)} has a comma: a decimal comma must be a point, "
            "and multi-label rows need --task multilabel"
        )


def _check_word(name: str) -> None:
    if NOT_FINITE.fullmatch(name):
        raise BadLabel(f"the label is {quoted(name)}; NaN and infinity cannot be labels")
    _refuse_comma(name)
    if INVISIBLE.search(name):
        raise BadLabel(f"the label {quoted(name)} holds an invisible character")
