"""A CSV or TSV file: its header, and jobs that parse pieces of it."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice

import pyarrow as pa
from pyarrow import csv

from margrave.data.schema import Header
from margrave.data.tables.cells import NO_NUMBER, Cells, unpadded
from margrave.data.tables.content import Content
from margrave.data.tables.csv_rows import BadRow, Piece, Rows, advice, as_utf8
from margrave.data.text.faults import not_text
from margrave.errors import DataError
from margrave.options import SourceOptions

_TEXT = pa.dictionary(pa.int32(), pa.string())
_RETRIES = 8  # of a piece, each with one more column as text, before all are
_GROUPED = re.compile(rb'(?<![^;\r\n" ])-?[1-9][0-9]{0,2}\.[0-9]{3}(?![^;\r\n" ])')
_FRACTION = re.compile(rb'(?<![^;\r\n" ])-?[0-9]*\.[0-9]+(?![^;\r\n" ])')
_NOT_UTF8 = "the text is not UTF-8; name its encoding, as in --encoding cp1252"


class CsvFile:
    def __init__(
        self, name: str, content: Content, kind: str, options: SourceOptions, piece_bytes: int
    ) -> None:
        self.names: list[str] = []
        self.indexes: list[str] = []
        self._name, self._content, self._options = name, content, options
        self._rows = Rows(options.delimiter or ("\t" if kind == "tsv" else ","))
        self._decimal, self._header_text = options.decimal or ".", b""
        self._mark_unsure = self._rows.delimiter == ";" and not options.decimal
        self._worded: set[int] = set()  # columns of numbers in which pyarrow met something else
        self.advice: Callable[[], str] = str
        blocks = content.blocks(piece_bytes)
        blocks = as_utf8(blocks, options.encoding) if options.encoding else self._if_text(blocks)
        with self._naming():
            self._pieces = self._after_header(self._rows.pieces(blocks, lambda: content.cut_off))

    @property
    def position(self) -> int:
        return self._content.position

    def jobs(
        self, header: Header, places: Sequence[int], texts: Collection[int]
    ) -> Iterator[Callable[[], Cells]]:
        """Each parses the columns at `places`. Those among `texts` stay as they are written."""
        with self._naming():
            for piece in self._pieces:
                if self._mark_unsure and b"." in piece.text:
                    self._check_mark(piece)
                yield partial(self._cells, piece, header, places, texts)

    def _if_text(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        first = next(blocks, b"")
        if first.startswith(b"PAR1\x15"):
            raise DataError(f"{self._name}: this is Parquet; pass --format parquet")
        if cause := not_text(first[:256]):
            raise DataError(
                f"{self._name}: {cause}{', or pass --encoding utf-16' * ('-16' in cause)}"
            )
        yield from chain([first], blocks)

    def _after_header(self, pieces: Iterator[Piece]) -> Iterator[Piece]:
        count = 0
        for number, piece in enumerate(pieces):
            for line, row, rest in self._rows.each(piece):
                if count >= (self._options.skip_rows or 0) and not self._rows.is_blank(row):
                    if not number:
                        self.advice = partial(advice, piece, self._rows.delimiter, count)
                    self._check_utf8(line, row)
                    self._header_text = row
                    self.names = [unpadded(name) for name in self._rows.cells(row)]
                    return chain([Piece(bytes(rest.text), rest.line)], pieces)
                count += 1
        return pieces

    def _check_mark(self, piece: Piece) -> None:
        """Semicolons go with decimal commas, so 1.234 is in doubt until some 0.5 has come."""
        if any(not _GROUPED.fullmatch(found[0]) for found in _FRACTION.finditer(piece.text)):
            self._mark_unsure = False
        elif found := _GROUPED.search(piece.text):
            raise BadRow(
                piece.line + piece.text.count(b"\n", 0, found.start()),
                f"the point in {found[0].decode()} may separate thousands; pass --decimal '.' if "
                "it is the decimal mark, or else save the file without thousands separators",
            )

    def _cells(
        self, piece: Piece, header: Header, places: Sequence[int], texts: Collection[int]
    ) -> Cells:
        """Rows that hold nothing are looked for only if a number is missing."""
        with self._naming():
            try:
                batch = self._parsed(piece, places, as_text := {*texts, *self._worded})
                number = next((at for at, place in enumerate(places) if place not in as_text), None)
                numbered = number is None or self.names[places[number]].isdigit()  # names parse too
                suspect = numbered or batch.column(number).null_count
            except pa.ArrowInvalid:
                batch, suspect = None, True
            if suspect:
                before, piece = piece, self._rows.tidied(piece, self._header_text)
                if batch is None or piece is not before:
                    batch = self._parsed_anyhow(piece, places, texts)
        return Cells(batch, places, header, partial(self._line_of, piece), self._decimal)

    def _parsed_anyhow(
        self, piece: Piece, places: Sequence[int], texts: Collection[int]
    ) -> pa.RecordBatch:
        """Text gives the same numbers, only slowly, so threads may learn of it in any order."""
        for _ in range(_RETRIES):
            try:
                return self._parsed(piece, places, {*texts, *self._worded})
            except pa.ArrowInvalid as error:
                if not (found := re.search(r"column #(\d+).* to double", str(error))):
                    break
                self._worded = self._worded | {int(found[1])}
        try:
            return self._parsed(piece, places, set(places))
        except pa.ArrowInvalid as error:
            self._find_bad_row(piece)
            raise BadRow(piece.line, f"this or a later row cannot be parsed ({error})") from None

    def _parsed(
        self, piece: Piece, places: Sequence[int], texts: Collection[int]
    ) -> pa.RecordBatch:
        names, number = list(map(str, range(len(self.names)))), pa.float64()
        kinds = {names[place]: _TEXT if place in texts else number for place in places}
        table = csv.read_csv(
            pa.BufferReader(piece.text or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(piece.text) + 2, column_names=names),
            csv.ParseOptions(delimiter=self._rows.delimiter, newlines_in_values=True),
            csv.ConvertOptions(
                column_types=kinds,
                include_columns=list(kinds),
                null_values=NO_NUMBER,
                decimal_point=self._decimal,
            ),
            pa.system_memory_pool(),
        )
        if batches := table.to_batches():
            return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
        return pa.RecordBatch.from_arrays([pa.nulls(0)] * len(kinds), list(kinds))

    def _find_bad_row(self, piece: Piece) -> None:
        for line, row, _ in self._rows.each(piece):
            if row and (count := len(self._rows.cells(row))) != len(self.names):
                hint = "; a cell that holds the delimiter needs quotes" * (count > len(self.names))
                raise BadRow(
                    line,
                    f"the row has {count:,} cell{'s' * (count > 1)}, but the header has "
                    f"{len(self.names):,}{self.advice() or hint}",
                )
            self._check_utf8(line, row)

    def _line_of(self, piece: Piece, index: int) -> int:
        lines = (line for line, row, _ in self._rows.each(piece) if row)
        return next(islice(lines, index, None), piece.line)

    @staticmethod
    def _check_utf8(line: int, row: bytes) -> None:
        if row.decode(errors="ignore").encode() != row:
            raise BadRow(line, _NOT_UTF8)

    @contextmanager
    def _naming(self) -> Iterator[None]:
        try:
            yield
        except BadRow as error:
            raise DataError(f"{self._name}, row {error.args[0]}: {error.args[1]}") from None
        except UnicodeError as error:
            raise DataError(f"{self._name} is not in the --encoding given ({error})") from None
