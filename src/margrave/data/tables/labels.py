"""Numbering the labels of tables as they come. Any text will do."""

import math

import numpy as np

from margrave.data.chunks import Chunk
from margrave.data.labels import MAX_CLASSES, NOT_FINITE, REAL_VALUED, looks_real_valued, number_of
from margrave.data.schema import folded
from margrave.data.tables.cells import Cells
from margrave.data.tags import Tags, take_labels, translated
from margrave.errors import DataError

_TOTALS = ("total", "totals", "grand total", "sum")


class Labels:
    def __init__(self, lists: bool) -> None:
        self.spellings: list[str] = []
        self._lists, self._fractions, self._has_words = lists, 0, False
        self._numbers: dict[str, int] = {}
        self._last_is_new = False  # whether the last row so far is the first with its label

    def number(self, chunk: Chunk, texts: list[str], cells: Cells, place: int) -> None:
        """Make a chunk's labels, which index `texts`, index the spellings."""
        lists = [
            [name for part in text.split(",") if (name := part.strip())] if self._lists else [text]
            for text in texts
        ]
        is_alone = np.count_nonzero(chunk.labels == (last := chunk.labels[-1])) == 1
        self._last_is_new = is_alone and texts[last] not in self._numbers
        for code, names in enumerate(lists):
            for name in names:
                if name not in self._numbers and (cause := self._add(name)):
                    raise cells.error(np.argmax(chunk.labels == code), place, cause)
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
        if self._last_is_new and not self._lists and folded(self.spellings[-1]) in _TOTALS:
            raise DataError(f"the last row of {name} holds totals, not an example; delete it")

    def _look_real_valued(self, rows: float = math.inf) -> bool:
        return not self._has_words and looks_real_valued(self._fractions, rows)

    def _add(self, name: str) -> str | None:
        """Returns why a label is refused, if it is."""
        number = number_of(name)
        if not name or NOT_FINITE.fullmatch(name) or number in (math.inf, -math.inf):
            return f"the label is {repr(name) if name else 'empty'}; every row needs one"
        self._has_words |= number is None
        self._fractions += isinstance(number, float)
        if len(self.spellings) == MAX_CLASSES or self._look_real_valued():
            return f"there are too many different labels; {REAL_VALUED}"
        self._numbers[name] = len(self.spellings)
        self.spellings.append(name)
        return None
