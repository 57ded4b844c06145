"""Parsing one piece of SVMlight text. Pieces know nothing of each other, so any thread will do."""

from dataclasses import dataclass

import numpy as np

from margrave.data import svmlight_scan as scan
from margrave.data.pieces import Piece
from margrave.data.svmlight_faults import describe
from margrave.kernels.rows import SparseRows

MAX_TOKEN_BYTES = 1000  # arrays of strings are as wide as their longest


class BadText(Exception):
    """A piece cannot be parsed. The reader adds the file and line."""

    def __init__(self, cause: str, at: int) -> None:
        super().__init__(cause)
        self.at = at


@dataclass(frozen=True)
class Column:
    """One token for each row, as the piece's distinct tokens and an index into them."""

    tokens: list[bytes]  # in the order they come; empty bytes stand for a missing token
    starts: list[int]  # where each first stands in the text
    numbers: np.ndarray


@dataclass(frozen=True)
class ParsedPiece:
    rows: SparseRows
    labels: Column | None
    qids: np.ndarray | None
    width: int
    lines: int


def parse_piece(piece: Piece, need_labels: bool, keep_labels: bool, query_id: bool) -> ParsedPiece:
    """The rows of a piece, in arrays of their own."""
    text = np.frombuffer(piece.text, dtype=np.uint8)
    facts = np.zeros(scan.FACT_COUNT, dtype=np.int64)
    scan.count_marks(text, piece.size, facts)
    lines, colons = int(facts[scan.LINES]), int(facts[scan.COLONS])
    offsets = np.empty(lines + 1, dtype=np.int64)
    rows = SparseRows(offsets, np.empty(colons, np.uint32), np.empty(colons, np.float32))
    labels = scan.Tokens(*np.empty((2, lines), dtype=np.int32))
    qids = scan.Tokens(*np.empty((2, lines if query_id else 0), dtype=np.int32))
    count = scan.scan_rows(text, piece.size, need_labels, query_id, rows, labels, qids, facts)
    if count < 0:
        at, feature = int(facts[scan.FAULT_AT]), int(facts[scan.FAULT_ID])
        raise BadText(describe(piece.text, piece.size, count, at, feature), at)
    entries = offsets[count]
    return ParsedPiece(
        SparseRows(offsets[: count + 1], _head(rows.ids, entries), _head(rows.values, entries)),
        _column(piece, labels, count) if keep_labels else None,
        _strings(_column(piece, qids, count)) if query_id else None,
        int(facts[scan.WIDTH]),
        lines,
    )


def _head(array: np.ndarray, length: int) -> np.ndarray:
    """A view, unless that would keep much unused memory alive, as after dropping many zeros."""
    return array[:length] if length >= 0.9 * len(array) else array[:length].copy()


def _column(piece: Piece, spans: scan.Tokens, rows: int) -> Column:
    text = np.frombuffer(piece.text, dtype=np.uint8)
    slots = np.zeros(2 << rows.bit_length(), dtype=np.int32)
    numbers, first_rows = np.empty(rows, dtype=np.int32), np.empty(rows, dtype=np.int32)
    first_rows = first_rows[: scan.number_tokens(text, spans, slots, numbers, first_rows)]
    starts, stops = spans.starts[first_rows].tolist(), spans.stops[first_rows].tolist()
    for start, stop in zip(starts, stops, strict=True):
        if stop - start > MAX_TOKEN_BYTES:
            raise BadText(
                f"a label or qid is longer than the limit, {MAX_TOKEN_BYTES} bytes", start
            )
    tokens = [bytes(piece.text[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    return Column(tokens, starts, numbers)


def _strings(column: Column) -> np.ndarray:
    names = [token.decode(errors="backslashreplace") for token in column.tokens]
    return np.array(names, dtype=str).take(column.numbers)
