"""The kernels that turn a piece of SVMlight text into rows.

A line is `label [qid:G] id:value ... [# comment]` and ends with LF, CRLF or CR. On bad input the
scan stops and reports where; `faults` puts the cause into words.
"""

import numpy as np

from margrave.data.text.pairs import (
    BAR,
    COLON,
    COMMA,
    HASH,
    LOWER_CASE,
    PLUS,
    POINT,
    any_pair,
    byte_at,
    ends_token,
    is_digit,
    quick_pair,
)
from margrave.data.text.scanning import (
    FAULT_ID,
    WIDTH,
    Tokens,
    ends_line,
    fault,
    is_blank,
    line_stop,
    next_row,
    skip_blanks,
    starts_with,
)
from margrave.data.text.sorting import drop_zeros, irregularities, sort_row
from margrave.kernels.jit import inline, kernel
from margrave.kernels.rows import SparseRows

# What `scan_rows` returns in place of a count of rows.
BAD_TOKEN, REPEATED_ID, NO_LABEL, NO_QID, TABLE_ROW, HASH_IN_LABEL = range(-1, -7, -1)

SEMICOLON, LETTER_A, LETTER_Z = b";az"
QID = int.from_bytes(b"qid:", "little")


@inline
def _ends_row(byte: int) -> bool:
    return ends_line(byte) or byte == HASH


@inline
def _starts_number(byte: int) -> bool:
    return is_digit(byte) or PLUS <= byte <= POINT


@inline
def _label_stop(text: np.ndarray, start: int) -> tuple[int, bool]:
    """Where the label stops, and whether it holds a table's delimiter.

    A first token with a colon is no label unless both sides are words, as in `sport:tennis`.
    """
    at, delimited = start, False
    if starts_with(text, start, QID, 4):
        return start, False
    while not ends_token(byte_at(text, at)):
        byte = byte_at(text, at)
        if byte == COLON and (
            _starts_number(byte_at(text, start)) or _starts_number(byte_at(text, at + 1))
        ):
            return start, False
        delimited |= (byte == COMMA) | (byte == SEMICOLON)
        at += 1
    return at, delimited


@inline
def _qid_span(text: np.ndarray, at: int, any_name: bool) -> tuple[int, int]:
    """The text after `qid:`, or with `any_name` after any word and its colon."""
    colon = at + 3
    if any_name and LETTER_A <= byte_at(text, at) | LOWER_CASE <= LETTER_Z:
        colon = at
        while byte_at(text, colon) != COLON and not ends_token(byte_at(text, colon)):
            colon += 1
    elif not starts_with(text, at, QID, 4):
        return at, at
    if byte_at(text, colon) != COLON or ends_token(byte_at(text, colon + 1)):
        return at, at
    stop = colon + 1
    while not ends_token(byte_at(text, stop)):
        stop += 1
    return colon + 1, stop


@inline
def _scan_pairs(text: np.ndarray, at: int, rows: SparseRows, count: int) -> tuple[int, int]:
    """Append pairs from entry `count` on. Returns where the text stops being pairs, and count."""
    while True:
        length, feature, value = quick_pair(text, at)
        if length == 0:
            at = skip_blanks(text, at)
            if _ends_row(byte_at(text, at)):
                return at, count
            length, feature, value = any_pair(text, at)
            if length == 0:
                return at, count
        rows.ids[np.uint64(count)] = feature
        rows.values[np.uint64(count)] = value
        count += 1
        at += length + 1
        if not is_blank(byte_at(text, at - 1)):
            return at - 1, count


@inline
def _repeated_id(rows: SparseRows, start: int, stop: int) -> int:
    """Sort a row, and return an id that it repeats, or -1."""
    sort_row(rows, start, stop, stop - start)
    ids = rows.ids
    for entry in range(start + 1, stop):
        if ids[np.uint64(entry)] == ids[np.uint64(entry - 1)]:
            return np.int64(ids[np.uint64(entry)])  # type: ignore[return-value]
    return -1


@kernel
def scan_rows(
    text: np.ndarray,
    size: int,
    need_labels: bool,
    lists: bool,
    need_qids: bool,
    loose_qids: bool,
    rows: SparseRows,
    labels: Tokens,
    qids: Tokens,
    comments: Tokens,
    facts: np.ndarray,
) -> int:
    """Fill `rows`, the width and the tokens that have room. Returns the rows, or a fault."""
    row, count, width = 0, 0, 0
    rows.offsets[0] = at = 0
    while True:
        start = next_row(text, at, size, True)
        if start >= size:
            break
        label_stop, delimited = _label_stop(text, start)
        if byte_at(text, label_stop) == HASH and not is_digit(byte_at(text, label_stop - 1)):
            return fault(facts, HASH_IN_LABEL, start)
        if label_stop > start and (
            byte_at(text, start) == BAR or byte_at(text, label_stop - 1) == BAR
        ):
            return fault(facts, BAD_TOKEN, start)
        qid_start, qid_stop = _qid_span(text, skip_blanks(text, label_stop), loose_qids)
        first = count
        at, count = _scan_pairs(text, skip_blanks(text, qid_stop), rows, count)
        if not _ends_row(byte_at(text, at)):
            return fault(facts, BAD_TOKEN, at)
        if delimited and count == first and not lists:
            return fault(facts, TABLE_ROW, start)
        if need_labels and label_stop == start:
            return fault(facts, NO_LABEL, start)
        if need_qids and qid_stop == qid_start:
            return fault(facts, NO_QID, start)
        if count > first:
            unsorted, zeros = irregularities(rows, first, count)
            repeated = _repeated_id(rows, first, count) if unsorted else -1
            if repeated >= 0:
                facts[FAULT_ID] = repeated
                return fault(facts, REPEATED_ID, start)
            width = max(width, rows.ids[count - 1] + 1)
            if zeros:
                count = drop_zeros(rows, first, count)
        labels.starts[row], labels.stops[row] = start, label_stop
        if len(qids.starts):
            qids.starts[row], qids.stops[row] = qid_start, qid_stop
        if len(comments.starts):
            comments.starts[row] = at + (byte_at(text, at) == HASH)
            comments.stops[row] = at = line_stop(text, at)
        row += 1
        rows.offsets[row] = count
    facts[WIDTH] = width
    return row
