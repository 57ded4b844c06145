"""The vector vocabulary of kernels. `lowering` gives each function its machine code.

Indexing an array marked with `vectors` gives a vector that lives in registers. Vectors have the
arithmetic and comparison operators, lane by lane; a number beside a vector takes its precision.
The functions without a body exist only inside kernels.
"""

# mypy: disable-error-code="empty-body"

from typing import Any

import numpy as np

Vector = Any
Mask = Any

PACK_BYTES = 64  # a cache line, and the widest register


class Vectors(np.ndarray):
    """An array whose last axis, a power of two in length, kernels see as one vector."""


def vectors(array: np.ndarray) -> Any:
    """Mark an array's last axis as a vector."""
    return array.view(Vectors)


def like(model: Any, value: Any) -> Vector:
    """A number or vector in the type of `model`, which is a vector or an array of them."""


def double(vector: Vector) -> Vector:
    """The vector in float64."""


def is_single(vector: Vector) -> bool:
    """Whether the vector is float32: a constant."""


def width(model: Any) -> int:
    """The lanes of a vector, or of each vector in an array: a constant."""


def where(mask: Mask, if_set: Any, otherwise: Any) -> Vector:
    """Choose lane by lane. Two numbers give a float32 vector."""


def maximum(first: Any, second: Any) -> Vector:
    """The larger, lane by lane; `second` where either is NaN."""


def minimum(first: Any, second: Any) -> Vector:
    """The smaller, lane by lane; `second` where either is NaN."""


def any_of(mask: Mask) -> bool:
    """Whether any lane is set."""


def total(vector: Vector) -> float:
    """The sum of the lanes."""


def largest(vector: Vector) -> float:
    """The largest of the lanes."""


def sqrt(vector: Vector) -> Vector:
    """The square root."""


def rough_inverse_sqrt(vector: Vector) -> Vector:
    """1/√x of positive normal float32 to within 4%, the same at every width on every processor."""


def rint(vector: Vector) -> Vector:
    """The nearest whole number."""


def power_of_two(exponent: Vector) -> Vector:
    """2 to a whole power within the normal range."""


def exponent(vector: Vector) -> Vector:
    """floor(log2(x)) of positive normal numbers."""


def packed(array: Any) -> Any:
    """An array's memory as vectors of at least PACK_BYTES, without the remainder."""


def spread(values: np.ndarray, at: Any, array: Any) -> Vector:
    """Values from `at` on, each repeated to line up with the vectors in a pack of `array`."""


def load_within(values: np.ndarray, at: Any, model: Vector) -> Vector:
    """Values from `at` on in the type of `model`, with zeros for those past the array's end."""


def repeat(vector: Vector) -> Vector:
    """Copies of the vector, side by side, that fill a pack."""


def tile(vector: Vector, model: Vector) -> Vector:
    """Copies of the vector, side by side, as wide as `model`."""


def fold(pack: Vector, array: Any) -> Vector:
    """The sum of the vectors of `array` that stand side by side in a pack."""


def prefetch(array: Any, index: Any) -> None:
    """Start loading an element into the cache. Any index is safe."""


def load_word(text: np.ndarray, at: Any) -> np.uint64:
    """The 8 bytes from `at`, the first in the lowest bits. Never bounds-checked."""


def byte_mask(text: np.ndarray, at: Any, byte: Any) -> np.uint64:
    """Bit i is set where text[at + i] == byte, for 64 bytes. Never bounds-checked."""


def trailing_zeros(word: Any) -> np.uint64:
    """The zero bits below the lowest set bit of a 64-bit word; 64 for zero."""


def range_mask(text: np.ndarray, at: Any, low: Any, high: Any) -> np.uint64:
    """Bit i is set where low <= text[at + i] <= high, for 32 bytes. Never bounds-checked."""


def count_ones(word: Any) -> int:
    """The set bits of a 64-bit word."""
