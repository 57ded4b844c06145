"""Where the rows of CSV text end, so that pyarrow can parse pieces of it side by side."""

import codecs
import csv
import re
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

_LONGEST_ROW = 16 << 20
_ROWS_LOOKED_AT = 30
_DELIMITERS = ",;\t|"


class BadRow(Exception):
    """Its arguments are the row's number and the cause. The file adds its name."""


class Piece(NamedTuple):
    text: bytes  # whole rows
    line: int  # the number of the first


def as_utf8(blocks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    return (text.encode() for text in codecs.iterdecode(blocks, encoding))


class Rows:
    """The grammar of one delimiter. As in pyarrow, only a quote that starts a cell is special."""

    def __init__(self, delimiter: str) -> None:
        self.delimiter, self._mark = delimiter, re.escape(delimiter).encode()
        within = rb"[^%b\r\n]" % self._mark
        self._quoted = rb'(?<!%b)"(?:[^"]++|"")*+"(?= *+(?!%b))' % (within, within)
        self._closed = re.compile(rb'(?:[^"]++|%b|(?<=%b)")*+' % (self._quoted, within))
        self._row = re.compile(rb"((?:%b|[^\r\n])*+)(?:\r\n|\n|\r)" % self._quoted)
        self._blank = rb'(?:[ \t%b]|"")*+' % self._mark

    def pieces(self, blocks: Iterable[bytes], cut_off: Callable[[], bool]) -> Iterator[Piece]:
        """The text in whole rows. If it was `cut_off`, its last line may not be one."""
        rest, line = b"", 1
        for block in blocks:
            text = (rest + block).removeprefix(codecs.BOM_UTF8)
            size = self._whole_size(text)
            rest = text[size:]
            if size:
                yield Piece(text := text[:size], line)
                line += line_count(text)
            if len(rest) > _LONGEST_ROW:
                raise BadRow(
                    line, f"a quote is not closed, or the row exceeds {_LONGEST_ROW:,} bytes"
                )
        if rest and not cut_off():
            if self._whole_size(rest := rest + b"\n") < len(rest):
                raise BadRow(line, 'a quote is not closed; within quotes, write one as ""')
            yield Piece(rest, line)

    def each(self, piece: Piece) -> Iterator[tuple[int, bytes, Piece]]:
        """Each row's number and text, and what follows it."""
        line, text = piece.line, memoryview(piece.text)
        for row in self._row.finditer(piece.text):
            after = line + line_count(row[0])
            yield line, row[1], Piece(text[row.end() :], after)  # type: ignore[arg-type]
            line = after

    def is_blank(self, row: bytes) -> bool:
        return bool(re.fullmatch(self._blank, row))

    def tidied(self, piece: Piece, header: bytes) -> Piece:
        """The piece with the rows emptied that have only delimiters, or repeat the header."""
        again = rb"(?:\xef\xbb\xbf)?" + re.escape(header)
        useless = rb"(?:%b|(?![\r\n])%b)(?=[\r\n])" % (again, self._blank)
        starts = (rb"\n", rb"\r") if b"\r" in piece.text else (rb"\n",)
        if not any(re.search(start + useless, b"\n" + piece.text) for start in starts):
            return piece
        pattern = rb"(?<![^\r\n])%b|(%b)" % (useless, self._quoted)
        return piece._replace(text=re.sub(pattern, rb"\1", piece.text))

    def cells(self, row: bytes) -> list[str]:
        text = row.decode(errors="replace")
        try:
            return next(csv.reader([text], delimiter=self.delimiter))
        except csv.Error:  # a cell too long for it
            return text.split(self.delimiter)

    def _whole_size(self, text: bytes) -> int:
        """The bytes up to the last line break outside quotes. A last CR may be half of CRLF."""
        end = len(text)
        while size := text.rfind(b"\n", 0, end) + 1 or text.rfind(b"\r", 0, max(end - 1, 0)) + 1:
            if b'"' not in text or (end := self._closed.match(text, 0, size).end()) == size:  # type: ignore[union-attr]
                break
        return size


def line_count(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n"))) or text.count(b"\r")


def advice(start: Piece, delimiter: str, header_row: int) -> str:
    """For messages: the flags that would make the header the row with the most names."""

    def names(mark: str, row: bytes) -> int:
        return sum(bool(re.search(r"[^\W\d]", cell)) for cell in Rows(mark).cells(row))

    rows = [row for _, row, _ in islice(Rows(delimiter).each(start), _ROWS_LOOKED_AT)]
    tried = [(mark, at) for mark in delimiter + _DELIMITERS for at in range(len(rows))]
    mark, at = max(tried, key=lambda each: names(each[0], rows[each[1]]))
    if header_row >= len(rows) or names(mark, rows[at]) <= names(delimiter, rows[header_row]):
        return ""
    spelled = "tab" if mark == "\t" else repr(mark)
    causes = {
        f"--delimiter {spelled}": f"cells seem to be separated by {spelled}" * (mark != delimiter),
        f"--skip-rows {at}": f"the header seems to be row {at + 1}" * (at != header_row),
    }
    flags = [flag for flag, cause in causes.items() if cause]
    return f"; {' and '.join(map(causes.__getitem__, flags))}, so pass {' '.join(flags)}"
