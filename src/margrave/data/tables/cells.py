"""Some rows of a table's columns, of whatever Arrow types, as numbers or as text."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from margrave.data.labels import NOT_FINITE, NUMBER, TRUTHS, spell
from margrave.data.schema import Header, is_missing
from margrave.data.tables import arrow
from margrave.errors import DataError

# The usual ways to write that there is no number. As labels and categories, these are plain text.
NO_NUMBER = (
    *("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan"),
    *("NULL", "null", "None", "\\N", "?", "-", "."),
    *("#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"),
)
LARGEST = float(np.finfo(np.float32).max)
_PLAIN_IDS = {  # of the types that convert side by side
    pa.type_for_alias(name).id
    for name in ("f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8")
}
_PADDED_QUOTES = re.compile(r' +"((?:[^"]|"")*)" *')
_MARKED = re.compile(r"[-+]?[0-9.,' \u00a0\u202f’]*[0-9]([eE][-+]?[0-9]+)?")


class Cells:
    """Columns are known by their place in the header."""

    def __init__(
        self, batch: pa.RecordBatch, places: Sequence[int], header: Header,
        row_number: Callable[[int], int], decimal: str = ".",
    ) -> None:  # fmt: skip
        self.words: dict[int, tuple[int, str]] = {}  # the first in each column of numbers
        self._batch, self._header, self.row_number = batch, header, row_number
        self._indexes = {place: index for index, place in enumerate(places)}
        self._decimal = decimal

    def __len__(self) -> int:
        return self._batch.num_rows

    def add_constant(self, place: int, text: str) -> None:
        self._indexes[place] = self._batch.num_columns
        self._batch = self._batch.append_column(f"+{place}", arrow.repeated(text, len(self)))

    def column(self, place: int) -> pa.Array:
        return self._batch.column(self._indexes[place])

    def error(self, row: Any, place: int, cause: str) -> DataError:
        name = self._header.names[place]
        return DataError(
            f"{self._header.holder}, row {self.row_number(int(row))}, "
            f"column {repr(name) if name else place + 1}: {cause}"
        )

    def numbers(self, places: Sequence[int]) -> np.ndarray:
        """Floats as [rows, places], with NaN for an empty cell or a word."""
        indexes, kinds = [self._indexes[place] for place in places], self._batch.schema.types
        plain = [kinds[index].id in _PLAIN_IDS for index in indexes]
        chosen = [index for index, is_plain in zip(indexes, plain, strict=True) if is_plain]
        if chosen and all(plain):
            return arrow.matrix_of(self._batch.select(chosen))
        numbers = np.empty((len(self), len(places)))
        if chosen:
            numbers[:, plain] = arrow.matrix_of(self._batch.select(chosen))
        for at in np.flatnonzero(np.logical_not(plain)).tolist():
            numbers[:, at] = self._converted(places[at])
        return numbers

    def texts(self, place: int, lists: bool = False) -> tuple[list[str], np.ndarray]:
        """The distinct cells without padding, in the order they come, and each row's index.

        With `lists`, commas join a cell's labels.
        """
        values, codes = self._distinct(place, lists)
        texts = [_text_of(value) for value in values]
        if self._decimal == "," and not lists:
            pointed = (text.replace(",", ".") for text in texts)
            texts = [p if NUMBER.fullmatch(p) else t for p, t in zip(pointed, texts, strict=True)]
        return texts, codes

    def _joined(self, place: int) -> pa.Array:
        """Lists of labels, spelled as in CSV."""
        rows = [list(map(_text_of, row or ())) for row in self.column(place).to_pylist()]
        for number, row in enumerate(rows):
            if any("," in label for label in row):
                raise self.error(number, place, "a label in a list may not hold a comma")
        return arrow.of_texts(list(map(",".join, rows)))

    def _distinct(self, place: int, lists: bool = False) -> tuple[list[Any], np.ndarray]:
        if _is_list(column := self.column(place)):
            if not lists:
                raise self._unfit(place, "single values; lists are labels for --task multilabel")
            column = self._joined(place)
        try:
            column = column if _is_encoded(column) else column.dictionary_encode()
            values, kind = column.dictionary, column.type.value_type
            if not (arrow.is_text(kind) or _is_whole(kind) or kind == pa.float64()):
                values = values.cast(pa.string())
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise self._unfit(place, "text") from None
        codes = np.nan_to_num(arrow.vector_of(column.indices), nan=-1).astype(np.int64)
        used, firsts, codes = np.unique(codes, return_index=True, return_inverse=True)
        order = np.argsort(firsts)
        found = [None if code < 0 else values[code].as_py() for code in used[order].tolist()]
        return found, np.argsort(order).take(codes)

    def _converted(self, place: int) -> np.ndarray:
        column = self.column(place)
        kind = column.type.value_type if _is_encoded(column) else column.type
        if arrow.is_text(kind):
            return self._parsed(place)
        tests = pa.types.is_floating, pa.types.is_decimal, pa.types.is_null, _is_whole
        if not any(test(kind) for test in tests):
            remedy = "--ignore" if pa.types.is_nested(kind) else "--ignore or --categorical"
            raise self._unfit(place, f"numbers; pass it to {remedy}")
        return arrow.vector_of(column.cast(pa.float64(), safe=False))

    def _parsed(self, place: int) -> np.ndarray:
        """A cell with a digit was meant as a number, so it never counts as missing."""
        cells, codes = self._distinct(place)
        numbers = np.full(len(cells), np.nan)
        for code, cell in enumerate(cells):
            text = unpadded(cell or "")
            if (number := _number_in(text, self._decimal)) is not None:
                numbers[code] = number
            elif text in NO_NUMBER:
                continue
            elif any(map(str.isdigit, text)):
                raise self.error(np.argmax(codes == code), place, _refusal(text, self._decimal))
            elif place not in self.words:
                self.words[place] = int(np.argmax(codes == code)), text
        return numbers.take(codes)

    def _unfit(self, place: int, wanted: str) -> DataError:
        name, kind = self._header.names[place], self.column(place).type
        return DataError(f"{self._header.holder}: the column {name!r} holds {kind}, not {wanted}")


def not_a_number(text: str) -> str:
    return f"{text[:40]!r} is not a number; pass the column to --categorical or --ignore"


def unpadded(text: str) -> str:
    """Padding before a quote, as in `1, "bus"`, hides it from the parser."""
    quoted = _PADDED_QUOTES.fullmatch(text)
    return (quoted[1].replace('""', '"') if quoted else text).strip()


def _is_whole(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _is_encoded(column: pa.Array) -> bool:
    return pa.types.is_dictionary(column.type)


def _is_list(column: pa.Array) -> bool:
    return isinstance(column.type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def _text_of(value: Any) -> str:
    return "" if is_missing(value) else unpadded(spell(value).strip("\ufeff\u200b\0"))


def _number_in(text: str, decimal: str) -> float | None:
    if decimal == "," and "." in text:
        return None
    text = text.replace(decimal, ".").replace("−", "-")
    if NUMBER.fullmatch(text) or NOT_FINITE.fullmatch(text):
        return float(text)
    return TRUTHS.get(text.lower())


def _refusal(text: str, decimal: str) -> str:
    if not _MARKED.fullmatch(text):
        return not_a_number(text) + ", or save it as plain numbers"
    other, name = (".", "point") if decimal == "," else (",", "comma")
    if _number_in(text, other) is None:
        return f"{text[:40]!r} is not a plain number; save the file without thousands separators"
    return (
        f"{text[:40]!r} has a {name}; pass --decimal '{other}' if that is the decimal mark, "
        "or else save the file without thousands separators"
    )
