"""What the kernels of all text formats share: lines, blanks, and tokens such as labels."""

from typing import NamedTuple

import numpy as np

from margrave.data.text.pairs import HASH, LINE_FEED, RETURN, SPACE, TAB, byte_at
from margrave.kernels.jit import inline, kernel
from margrave.kernels.simd import byte_mask, count_ones, load_word

# Places in the `facts` array, through which a scan reports.
LINES, MARKS, WIDTH, FAULT_AT, FAULT_ID = range(5)
FACT_COUNT = 5

BYTE_ORDER_MARK = int.from_bytes("\ufeff".encode(), "little")


class Tokens(NamedTuple):
    """Where each row's label, qid or comment stands. A missing one starts where it stops."""

    starts: np.ndarray
    stops: np.ndarray


@kernel
def count_marks(text: np.ndarray, size: int, mark: int, other: int, facts: np.ndarray) -> None:
    """Count the lines, and the bytes equal to either mark. These bound rows and features."""
    lines, marks = 0, 0
    for at in range(0, size, 64):
        lone_returns = byte_mask(text, at, RETURN) & ~byte_mask(text, at + 1, LINE_FEED)
        lines += count_ones(byte_mask(text, at, LINE_FEED) | lone_returns)
        marks += count_ones(byte_mask(text, at, mark) | byte_mask(text, at, other))
    facts[LINES] = lines
    facts[MARKS] = marks


@inline
def is_blank(byte: int) -> bool:
    return (byte == SPACE) | (byte == TAB)


@inline
def ends_line(byte: int) -> bool:
    return (byte == LINE_FEED) | (byte == RETURN)


@inline
def starts_with(text: np.ndarray, at: int, prefix: int, length: int) -> bool:
    return np.int64(load_word(text, at)) & ((1 << 8 * length) - 1) == prefix


@inline
def skip_blanks(text: np.ndarray, at: int) -> int:
    while is_blank(byte_at(text, at)):
        at += 1
    return at


@inline
def line_stop(text: np.ndarray, at: int) -> int:
    while not ends_line(byte_at(text, at)):
        at += 1
    return at


@inline
def next_row(text: np.ndarray, at: int, size: int, comments: bool) -> int:
    """Skip blanks, comments, line breaks and byte-order marks (joined files hold several)."""
    while at < size:
        byte = byte_at(text, at)
        if ends_line(byte) or is_blank(byte):
            at += 1
        elif comments and byte == HASH:
            at = line_stop(text, at)
        elif starts_with(text, at, BYTE_ORDER_MARK, 3):
            at += 3
        else:
            break
    return at


@inline
def fault(facts: np.ndarray, kind: int, at: int) -> int:
    facts[FAULT_AT] = at
    return kind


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


@kernel
def widen_tokens(text: np.ndarray, tokens: Tokens, characters: np.ndarray) -> int:
    """Copy each token's bytes into a row of `characters`. Returns the largest byte."""
    largest = 0
    for row in range(len(characters)):
        start = tokens.starts[row]
        for at in range(tokens.stops[row] - start):
            characters[row, np.uint64(at)] = byte = byte_at(text, start + at)
            largest = max(largest, byte)
    return largest
