"""The kernels that turn a piece of SVMlight text into rows.

A line is `label [qid:G] id:value ... [# comment]` and ends with LF, CRLF or CR. On bad input the
scan stops and reports where; `svmlight_faults` puts the cause into words.
"""

from typing import NamedTuple

import numpy as np

from margrave.data.pairs import (
    COLON,
    COMMA,
    HASH,
    LINE_FEED,
    PLUS,
    POINT,
    RETURN,
    SPACE,
    TAB,
    any_pair,
    byte_at,
    ends_token,
    is_digit,
    quick_pair,
)
from margrave.kernels.jit import inline, kernel
from margrave.kernels.rows import SparseRows
from margrave.kernels.simd import byte_mask, count_ones, load_word

# What `scan_rows` returns in place of a count of rows.
BAD_TOKEN, REPEATED_ID, NO_LABEL, NO_QID, TABLE_ROW, HASH_IN_LABEL = range(-1, -7, -1)
# Places in the `facts` array.
LINES, COLONS, WIDTH, FAULT_AT, FAULT_ID = range(5)
FACT_COUNT = 5

SEMICOLON = ord(";")
QID = int.from_bytes(b"qid:", "little")
BYTE_ORDER_MARK = int.from_bytes("\ufeff".encode(), "little")


class Tokens(NamedTuple):
    """Where each row's label, or qid, stands in the text. A missing one starts where it stops."""

    starts: np.ndarray
    stops: np.ndarray


@kernel
def count_marks(text: np.ndarray, size: int, facts: np.ndarray) -> None:
    """Count the lines and the colons, which bound the rows and the pairs."""
    lines, colons = 0, 0
    for at in range(0, size, 64):
        lone_returns = byte_mask(text, at, RETURN) & ~byte_mask(text, at + 1, LINE_FEED)
        lines += count_ones(byte_mask(text, at, LINE_FEED) | lone_returns)
        colons += count_ones(byte_mask(text, at, COLON))
    facts[LINES] = lines
    facts[COLONS] = colons


@inline
def _is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inline
def _ends_line(byte: int) -> bool:
    return (byte == LINE_FEED) | (byte == RETURN)


@inline
def _ends_row(byte: int) -> bool:
    return _ends_line(byte) or byte == HASH


@inline
def _starts_with(text: np.ndarray, at: int, prefix: int, length: int) -> bool:
    return np.int64(load_word(text, at)) & ((1 << 8 * length) - 1) == prefix


@inline
def _skip_blanks(text: np.ndarray, at: int) -> int:
    while _is_blank(byte_at(text, at)):
        at += 1
    return at


@inline
def _next_row(text: np.ndarray, at: int, size: int) -> int:
    """Skip blanks, comments, line breaks and byte-order marks (joined files hold several)."""
    while at < size:
        byte = byte_at(text, at)
        if _ends_line(byte) or _is_blank(byte):
            at += 1
        elif byte == HASH:
            while not _ends_line(byte_at(text, at)):
                at += 1
        elif _starts_with(text, at, BYTE_ORDER_MARK, 3):
            at += 3
        else:
            break
    return at


@inline
def _starts_number(byte: int) -> bool:
    return is_digit(byte) or PLUS <= byte <= POINT


@inline
def _label_stop(text: np.ndarray, start: int) -> tuple[int, bool]:
    """Where the label stops, and whether it holds a table's delimiter.

    A first token with a colon is no label unless both sides are words, as in `sport:tennis`.
    """
    at, delimited = start, False
    if _starts_with(text, start, QID, 4):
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
def _qid_span(text: np.ndarray, at: int) -> tuple[int, int]:
    if not _starts_with(text, at, QID, 4) or ends_token(byte_at(text, at + 4)):
        return at, at
    stop = at + 4
    while not ends_token(byte_at(text, stop)):
        stop += 1
    return at + 4, stop


@inline
def _scan_pairs(text: np.ndarray, at: int, rows: SparseRows, count: int) -> tuple[int, int]:
    """Append pairs from entry `count` on. Returns where the text stops being pairs, and count."""
    while True:
        length, feature, value = quick_pair(text, at)
        if length == 0:
            at = _skip_blanks(text, at)
            if _ends_row(byte_at(text, at)):
                return at, count
            length, feature, value = any_pair(text, at)
            if length == 0:
                return at, count
        rows.ids[np.uint64(count)] = feature
        rows.values[np.uint64(count)] = value
        count += 1
        at += length + 1
        if not _is_blank(byte_at(text, at - 1)):
            return at - 1, count


@inline
def _irregularities(rows: SparseRows, start: int, stop: int) -> tuple[bool, bool]:
    """Whether a row's ids fail to rise, and whether it has zeros. Rows are never empty here."""
    unsorted, zeros = False, rows.values[np.uint64(start)] == 0
    for entry in range(start + 1, stop):
        unsorted |= rows.ids[np.uint64(entry)] <= rows.ids[np.uint64(entry - 1)]
        zeros |= rows.values[np.uint64(entry)] == 0
    return unsorted, zeros


@inline
def _sort_row(rows: SparseRows, start: int, stop: int) -> int:
    """Shell sort by id, which needs no scratch space. Returns a repeated id, or -1."""
    ids, values = rows.ids, rows.values
    gap = stop - start
    while gap > 1:
        gap = 1 if gap < 16 else (gap * 5 // 16) | 1
        for entry in range(start + gap, stop):
            feature, value = ids[np.uint64(entry)], values[np.uint64(entry)]
            hole = entry
            while hole - gap >= start and ids[np.uint64(hole - gap)] > feature:
                ids[np.uint64(hole)] = ids[np.uint64(hole - gap)]
                values[np.uint64(hole)] = values[np.uint64(hole - gap)]
                hole -= gap
            ids[np.uint64(hole)], values[np.uint64(hole)] = feature, value
    for entry in range(start + 1, stop):
        if ids[np.uint64(entry)] == ids[np.uint64(entry - 1)]:
            return np.int64(ids[np.uint64(entry)])  # type: ignore[return-value]
    return -1


@inline
def _drop_zeros(rows: SparseRows, start: int, stop: int) -> int:
    kept = start
    for entry in range(start, stop):
        value = rows.values[np.uint64(entry)]
        rows.ids[np.uint64(kept)] = rows.ids[np.uint64(entry)]
        rows.values[np.uint64(kept)] = value
        kept += value != 0
    return kept


@inline
def _fault(facts: np.ndarray, kind: int, at: int) -> int:
    facts[FAULT_AT] = at
    return kind


@kernel
def scan_rows(
    text: np.ndarray,
    size: int,
    need_labels: bool,
    need_qids: bool,
    rows: SparseRows,
    labels: Tokens,
    qids: Tokens,
    facts: np.ndarray,
) -> int:
    """Fill `rows`, `labels`, `qids` (if needed) and the width. Returns the rows, or a fault."""
    row, count, width = 0, 0, 0
    rows.offsets[0] = at = 0
    while True:
        start = _next_row(text, at, size)
        if start >= size:
            break
        label_stop, delimited = _label_stop(text, start)
        if byte_at(text, label_stop) == HASH and not is_digit(byte_at(text, label_stop - 1)):
            return _fault(facts, HASH_IN_LABEL, start)
        qid_start, qid_stop = _qid_span(text, _skip_blanks(text, label_stop))
        first = count
        at, count = _scan_pairs(text, _skip_blanks(text, qid_stop), rows, count)
        if not _ends_row(byte_at(text, at)):
            return _fault(facts, BAD_TOKEN, at)
        if delimited and count == first:
            return _fault(facts, TABLE_ROW, start)
        if need_labels and label_stop == start:
            return _fault(facts, NO_LABEL, start)
        if need_qids and qid_stop == qid_start:
            return _fault(facts, NO_QID, start)
        if count > first:
            unsorted, zeros = _irregularities(rows, first, count)
            repeated = _sort_row(rows, first, count) if unsorted else -1
            if repeated >= 0:
                facts[FAULT_ID] = repeated
                return _fault(facts, REPEATED_ID, start)
            width = max(width, rows.ids[count - 1] + 1)
            if zeros:
                count = _drop_zeros(rows, first, count)
        labels.starts[row], labels.stops[row] = start, label_stop
        if need_qids:
            qids.starts[row], qids.stops[row] = qid_start, qid_stop
        row += 1
        rows.offsets[row] = count
    facts[WIDTH] = width
    return row


@inline
def _same_token(text: np.ndarray, tokens: Tokens, row: int, other: int) -> bool:
    start, other_start = tokens.starts[row], tokens.starts[other]
    length = tokens.stops[row] - start
    if length != tokens.stops[other] - other_start:
        return False
    at = 0
    while at < length and byte_at(text, start + at) == byte_at(text, other_start + at):
        at += 1
    return at == length


@kernel
def number_tokens(
    text: np.ndarray, tokens: Tokens, slots: np.ndarray, numbers: np.ndarray, first_rows: np.ndarray
) -> int:
    """Number the distinct tokens as they come, note each one's first row, and count them.

    `slots` is a hash table of numbers plus one: zeros, a power of two longer than `numbers`.
    """
    distinct, last_slot = 0, len(slots) - 1
    for row in range(len(numbers)):
        digest = 0
        for at in range(tokens.starts[row], tokens.stops[row]):
            digest = ((digest + byte_at(text, at)) * 0x61C88647) & 0xFFFFFFFF
        slot = (digest * len(slots)) >> 32
        while slots[slot] and not _same_token(text, tokens, row, first_rows[slots[slot] - 1]):
            slot = (slot + 1) & last_slot
        if not slots[slot]:
            first_rows[distinct] = row
            distinct += 1
            slots[slot] = distinct
        numbers[row] = slots[slot] - 1
    return distinct
