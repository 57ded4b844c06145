"""What parsing a piece gives, in any format, and the steps from a kernel's arrays to it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from margrave.data.chunks import Chunk
from margrave.data.text import scanning
from margrave.data.text.cutting import Piece
from margrave.data.text.faults import BadText
from margrave.data.text.scanning import Tokens
from margrave.kernels.rows import SparseRows

MAX_TOKEN_BYTES = 1000  # arrays of strings are as wide as their longest
LAST_ASCII = 0x7F


@dataclass(frozen=True)
class Column:
    """One token for each row, as the piece's distinct tokens and an index into them."""

    tokens: list[bytes]  # in the order they come; empty bytes stand for a missing token
    starts: list[int]  # where each first stands in the text
    numbers: np.ndarray
    offsets: np.ndarray | None = None  # where each row's numbers start, if rows have lists
    measurements: bool = False  # the tokens are many, and known to be numbers


@dataclass(frozen=True)
class ParsedPiece:
    chunk: Chunk  # the reader fills in its labels, which it numbers in file order
    labels: Column | None
    lines: int
    # Where the first row with a qid (True) and the first without (False) start, in that order.
    qid_starts: dict[bool, int] | None = None
    # For rows that are yet to grow: the jobs that make chunks of bounded size out of `chunk`.
    growth: Callable[[Chunk], Iterator[Callable[[], Chunk]]] | None = None


def survey(piece: Piece, marks: bytes) -> tuple[np.ndarray, np.ndarray, SparseRows]:
    """The text, its facts, and room for its rows, given that each entry has one of `marks`."""
    text = np.frombuffer(piece.text, dtype=np.uint8)
    facts = np.zeros(scanning.FACT_COUNT, dtype=np.int64)
    scanning.count_marks(text, piece.size, marks[0], marks[-1], facts)
    return text, facts, empty_rows(facts[scanning.LINES], facts[scanning.MARKS])


def empty_rows(rows: int, entries: int) -> SparseRows:
    offsets = np.empty(rows + 1, dtype=np.int64)
    return SparseRows(offsets, np.empty(entries, np.uint32), np.empty(entries, np.float32))


def empty_tokens(rows: int) -> Tokens:
    return Tokens(*np.empty((2, rows), dtype=np.int32))


def unlabelled_chunk(rows: SparseRows, count: int, width: int, source: int) -> Chunk:
    """The first `count` rows, which a kernel has filled."""
    offsets, entries = rows.offsets[: count + 1], rows.offsets[count]
    filled = SparseRows(offsets, _head(rows.ids, entries), _head(rows.values, entries))
    return Chunk(filled, np.full(count, -1, dtype=np.int32), None, int(width), source=source)


def _head(array: np.ndarray, length: int) -> np.ndarray:
    """A view, unless that would keep much unused memory alive, as after dropping many zeros."""
    return array[:length] if length >= 0.9 * len(array) else array[:length].copy()


def column(piece: Piece, spans: Tokens, rows: int) -> Column:
    text = np.frombuffer(piece.text, dtype=np.uint8)
    slots = np.zeros(2 << rows.bit_length(), dtype=np.int32)
    numbers, first_rows = np.empty(rows, dtype=np.int32), np.empty(rows, dtype=np.int32)
    first_rows = first_rows[: scanning.number_tokens(text, spans, slots, numbers, first_rows)]
    _longest(Tokens(spans.starts[first_rows], spans.stops[first_rows]))
    starts, stops = spans.starts[first_rows].tolist(), spans.stops[first_rows].tolist()
    tokens = [bytes(piece.text[start:stop]) for start, stop in zip(starts, stops, strict=True)]
    return Column(tokens, starts, numbers)


def short_strings(piece: Piece, spans: Tokens, rows: int) -> np.ndarray:
    """One token for each row, as NumPy strings. ASCII needs no Python work for a row or a run."""
    width = _longest(Tokens(spans.starts[:rows], spans.stops[:rows]))
    characters = np.zeros((rows, width), dtype=np.uint32)
    text = np.frombuffer(piece.text, dtype=np.uint8)
    if scanning.widen_tokens(text, spans, characters) <= LAST_ASCII:
        return characters.view(f"U{width}").ravel()
    distinct = column(piece, spans, rows)
    return np.array(list(map(_decoded, distinct.tokens)), dtype=str).take(distinct.numbers)


def remarks(piece: Piece, spans: Tokens, rows: int) -> np.ndarray:
    """One comment or tag for each row, as Python strings, which may be of any length."""
    if (spans.stops[:rows] <= spans.starts[:rows]).all():
        return np.full(rows, "", object)
    places = zip(spans.starts[:rows].tolist(), spans.stops[:rows].tolist(), strict=True)
    return np.array([_decoded(piece.text[start:stop].strip()) for start, stop in places], object)


def _decoded(token: bytes | bytearray) -> str:
    return token.decode(errors="backslashreplace")


def _longest(spans: Tokens) -> int:
    lengths = spans.stops - spans.starts
    longest = int(lengths.max(initial=1))
    if longest > MAX_TOKEN_BYTES:
        start = int(spans.starts[np.argmax(lengths > MAX_TOKEN_BYTES)])
        raise BadText(f"a label or qid is longer than the limit, {MAX_TOKEN_BYTES} bytes", start)
    return longest
