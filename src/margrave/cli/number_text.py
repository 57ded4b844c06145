"""Tables of numbers as text, in the style of `%.7g`. Python would take longer than the parser.

Up to eight characters are handled as one word, with the first in its lowest byte.
"""

import math
from typing import Any

import numpy as np
from numpy import uint64

from margrave.kernels.jit import inline, kernel
from margrave.threads import even_ranges, parallel_map

_LONGEST = 14  # "-1.234567e-38" and its separator
_SLACK = 24  # words are stored whole, and may reach past the last number
_LOWEST_POWER = -46  # float32 runs from 1e-45 to 3e38
_POWERS_OF_TEN = 10.0 ** np.arange(_LOWEST_POWER, 7 - _LOWEST_POWER)
_TAB, _NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\t\n+-.0e"
_INF, _NAN, _LEADING_ZEROS = (int.from_bytes(word, "little") for word in (b"inf", b"nan", b"0.000"))
_FOUR_DIGITS = (np.indices((10,) * 4, np.uint8).reshape(4, -1).T + _ZERO).copy().view("<u4")[:, 0]


def format_rows(table: np.ndarray, threads: int) -> list[memoryview]:
    """Tab-separated lines, in pieces to be written in order."""
    values = np.ascontiguousarray(table, np.float32)

    def format_range(bounds: tuple[int, int]) -> memoryview:
        part = values[bounds[0] : bounds[1]]
        text = np.empty(part.size * _LONGEST + _SLACK, np.uint8)
        return text[: _write_table(part, _POWERS_OF_TEN, _FOUR_DIGITS, text)].data

    return parallel_map(format_range, even_ranges(len(values), threads), threads)


@kernel
def _write_table(
    values: np.ndarray, powers: np.ndarray, four_digits: np.ndarray, text: np.ndarray
) -> int:
    end = 0
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = np.float64(values[row, column])
            text[uint64(end)] = _MINUS
            end += int(value < 0)
            if 0 < abs(value) < math.inf:
                digits, exponent = _decimal(abs(value), powers, four_digits)
                end = _write_decimal(digits, exponent, text, end)
            else:
                _store(_ZERO if value == 0 else _INF if value == value else _NAN, text, end)
                end += 1 if value == 0 else 3
            text[uint64(end)] = _TAB
            end += 1
        text[uint64(end - 1)] = _NEWLINE
    return end


@inline
def _decimal(size: Any, powers: np.ndarray, four_digits: np.ndarray) -> tuple[int, int]:
    """A positive number's seven leading digits as a word, and the power of ten of the first."""
    # The binary exponent times log10(2) is the decimal exponent, or one less.
    exponent: Any = ((np.float64(size).view(np.int64) >> 52) - 1023) * 78913 >> 18
    exponent += size >= powers[uint64(exponent + 1 - _LOWEST_POWER)]
    digits = uint64(np.int64(np.rint(size * powers[uint64(6 - exponent - _LOWEST_POWER)])))
    if digits == uint64(10**7):  # rounded up to the next power of ten
        digits, exponent = uint64(10**6), exponent + 1
    head, tail = four_digits[digits // uint64(10_000)], four_digits[digits % uint64(10_000)]
    word: Any = np.int64(head) >> 8 | np.int64(tail) << 24
    return word, exponent


@inline
def _write_decimal(digits: int, exponent: int, text: np.ndarray, end: int) -> int:
    significant = 7
    while (digits >> 8 * (significant - 1)) & 0xFF == _ZERO:
        significant -= 1
    if -4 <= exponent < 0:
        _store(_LEADING_ZEROS, text, end)
        _store(digits, text, end + 1 - exponent)
        return end + 1 - exponent + significant

    plain = 0 <= exponent < 7
    whole = exponent + 1 if plain else 1
    _store(digits, text, end)
    _store(digits >> 8 * whole << 8 | _POINT, text, end + whole)
    end += significant + 1 if significant > whole else whole
    if plain:
        return end
    tens, ones = _ZERO + abs(exponent) // 10, _ZERO + abs(exponent) % 10
    _store(_E | (_MINUS if exponent < 0 else _PLUS) << 8 | tens << 16 | ones << 24, text, end)
    return end + 4


@inline
def _store(word: int, text: np.ndarray, at: int) -> None:
    for place in range(8):  # LLVM merges these into one store
        text[uint64(at + place)] = (word >> 8 * place) & 0xFF
