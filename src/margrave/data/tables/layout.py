"""Where one table has a schema's columns, and the rows that its cells make."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from margrave.data.chunks import Chunk
from margrave.data.encoding import category_ids, encoded, filled
from margrave.data.schema import Schema, category_of
from margrave.data.tables.cells import LARGEST, Cells, not_a_number
from margrave.data.tables.table import Table
from margrave.errors import DataError, OptionError

_FILL = "--missing zero or --missing mean"
_LONGEST_QID = 1000
_UNITS_ROW = 10  # the last at which a row of units is expected


class Wanted(NamedTuple):
    """What is read besides the features."""

    labels: bool = False
    grades: bool = False  # the labels are numbers
    lists: bool = False  # a row has any number of labels
    qids: bool = False
    training: bool = False  # weights are read, and every column must have a role
    keep: Sequence[str] = ()


class Converted(NamedTuple):
    cells: Cells
    chunk: Chunk  # whose labels index `labels`
    labels: list[str]
    has_numbers: np.ndarray | bool  # for each numeric column


class Layout:
    def __init__(self, table: Table, schema: Schema, wanted: Wanted) -> None:
        header, self._schema, self._wanted = table.header, schema, wanted
        inputs = header.places(schema.inputs)
        self.numeric, self.categorical = (
            inputs[: len(schema.numeric)],
            inputs[len(schema.numeric) :],
        )
        if wanted.labels and schema.label is None:
            raise no_label(table)

        def place(role: str, needed: bool) -> list[int]:
            name = getattr(schema, role)
            return [header.place(name, role)] if needed and name is not None else []

        self.label, self._qid = place("label", wanted.labels), place("qid", wanted.qids)
        self._weight = place("weight", wanted.training)
        self._kept = {header.names[at]: at for at in (header.place(n, "keep") for n in wanted.keep)}
        self._unnamed = self._others(table, inputs) if wanted.training else []
        self.numbers = [*self.numeric, *self._weight, *self.label * wanted.grades]
        self.texts = [*self.categorical, *self.label * (not wanted.grades), *self._qid]
        self.texts += [*self._kept.values(), *self._unnamed]

    def _others(self, table: Table, inputs: list[int]) -> list[int]:
        """Refuse a column that earlier parts lacked. Returns those that must be empty."""
        schema, header = self._schema, table.header
        roles = schema.label, schema.weight, schema.qid, *schema.ignored
        known = {
            *inputs,
            *(at for name in roles if name is not None for at in header.matches(name)),
        }
        others = [at for at in range(len(header.names)) if at not in known]
        for place in set(others) - table.aside:
            raise DataError(
                f"{header.holder} has the column {header.names[place]!r}, which the earlier data "
                "lacks; pass it to --ignore"
            )
        return [place for place in others if place and not header.names[place]]

    def converted(self, cells: Cells) -> Converted:
        for place in self._unnamed:
            texts, codes = cells.texts(place)
            cause = "the column has no name; give it one, or pass --ignore ''"
            _refuse(cells, place, codes, list(map(bool, texts)), cause)
        numbers, has_numbers = self.checked_numbers(cells)
        found = zip(self._schema.categories, self.categories(cells), strict=True)
        ids = [category_ids(self._schema, name, each).take(codes) for name, (each, codes) in found]
        rows = encoded(numbers if has_numbers is None else filled(self._schema, numbers), ids)
        chunk = Chunk(rows, np.full(len(cells), -1, np.int32), None, self._schema.width)
        labels: list[str] = []
        if self.label and self._wanted.grades:
            chunk.grades = _finite(cells, self.label[0], -LARGEST, "label")
        elif self.label:
            labels, chunk.labels = cells.texts(self.label[0], self._wanted.lists)
        if self._weight:
            chunk.weights = _finite(cells, self._weight[0], 0, "weight").astype(np.float32)
        if self._qid:
            chunk.qids = _qids(cells, *self._qid)
        if self._kept:
            columns = [_plain(cells.column(place)) for place in self._kept.values()]
            chunk.kept = pa.RecordBatch.from_arrays(columns, list(self._kept))
        return Converted(cells, chunk, labels, True if has_numbers is None else has_numbers)

    def checked_numbers(self, cells: Cells) -> tuple[np.ndarray, Any]:
        """The numeric columns in float32. If any cell is missing, also those that have numbers."""
        with np.errstate(over="ignore"):
            numbers = cells.numbers(self.numeric).astype(np.float32, copy=False)
        if np.isfinite(numbers).all():
            return numbers, None
        bad = np.isinf(numbers) if self._schema.missing else ~np.isfinite(numbers)
        if not bad.any():
            self._refuse_units(cells, numbers)
            return numbers, ~np.isnan(numbers).all(axis=0)
        row, at = np.unravel_index(bad.argmax(), bad.shape)
        word_row, word = cells.words.get(place := self.numeric[at], (-1, ""))
        if np.isinf(numbers[row, at]):
            raise cells.error(row, place, "the value is infinite, or beyond float32 (3.4e38)")
        if word_row == row:
            raise cells.error(row, place, f"{not_a_number(word)}, or pass {_FILL}")
        raise cells.error(row, place, f"the cell is empty, NA or NaN; pass {_FILL} to fill it in")

    def _refuse_units(self, cells: Cells, numbers: np.ndarray) -> None:
        """Under the header, words in place of all the numbers are not an example's gaps."""
        worded = [at for at in self.numeric if cells.words.get(at, (-1,))[0] == 0]
        if len(worded) > 1 and cells.row_number(0) <= _UNITS_ROW and np.isnan(numbers[0]).all():
            word = cells.words[worded[0]][1]
            raise cells.error(0, worded[0], f"{word[:40]!r} looks like a unit; delete the row")

    def categories(self, cells: Cells) -> list[tuple[list[str], np.ndarray]]:
        """For each categorical column, its categories here and each row's index among them."""
        found = []
        for place in self.categorical:
            texts, codes = cells.texts(place)
            if not self._schema.missing:
                cause = f"the cell is empty; pass {_FILL} to count it as no category"
                _refuse(cells, place, codes, [not text for text in texts], cause)
            found.append((list(map(category_of, texts)), codes))
        return found


def no_label(table: Table) -> OptionError:
    header = table.header
    return OptionError(f"{header.holder} needs --label to name its labels; {header.listed}")


def _refuse(cells: Cells, place: int, codes: np.ndarray, bad: list[bool], cause: str) -> None:
    if any(bad):
        raise cells.error(np.argmax(codes == bad.index(True)), place, cause)


def _finite(cells: Cells, place: int, least: float, role: str) -> np.ndarray:
    values = cells.numbers([place])[:, 0].astype(np.float64)
    if not (fine := (least <= values) & (values <= LARGEST)).all():
        sign = ", at least 0" * (least == 0)
        raise cells.error(fine.argmin(), place, f"the {role} must be a finite number{sign}")
    return values


def _qids(cells: Cells, place: int) -> np.ndarray:
    texts, codes = cells.texts(place)
    bad = [len(text.splitlines()) != 1 or len(text) > _LONGEST_QID for text in texts]
    _refuse(cells, place, codes, bad, f"a qid must be one line of 1 to {_LONGEST_QID} characters")
    return np.array(list(map(category_of, texts))).take(codes)


def _plain(column: pa.Array) -> pa.Array:
    return column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
