"""The kernel that turns a piece of Vowpal Wabbit text into rows of hashed features.

A line is `[label [importance [initial]]] [tag]|namespace[:scale] name[:value] ... |namespace ...`.
On bad input the scan stops and reports where; `faults` puts the cause into words.
"""

from typing import NamedTuple

import numpy as np

from margrave.data.text.pairs import (
    BAR,
    BEYOND_WINDOW,
    COLON,
    LETTER_E,
    LOWER_CASE,
    MINUS,
    POINT,
    SPACE,
    WINDOW,
    after_sign,
    any_number,
    byte_at,
    is_digit,
    quick_number,
    quick_pair,
    run_length,
)
from margrave.data.text.scanning import WIDTH, Tokens, ends_line, fault, is_blank, next_row
from margrave.data.text.sorting import SortingSpace, tidy_hashed
from margrave.data.text.vw.hashing import digits_stop, hash_name
from margrave.kernels.jit import inline, kernel
from margrave.kernels.rows import SparseRows
from margrave.kernels.simd import load_word, range_mask

# What `scan_rows` returns in place of a count of rows.
BAD_HEAD, NO_LABEL, BAD_NAMESPACE, BAD_FEATURE, OVERFLOW = range(-1, -6, -1)

APOSTROPHE = ord("'")
INF, NAN = (int.from_bytes(word, "little") for word in (b"inf", b"nan"))


class Heads(NamedTuple):
    """What stands before each row's first bar."""

    labels: Tokens
    weights: np.ndarray
    tags: Tokens


class Namespace(NamedTuple):
    seed: int
    scale: float
    mask: int


@inline
def _ends_token(byte: int) -> bool:
    return (byte <= SPACE) | (byte == BAR)


@inline
def _token_stop(text: np.ndarray, at: int) -> int:
    while not _ends_token(byte_at(text, at)):
        at += 1
    return at


@inline
def _name_stop(text: np.ndarray, at: int) -> int:
    while True:
        ends = range_mask(text, at, 0, SPACE) | range_mask(text, at, COLON, COLON)
        length = run_length(ends | range_mask(text, at, BAR, BAR) | BEYOND_WINDOW, 0)
        at += length
        if length < WINDOW:
            return at


@inline
def _number(text: np.ndarray, at: int) -> tuple[int, float]:
    """The end and value of a number that ends its token; end 0 if there is none."""
    stop, value = any_number(text, at, False)
    return (stop if _ends_token(byte_at(text, stop)) else 0), value


@inline
def _scan_head(text: np.ndarray, start: int, heads: Heads, row: int) -> tuple[int, bool]:
    """Read up to the first bar. Returns where that is, or else where a bad token is, and which."""
    at, words, label_stop, weight, tag_start, tag_stop = start, 0, start, 1.0, start, start
    while byte_at(text, at) != BAR:
        stop = _token_stop(text, at)
        if stop == at or tag_stop > start:  # the tag comes last
            return at, False
        if byte_at(text, at) == APOSTROPHE or byte_at(text, stop) == BAR:
            tag_start, tag_stop = at + (byte_at(text, at) == APOSTROPHE), stop
        elif words == 0:
            label_stop = stop
        else:
            number_stop, number = _number(text, at)
            if number_stop == 0 or number < 0 or words > 2 or (words == 2 and number != 0):
                return at, False
            weight = number if words == 1 else weight
        words += 1
        at = stop
        while byte_at(text, at) == SPACE:
            at += 1
    heads.labels.starts[row], heads.labels.stops[row] = start, label_stop
    heads.tags.starts[row], heads.tags.stops[row] = tag_start, tag_stop
    heads.weights[row] = weight
    return at, True


@inline
def _scan_namespace(text: np.ndarray, start: int, mask: int) -> tuple[int, Namespace]:
    """The end of the name and scale after a bar, or 0 if they are bad, and what they say."""
    if _ends_token(byte_at(text, start)):
        return start, Namespace(0, 1.0, mask)
    stop, scale = _name_stop(text, start), 1.0
    seed = hash_name(text, start, stop, 0)
    if byte_at(text, stop) == COLON:
        is_pair = digits_stop(text, start)[0] == stop  # as in `|12:0.5`, which lacks its space
        stop, scale = _number(text, stop + 1)
        stop = 0 if is_pair else stop
    return stop, Namespace(seed, scale, mask)


@inline
def _is_text(text: np.ndarray, at: int, stop: int) -> bool:
    """Whether vw takes a value for text. It reads `2nd` as 2, `info` as infinity and `E` as 0."""
    if byte_at(text, stop) == BAR:  # vw would take the bar into the text
        return False
    at = after_sign(text, at)[0]
    letters = (np.int64(load_word(text, at)) & 0xFFFFFF) | (LOWER_CASE * 0x010101)
    at += byte_at(text, at) == POINT
    if letters in (INF, NAN) or is_digit(byte_at(text, at)):
        return False
    if byte_at(text, at) | LOWER_CASE == LETTER_E:
        at = digits_stop(text, at + 1 + (byte_at(text, at + 1) == MINUS))[0]
    return at < stop


@inline
def _any_feature(
    text: np.ndarray, at: int, space: Namespace, nameless: int
) -> tuple[int, int, float, int]:
    """A feature's end (0 if it is bad), hash and value, and the count of nameless ones so far."""
    colon = _name_stop(text, at)
    feature = hash_name(text, at, colon, space.seed)
    if byte_at(text, colon) != COLON:
        return colon, feature, space.scale, nameless
    length, value = quick_number(text, colon)
    stop = colon + length
    if length == 0:
        stop, value = _number(text, colon + 1)
    if stop == 0:
        stop = _token_stop(text, colon + 1)
        feature = hash_name(text, colon + 1, stop, feature)
        return (stop if _is_text(text, colon + 1, stop) else 0), feature, 1.0, nameless
    if colon == at:
        return stop, feature + nameless, value * space.scale, nameless + 1
    return stop, feature, value * space.scale, nameless


@inline
def _scan_features(
    text: np.ndarray, at: int, space: Namespace, rows: SparseRows, count: int
) -> tuple[int, int]:
    """Append features from entry `count` on. Returns where the text stops being them, and count."""
    nameless = 0
    while is_blank(byte_at(text, at)):
        at += 1
        length, feature, value = quick_pair(text, at)
        if length:
            at, feature, value = at + length, feature + space.seed, value * space.scale
        elif _ends_token(byte_at(text, at)):
            continue
        else:
            stop, feature, value, nameless = _any_feature(text, at, space, nameless)
            if stop == 0:
                break
            at = stop
        rows.ids[np.uint64(count)] = feature & space.mask
        rows.values[np.uint64(count)] = value
        count += 1
    return at, count


@kernel
def scan_rows(
    text: np.ndarray,
    size: int,
    need_labels: bool,
    bits: int,
    rows: SparseRows,
    heads: Heads,
    letters: np.ndarray,
    sorting: SortingSpace,
    facts: np.ndarray,
) -> int:
    """Fill `rows`, `heads` and the width. Returns the rows, or a fault.

    If `letters` has room, it gets the first byte of each entry's namespace, and entries are left
    as they come, for `cross` to finish.
    """
    row, count, width = 0, 0, 0
    rows.offsets[0] = at = 0
    while True:
        start = next_row(text, at, size, False)
        if start >= size:
            break
        at, good = _scan_head(text, start, heads, row)
        if not good:
            return fault(facts, BAD_HEAD, at)
        if need_labels and heads.labels.stops[row] == start:
            return fault(facts, NO_LABEL, start)
        while byte_at(text, at) == BAR:
            stop, space = _scan_namespace(text, at + 1, (1 << bits) - 1)
            if stop == 0:
                return fault(facts, BAD_NAMESPACE, at + 1)
            first, letter = count, max(byte_at(text, at + 1), SPACE)
            at, count = _scan_features(text, stop, space, rows, count)
            for entry in range(first, min(count, len(letters))):
                letters[np.uint64(entry)] = letter
        if not ends_line(byte_at(text, at)):
            return fault(facts, BAD_FEATURE, at)
        if not len(letters):
            count = tidy_hashed(rows, rows.offsets[row], count, bits, sorting)
            if count < 0:
                return fault(facts, OVERFLOW, start)
            width = max(width, rows.ids[count - 1] + 1) if count else 0
        row += 1
        rows.offsets[row] = count
    facts[WIDTH] = width
    return row
