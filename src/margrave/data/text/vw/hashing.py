"""Vowpal Wabbit's hashes, in kernels. All are taken modulo 2**32, and masked to fewer bits later.

A name of digits alone is its number plus the seed. Any other name is the 32-bit MurmurHash3 of its
bytes (Appleby, 2011). A namespace's seed is 0, and a feature's is the hash of its namespace.
"""

import numpy as np

from margrave.data.text.pairs import ZERO, byte_at, is_digit
from margrave.kernels.jit import inline
from margrave.kernels.simd import load_word

LOW_HALF = 0xFFFFFFFF
FNV_PRIME = 16777619


@inline
def _rotated(word: int, bits: int) -> int:
    word &= LOW_HALF
    return (word << bits) | (word >> (32 - bits))


@inline
def _scrambled(block: int) -> int:
    return _rotated(block * 0xCC9E2D51, 15) * 0x1B873593


@inline
def _absorbed(state: int, block: int) -> int:
    return _rotated(state ^ _scrambled(block), 13) * 5 + 0xE6546B64


@inline
def _word(text: np.ndarray, at: int) -> int:
    return np.int64(load_word(text, at))  # type: ignore[return-value]


@inline
def _murmur(text: np.ndarray, start: int, stop: int, seed: int) -> int:
    state, at = seed, start
    while stop - at >= 12:
        state = _absorbed(state, _word(text, at))
        at += 4
    for _ in range(2):  # without branches, since most names are short and their lengths vary
        is_whole = stop - at >= 4
        state ^= (state ^ _absorbed(state, _word(text, at))) * is_whole
        at += 4 * is_whole
    state ^= _scrambled(_word(text, at) & ((1 << 8 * (stop - at)) - 1))
    state = (state ^ (stop - start)) & LOW_HALF
    state = ((state ^ (state >> 16)) * 0x85EBCA6B) & LOW_HALF
    state = ((state ^ (state >> 13)) * 0xC2B2AE35) & LOW_HALF
    return state ^ (state >> 16)


@inline
def digits_stop(text: np.ndarray, at: int) -> tuple[int, int]:
    """The end of a run of digits, and their number modulo 2**32."""
    number = 0
    while is_digit(byte_at(text, at)):
        number = (10 * number + byte_at(text, at) - ZERO) & LOW_HALF
        at += 1
    return at, number


@inline
def hash_name(text: np.ndarray, start: int, stop: int, seed: int) -> int:
    """The hash of a name, which may be empty. The byte after it must not be a digit."""
    at, number = digits_stop(text, start)
    return seed + number if at == stop else _murmur(text, start, stop, seed)


@inline
def hash_pair(first: int, second: int) -> int:
    """The hash of the product of two features. Its low bits depend on their low bits alone."""
    return (first * FNV_PRIME) ^ second
