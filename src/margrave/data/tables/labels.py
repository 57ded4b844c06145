"""Numbering the labels of tables as they come. Any text will do."""

import math

import numpy as np

from margrave.data.chunks import Chunk
from margrave.data.labels import (
    MAX_CLASSES,
    NOT_FINITE,
    REAL_VALUED,
    TRUTHS,
    labels_in,
    looks_real_valued,
    number_of,
    plain_word,
)
from margrave.data.schema import folded
from margrave.data.tables.cells import NO_NUMBER, Cells
from margrave.data.tags import Tags, take_labels, translated
from margrave.errors import DataError

_TOTALS = ("total", "totals", "grand total", "sum")
_GAPS = {*NO_NUMBER} - {"None", "-", "."}  # which may well be classes beside numbers


class Labels:
    def __init__(self, lists: bool) -> None:
        self.spellings: list[str] = []
        self._lists, self._fractions, self._has_words = lists, 0, False
        self._numbers: dict[str, int] = {}  # by spelling, and by its plain word
        self._last_is_new = False  # whether the last row so far is the first with its label
        self._gap: DataError | None = None  # for the first label such as NA

    def number(self, chunk: Chunk, texts: list[str], cells: Cells, place: int) -> None:
        """Make a chunk's labels, which index `texts`, index the spellings."""

        def error(code: int, cause: str) -> DataError:
            return cells.error(np.argmax(chunk.labels == code), place, cause)

        lists = [labels_in(text) if self._lists else [text] for text in texts]
        is_alone = np.count_nonzero(chunk.labels == (last := chunk.labels[-1])) == 1
        self._last_is_new = is_alone and texts[last] not in self._numbers
        for code, names in enumerate(lists):
            if self._lists and texts[code].startswith("[") and texts[code].endswith("]"):
                raise error(code, "join the labels by commas alone, without brackets or quotes")
            for name in (name for name in names if name not in self._numbers):
                if cause := self._add(name):
                    raise error(code, cause)
                if _is_gap(name) and not self._gap:
                    self._gap = error(code, _unlabelled(name))
        numbers = np.array([self._numbers[name] for names in lists for name in names], np.int32)
        if not self._lists:
            chunk.labels = numbers.take(chunk.labels)
            return
        distinct = Tags.of_counts(np.array(list(map(len, lists))), np.arange(len(numbers)))
        chunk.tags = translated(take_labels(distinct, chunk.labels.astype(np.uint32)), numbers)
        chunk.labels = np.full(len(chunk), -1, np.int32)

    def check_whole(self, name: str, rows: int) -> None:
        """Refuse what shows only at the end of training data."""
        if self._look_real_valued(rows):
            raise DataError(f"{name} has many labels that are not whole; {REAL_VALUED}")
        others = [plain_word(label) for label in self.spellings if not _is_gap(label)]
        if self._gap and len(others) > 1 and all(map(_is_value, others)):
            raise self._gap
        if self._last_is_new and not self._lists and folded(self.spellings[-1]) in _TOTALS:
            raise DataError(f"the last row of {name} holds totals, not an example; delete it")

    def _look_real_valued(self, rows: float = math.inf) -> bool:
        return not self._has_words and looks_real_valued(self._fractions, rows)

    def _add(self, name: str) -> str | None:
        """Returns why a label is refused, if it is."""
        if (word := plain_word(name)) in self._numbers:
            self._numbers[name] = self._numbers[word]
            return None
        number = number_of(name)
        if name in ("", "nan", "NaN") or number in (math.inf, -math.inf):
            return _unlabelled(name)
        self._has_words |= number is None
        self._fractions += isinstance(number, float)
        if len(self.spellings) == MAX_CLASSES or self._look_real_valued():
            return f"there are too many different labels; {REAL_VALUED}"
        self._numbers[name] = self._numbers[word] = len(self.spellings)
        self.spellings.append(name)
        return None


def _is_gap(label: str) -> bool:
    """Whether a label stands for a missing one, if all the others are values."""
    return label in _GAPS or bool(NOT_FINITE.fullmatch(label))


def _is_value(word: str) -> bool:
    return word in TRUTHS or number_of(word) is not None


def _unlabelled(label: str) -> str:
    return f"the label is {repr(label) if label else 'empty'}; every row needs one"
