"""Counter-based random numbers: the same key and counter always give the same draw."""

from typing import Any

import numpy as np
from numpy import uint64

from margrave.kernels.jit import inline, kernel

GOLDEN_RATIO = 0x9E3779B97F4A7C15  # its fractional part, in 64 bits


@inline
def _scrambled(bits: Any) -> Any:
    bits = (bits ^ (bits >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
    return (bits ^ (bits >> uint64(27))) * uint64(0x94D049BB133111EB)


@inline
def mixed(bits: Any) -> Any:
    """The SplitMix64 mixing function (Steele, Lea and Flood, 2014): one to one, also on arrays."""
    bits = _scrambled(bits)
    return bits ^ (bits >> uint64(31))


@inline
def draw(key: Any, counter: Any) -> uint64:
    """32 random bits: the better half of SplitMix64, before its last step."""
    return _scrambled(uint64(key) + uint64(counter) * uint64(GOLDEN_RATIO)) >> uint64(32)


@inline
def shuffle(items: np.ndarray, key: int) -> None:
    """Put fewer than 2^32 items in a random order."""
    for last in range(1, len(items)):
        other = (draw(key, last) * uint64(last + 1)) >> uint64(32)
        items[uint64(last)], items[other] = items[other], items[uint64(last)]


@kernel
def _shuffle(items: np.ndarray, key: int) -> None:
    shuffle(items, key)


def permutation(count: int, key: int) -> np.ndarray:
    """The numbers below `count` in a random order, as uint32."""
    items = np.arange(count, dtype=np.uint32)
    _shuffle(items, key)
    return items


def subkey(*numbers: int) -> int:
    """A key for `draw` from a seed and whatever tells its uses apart."""
    key = 0
    for number in numbers:
        key = (key + number + 1) * 0xD1342543DE82EF95 % 2**64
        key ^= key >> 29
    return key >> 1
