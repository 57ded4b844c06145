"""Reading the labels that a scan has found: as they are, as numbers, or as lists."""

from dataclasses import replace

import numpy as np

from margrave.data.chunks import Chunk
from margrave.data.text import parsed
from margrave.data.text.cutting import Piece
from margrave.data.text.faults import BadText
from margrave.data.text.pairs import COMMA, any_number, byte_at
from margrave.data.text.parsed import Column
from margrave.data.text.reader import Wanted
from margrave.data.text.scanning import Tokens
from margrave.data.text.spellings import BadLabel, grade_of
from margrave.kernels.jit import kernel

_MANY_LABELS = 256  # distinct ones in a piece, which are then checked all at once
_TINY = 1e-60  # `any_number` is not exact far below float32's range


def read_labels(piece: Piece, spans: Tokens, chunk: Chunk, wanted: Wanted) -> Column | None:
    """The labels for the reader to number. Numbers go straight into the chunk's grades."""
    rows = len(chunk)
    if not wanted.labels:
        return None
    if wanted.multilabel:
        return _lists(piece, spans, rows)
    if chunk.qids is not None if wanted.grades == "auto" else wanted.grades:
        chunk.grades = _numbers(piece, spans, rows)
        return None
    column = parsed.column(piece, spans, rows)
    if wanted.classes or len(column.tokens) < _MANY_LABELS:
        return column
    return replace(column, measurements=not np.isnan(_usual_numbers(piece, spans, rows)).any())


def _usual_numbers(piece: Piece, spans: Tokens, rows: int) -> np.ndarray:
    numbers = np.empty(rows)
    _scan_numbers(np.frombuffer(piece.text, np.uint8), spans, numbers)
    return numbers


def _numbers(piece: Piece, spans: Tokens, rows: int) -> np.ndarray:
    numbers = _usual_numbers(piece, spans, rows)
    for row in np.flatnonzero(np.isnan(numbers)):
        start, stop = int(spans.starts[row]), int(spans.stops[row])
        try:
            numbers[row] = grade_of(piece.text[start:stop].decode(errors="replace"))
        except BadLabel as error:
            raise BadText(str(error), start) from None
    return numbers


def _lists(piece: Piece, spans: Tokens, rows: int) -> Column:
    most = int((spans.stops[:rows] - spans.starts[:rows]).sum() + rows) // 2
    offsets, labels = np.zeros(rows + 1, np.int64), parsed.empty_tokens(most)
    _split_lists(np.frombuffer(piece.text, np.uint8), spans, offsets, labels)
    return replace(parsed.column(piece, labels, int(offsets[-1])), offsets=offsets)


@kernel
def _scan_numbers(text: np.ndarray, spans: Tokens, numbers: np.ndarray) -> None:
    """NaN stands for a token that needs a closer look."""
    for row in range(len(numbers)):
        stop, value = any_number(text, spans.starts[row], False)
        whole = stop > 0 and stop == spans.stops[row]
        numbers[row] = value + 0.0 if whole and not 0 < abs(value) < _TINY else np.nan


@kernel
def _split_lists(text: np.ndarray, spans: Tokens, offsets: np.ndarray, labels: Tokens) -> None:
    """Find what stands between each row's commas, and skip what is empty."""
    count = 0
    for row in range(len(offsets) - 1):
        start, stop = spans.starts[row], spans.stops[row]
        for at in range(start, stop + 1):
            if at == stop or byte_at(text, at) == COMMA:
                if at > start:
                    labels.starts[np.uint64(count)], labels.stops[np.uint64(count)] = start, at
                    count += 1
                start = at + 1
        offsets[row + 1] = count
