"""Writing numbers and names in kernels. Python would take many times longer than the parser.

Up to eight characters are handled as one word, with the first in its lowest byte. Words are stored
whole, so text needs `SLACK` bytes past its end. Each writer returns where the text now ends.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.tags import Tags
from margrave.data.text.pairs import COMMA, LETTER_E, MINUS, PLUS, POINT, ZERO
from margrave.kernels.jit import inline
from margrave.kernels.simd import load_word, trailing_zeros

NUMBER_BYTES = 15  # the most, as in "-1.23456789e-38"
SLACK = 32
_LOWEST_POWER = -46  # float32 runs from 1e-45 to 3e38
_INF, _NAN, _LEADING_ZEROS, _ZEROS = (
    int.from_bytes(word, "little") for word in (b"inf", b"nan", b"0.000", b"0" * 8)
)


class Tables(NamedTuple):
    powers: np.ndarray  # of ten, from `_LOWEST_POWER`
    four_digits: np.ndarray


TABLES = Tables(
    10.0 ** np.arange(_LOWEST_POWER, 9 - _LOWEST_POWER),
    (np.indices((10,) * 4, np.uint8).reshape(4, -1).T + ZERO).copy().view("<u4")[:, 0],
)


class Names(NamedTuple):
    """Name i is the text from offsets[i] to offsets[i + 1]."""

    offsets: np.ndarray
    text: np.ndarray

    @classmethod
    def of(cls, names: Sequence[bytes]) -> "Names":
        offsets = np.append(0, np.fromiter(map(len, names), np.int64, len(names)).cumsum())
        return cls(offsets, np.frombuffer(b"".join(names) + bytes(SLACK), np.uint8))


def list_bytes(tags: Tags, names: Names) -> int:
    """What the names of all tags take, each with a separator."""
    return int(np.diff(names.offsets).take(tags.classes).sum()) + len(tags.classes)


@inline
def write_byte(byte: int, text: np.ndarray, end: int) -> int:
    text[uint64(end)] = byte
    return end + 1


@inline
def write_name(names: Names, number: int, text: np.ndarray, end: int) -> int:
    start = names.offsets[uint64(number)]
    length = names.offsets[uint64(number + 1)] - start
    for at in range(0, length, 8):
        _store(np.int64(load_word(names.text, start + at)), text, end + at)
    return end + length


@inline
def write_list(tags: Tags, row: int, names: Names, text: np.ndarray, end: int) -> int:
    """A row's names, joined by commas."""
    for at in range(tags.offsets[row], tags.offsets[row + 1]):
        end = write_byte(COMMA, text, end) if at > tags.offsets[row] else end
        end = write_name(names, tags.classes[at], text, end)
    return end


@inline
def write_integer(number: Any, tables: Tables, text: np.ndarray, end: int) -> int:
    """A uint32."""
    if number < 10**8:
        return _write_short(number, tables, text, end)
    end = _write_short(number // 10**8, tables, text, end)
    _store(_eight_digits(number % 10**8, tables), text, end)
    return end + 8


@inline
def write_number(value: Any, exact: bool, tables: Tables, text: np.ndarray, end: int) -> int:
    """A float32 in the style of `%.7g`, or with as few digits as read back `exact`ly."""
    size = abs(np.float64(value))
    text[uint64(end)] = MINUS
    end += int(value < 0)
    if not 0 < size < math.inf:
        _store(ZERO if size == 0 else _INF if size == size else _NAN, text, end)
        return end + (1 if size == 0 else 3)
    # The binary exponent times log10(2) is the decimal exponent, or one less.
    exponent: Any = ((np.float64(size).view(np.int64) >> 52) - 1023) * 78913 >> 18
    exponent += size >= tables.powers[uint64(exponent + 1 - _LOWEST_POWER)]
    if exact:
        digits = _fewest_digits(size, tables.powers[uint64(8 - exponent - _LOWEST_POWER)])
    else:
        digits = 100 * np.rint(size * tables.powers[uint64(6 - exponent - _LOWEST_POWER)])
    if digits == 1e9:  # rounded up to the next power of ten
        digits, exponent = 1e8, exponent + 1
    return _write_decimal(int(digits), exponent, tables, text, end)


@inline
def _fewest_digits(size: Any, scale: float) -> float:
    """Nine digits that end in as many zeros as leave them nearest to this float32.

    Six digits are coarser than float32, so rounding to them also finds any shorter spelling.
    """
    # Half the gap to the float32 below, which is never the wider one, less a margin for rounding.
    power: Any = max((np.float64(size).view(np.int64) - 1) >> 52, 1023 - 126)
    reach = np.int64((power - 24) << 52).view(np.float64) * scale * 0.999999
    scaled = size * scale
    digits = np.rint(scaled)
    for step in (10.0, 100.0, 1000.0):
        rounded = step * np.rint(scaled * (1 / step))
        digits = rounded if abs(rounded - scaled) < reach else digits
    return digits


@inline
def _write_decimal(digits: int, exponent: int, tables: Tables, text: np.ndarray, end: int) -> int:
    """Nine digits, without their trailing zeros, of which the first counts 10^exponent."""
    head: Any = np.int64(uint64(digits) // uint64(10**8))
    first, rest = ZERO + head, _eight_digits(digits - head * 10**8, tables)
    significant = 1
    for place in range(8):
        significant += ((rest ^ _ZEROS) >> 8 * place) != 0
    if -4 <= exponent < 0:
        _store(_LEADING_ZEROS, text, end)
        _store(rest, text, write_byte(first, text, end + 1 - exponent))
        return end + 1 - exponent + significant

    plain = 0 <= exponent < 7
    whole = exponent + 1 if plain else 1
    _store(rest, text, write_byte(first, text, end))
    _store(rest >> 8 * (whole - 1), text, write_byte(POINT, text, end + whole))
    end += significant + 1 if significant > whole else whole
    if plain:
        return end
    tens, ones = ZERO + abs(exponent) // 10, ZERO + abs(exponent) % 10
    _store(LETTER_E | (MINUS if exponent < 0 else PLUS) << 8 | tens << 16 | ones << 24, text, end)
    return end + 4


@inline
def _write_short(number: int, tables: Tables, text: np.ndarray, end: int) -> int:
    digits = _eight_digits(number, tables)
    zeros: Any = np.int64(trailing_zeros(uint64(digits ^ _ZEROS | 1 << 56))) >> 3
    _store(digits >> 8 * zeros, text, end)
    return end + 8 - zeros


@inline
def _eight_digits(number: Any, tables: Tables) -> Any:
    head, tail = uint64(number) // uint64(10_000), uint64(number) % uint64(10_000)
    return np.int64(tables.four_digits[head]) | np.int64(tables.four_digits[tail]) << 32


@inline
def _store(word: Any, text: np.ndarray, at: int) -> None:
    for place in range(8):  # LLVM merges these into one store
        text[uint64(at + place)] = (word >> 8 * place) & 0xFF
