"""Tables of numbers as text, in the style of `%.7g`. Python would take longer than the parser."""

import math

import numpy as np

from margrave.kernels.jit import inline, kernel
from margrave.threads import even_ranges, parallel_map

_DIGITS = 7
_LONGEST = 14  # "-1.234567e-38" and its separator
_LOWEST_POWER = -46  # float32 runs from 1e-45 to 3e38
_POWERS_OF_TEN = 10.0 ** np.arange(_LOWEST_POWER, _DIGITS - _LOWEST_POWER)
_TAB, _NEWLINE, _PLUS, _MINUS, _POINT, _ZERO, _E = b"\t\n+-.0e"
_I, _N, _F, _A = b"infa"


def format_rows(table: np.ndarray, threads: int) -> list[memoryview]:
    """Tab-separated lines, in pieces to be written in order."""
    values = np.ascontiguousarray(table, np.float32)

    def format_range(bounds: tuple[int, int]) -> memoryview:
        part = values[bounds[0] : bounds[1]].reshape(-1)
        text = np.empty(part.size * _LONGEST, np.uint8)
        length = _write_table(part, values.shape[1], _POWERS_OF_TEN, text)
        return text[:length].data

    return parallel_map(format_range, even_ranges(len(values), threads), threads)


@kernel
def _write_table(values: np.ndarray, columns: int, powers: np.ndarray, text: np.ndarray) -> int:
    end, column = 0, 0
    for index in range(len(values)):
        size = abs(np.float64(values[index]))
        text[end] = _MINUS
        end += values[index] < 0
        if size == 0:
            text[end] = _ZERO
            end += 1
        elif size < math.inf:
            end = _write_positive(size, powers, text, end)
        else:
            text[end], text[end + 1], text[end + 2] = (_I, _N, _F) if size > 0 else (_N, _A, _N)
            end += 3
        column = column + 1 if column + 1 < columns else 0
        text[end] = _TAB if column else _NEWLINE
        end += 1
    return end


@inline
def _write_positive(size: float, powers: np.ndarray, text: np.ndarray, end: int) -> int:
    # The binary exponent times log10(2) is the decimal exponent, or one less.
    exponent = ((np.float64(size).view(np.int64) >> 52) - 1023) * 78913 >> 18
    exponent += size >= powers[exponent + 1 - _LOWEST_POWER]
    digits = np.uint64(np.int64(np.rint(size * powers[_DIGITS - 1 - exponent - _LOWEST_POWER])))
    if digits == np.uint64(10**_DIGITS):  # rounded up to the next power of ten
        digits, exponent = np.uint64(10 ** (_DIGITS - 1)), exponent + 1

    scientific = exponent < -4 or exponent >= _DIGITS
    before_point = 1 if scientific else exponent + 1
    if before_point <= 0:
        text[end], text[end + 1] = _ZERO, _POINT
        for place in range(2, 5):
            text[end + place] = _ZERO
        end += 1 - before_point
        before_point = 0
    else:
        text[end + before_point] = _POINT
    for place in range(_DIGITS - 1, -1, -1):
        text[end + place + (place >= before_point)] = np.uint64(_ZERO) + digits % np.uint64(10)
        digits //= np.uint64(10)
    end += _DIGITS + 1
    while text[end - 1] == _ZERO:
        end -= 1
    end -= text[end - 1] == _POINT

    if scientific:
        text[end], text[end + 1] = _E, _MINUS if exponent < 0 else _PLUS
        text[end + 2], text[end + 3] = _ZERO + abs(exponent) // 10, _ZERO + abs(exponent) % 10
        end += 4
    return end
