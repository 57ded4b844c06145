"""Reading numbers and `id:value` pairs in kernels: a quick way if usual, a sure way for all.

Both give the float32 that rounding the nearest float64 gives, as C's `(float) strtod` does.
Text must be padded, since the quick way loads whole words and vectors past a pair's end.
"""

import math

import numpy as np

from margrave.kernels.jit import inline
from margrave.kernels.simd import load_word, range_mask, trailing_zeros

TAB, LINE_FEED, RETURN, SPACE, HASH, PLUS, COMMA, MINUS, POINT, ZERO, ONE, NINE, COLON = (
    b"\t\n\r #+,-.019:"
)
LETTER_E, BAR = b"e|"
LOWER_CASE = 0x20  # the bit that tells the cases of a letter apart

MAX_ID = 2**32 - 1
FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity
MOST_POWER = 80  # beyond it every mantissa gives float32's zero or its infinity
# Keeps the digit values of a word's first n characters.
DIGIT_MASKS = np.array([int.from_bytes(b"\x0f" * n, "little") for n in range(9)], dtype=np.uint64)
WINDOW = 32  # the bytes that `range_mask` looks at
BEYOND_WINDOW = np.uint64(0xFFFFFFFF << WINDOW)
HEAD_BITS = 26  # of a float64, so that the product of two heads is exact
SPARE_BITS = 29  # that a float64 has beyond a float32


def _split_power(power: int) -> tuple[float, float]:
    """10^power as a head and the rest, which together hold 79 bits of it."""
    above, below = 10 ** max(power, 0), 10 ** max(-power, 0)
    fraction, exponent = math.frexp(above / below)
    head = math.ldexp(int(fraction * 2**HEAD_BITS), exponent - HEAD_BITS)
    head_above, head_below = head.as_integer_ratio()
    return head, (above * head_below - head_above * below) / (below * head_below)


POWERS_OF_TEN = np.array([_split_power(power) for power in range(-MOST_POWER, MOST_POWER + 1)])


@inline
def byte_at(text: np.ndarray, at: int) -> int:
    return np.int64(text[np.uint64(at)])  # type: ignore[return-value]


@inline
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= NINE


@inline
def ends_token(byte: int) -> bool:
    return byte <= SPACE or byte == HASH


@inline
def _eight_digits(digits: np.uint64) -> np.int64:
    """The number whose digits are the word's bytes. Each product joins neighbouring groups."""
    pairs = ((digits * np.uint64(1 + (10 << 8))) >> np.uint64(8)) & np.uint64(0x00FF00FF00FF00FF)
    fours = ((pairs * np.uint64(1 + (100 << 16))) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return np.int64((fours * np.uint64(1 + (10000 << 32))) >> np.uint64(32))


@inline
def _integer(text: np.ndarray, at: int, count: int) -> np.int64:
    """The value of one to eight digits."""
    word = load_word(text, at) << np.uint64(64 - 8 * count)
    return _eight_digits(word & np.uint64(0x0F0F0F0F0F0F0F0F))


@inline
def _decimals(text: np.ndarray, at: int, count: int) -> np.int64:
    """The first eight of `count` digits after a point, in units of 1e-8."""
    return _eight_digits(load_word(text, at) & DIGIT_MASKS[np.uint64(min(count, 8))])


@inline
def run_length(breaks: np.uint64, start: int) -> int:
    """The distance from `start` to the next set bit."""
    return np.int64(trailing_zeros(breaks >> np.uint64(start)))  # type: ignore[return-value]


@inline
def _times_power_of_ten(mantissa: int, power: int) -> float:
    """The nearest float64. The heads' product is exact, and the rest is 2^25 times smaller."""
    place = np.uint64(min(max(power, -MOST_POWER), MOST_POWER) + MOST_POWER)
    power_head, power_rest = POWERS_OF_TEN[place, 0], POWERS_OF_TEN[place, 1]
    head = np.int64(np.float64(mantissa).view(np.int64) & (-1 << 53 - HEAD_BITS)).view(np.float64)
    rest = (mantissa - int(head)) * power_head + mantissa * power_rest
    return float(head * power_head + rest)


@inline
def _is_near_tie(value: float) -> bool:
    """Whether an error of eight ulps could round a float64 to another float32."""
    past_tie = np.float64(value).view(np.int64) + 8 - (1 << SPARE_BITS - 1)
    return bool(past_tie & ((1 << SPARE_BITS) - 1) <= 16)


@inline
def _quick_value(text: np.ndarray, at: int, colon: int, breaks: np.uint64) -> tuple[int, float]:
    """The length of the token at `at` and the number after its colon, or 0 for an unusual one."""
    length = run_length(range_mask(text, at, 0, SPACE) | BEYOND_WINDOW, 0)
    if length == colon + 2 and byte_at(text, at + colon + 1) == ONE:  # many files hold nothing else
        return length, 1.0
    negative = byte_at(text, at + colon + 1) == MINUS
    start = colon + 1 + negative
    whole = run_length(breaks, start)
    after_point = start + whole + (byte_at(text, at + start + whole) == POINT)
    decimals = run_length(breaks, after_point)
    if not (
        after_point + decimals == length
        and length < WINDOW
        and 1 <= whole <= 7  # with eight decimals, still exact in float64
        and decimals <= 24
    ):
        return 0, 0.0
    first = at + after_point
    units = byte_at(text, at + start) - ZERO if whole == 1 else _integer(text, at + start, whole)
    scaled = float(units * 100000000 + _decimals(text, first, decimals))
    if decimals <= 8:
        return length, scaled / (1e8 - 2e8 * negative)
    scaled += 1e-8 * _decimals(text, first + 8, decimals - 8)
    if decimals > 16:
        scaled += 1e-16 * _decimals(text, first + 16, decimals - 16)
    value = scaled * (1e-8 - 2e-8 * negative)
    return (0 if _is_near_tie(value) else length), value


@inline
def quick_number(text: np.ndarray, colon: int) -> tuple[int, float]:
    """The length and value of a token's end like `:-0.345`; the length is 0 for any other."""
    return _quick_value(text, colon, 0, ~range_mask(text, colon, ZERO, NINE))


@inline
def quick_pair(text: np.ndarray, at: int) -> tuple[int, int, float]:
    """The length, id and value of a pair like `12:-0.345`; the length is 0 for any other token.

    Bit masks give the lengths of all parts, so that no loop runs over digits, and the next pair
    can start before this one's arithmetic is done.
    """
    breaks = ~range_mask(text, at, ZERO, NINE)
    colon = run_length(breaks, 0)
    if not 1 <= colon <= 8 or byte_at(text, at + colon) != COLON:
        return 0, 0, 0.0
    length, value = _quick_value(text, at, colon, breaks)
    return length, int(_integer(text, at, colon)), value


@inline
def _bounded_integer(text: np.ndarray, at: int) -> tuple[int, int]:
    """The end and value of a run of digits; a value beyond MAX_ID stays beyond it."""
    value = 0
    while is_digit(byte_at(text, at)):
        if value <= MAX_ID:
            value = 10 * value + byte_at(text, at) - ZERO
        at += 1
    return at, value


@inline
def _unsigned_decimal(text: np.ndarray, at: int) -> tuple[int, int, int]:
    """The end, mantissa and power of ten of digits with an optional point; end 0 if none."""
    start, mantissa, power, pointed = at, 0, 0, 0
    while True:
        byte = byte_at(text, at)
        if is_digit(byte):
            if mantissa < 100000000000000000:  # 18 digits tell all float64s apart
                mantissa = 10 * mantissa + byte - ZERO
                power -= pointed
            else:
                power += 1 - pointed
        elif byte == POINT and not pointed:
            pointed = 1
            while mantissa < 10**10 and run_length(~range_mask(text, at + 1, ZERO, NINE), 0) >= 8:
                mantissa = 10**8 * mantissa + int(_decimals(text, at + 1, 8))
                at, power = at + 8, power - 8
        else:
            return (at if at - start > pointed else 0), mantissa, power
        at += 1


@inline
def after_sign(text: np.ndarray, at: int) -> tuple[int, int]:
    byte = byte_at(text, at)
    return at + ((byte == MINUS) | (byte == PLUS)), -1 if byte == MINUS else 1


@inline
def any_number(text: np.ndarray, at: int, fortran: bool) -> tuple[int, float]:
    """The end and value of a decimal within float32; end 0 if none. Fortran writes 1D-3."""
    digits, sign = after_sign(text, at)
    stop, mantissa, power = _unsigned_decimal(text, digits)
    if stop == 0:
        return 0, 0.0
    if LETTER_E - fortran <= byte_at(text, stop) | LOWER_CASE <= LETTER_E:
        digits, exponent_sign = after_sign(text, stop + 1)
        stop, exponent = _bounded_integer(text, digits)
        if stop == digits:
            return 0, 0.0
        power += exponent_sign * exponent
    value = _times_power_of_ten(mantissa, power)
    return (stop if value < FLOAT32_OVERFLOW else 0), sign * value


@inline
def any_pair(text: np.ndarray, at: int) -> tuple[int, int, float]:
    """The length, id and value of a pair in any spelling; the length is 0 if it is not valid."""
    digits = at + (byte_at(text, at) == PLUS)
    colon, feature = _bounded_integer(text, digits)
    if colon == digits or byte_at(text, colon) != COLON or feature > MAX_ID:
        return 0, 0, 0.0
    stop, value = any_number(text, colon + 1, True)
    if stop == 0 or not ends_token(byte_at(text, stop)):
        return 0, 0, 0.0
    return stop - at, feature, value
