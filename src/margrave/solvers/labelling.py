"""How a row's entry in `Block.classes` gives its terms in each lane.

A row's margin in a lane is m = sign·w·x − offset, and its cost is its weight times the lane's C.
`label` is that entry as a vector, of one row or of a pack of rows. `table` holds a vector for each
of the lanes' parameters, of which the first is the positive class.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from margrave.data.block import Block, Tags
from margrave.kernels import simd
from margrave.kernels.jit import inline, kernel
from margrave.kernels.simd import Vector


@inline
def against_all(label: Vector, table: Any) -> Vector:
    return simd.where(label == simd.tile(table[0], label), simd.like(label, 1), -1)


class OneClass(NamedTuple):
    """The label is a class, which is positive in its own lane."""

    def sign(self, label: Vector, table: Any) -> Vector:
        return against_all(label, table)

    def cost(self, label: Vector, table: Any, C: float) -> Vector:
        return simd.like(label, C)

    def shifted(self, score: Vector, label: Vector) -> Vector:
        return score


class SidedClass(NamedTuple):
    """As `OneClass`, with a factor of C for each lane's positive rows, and one for the rest."""

    def sign(self, label: Vector, table: Any) -> Vector:
        return against_all(label, table)

    def cost(self, label: Vector, table: Any, C: float) -> Vector:
        positive, negative = simd.tile(table[1], label), simd.tile(table[2], label)
        return C * simd.where(against_all(label, table) > 0, positive, negative)

    def shifted(self, score: Vector, label: Vector) -> Vector:
        return score


class ManyClasses(NamedTuple):
    """The label has a bit for each lane (see `LaneBits`); the table holds 2^−(bit + 1)."""

    def sign(self, label: Vector, table: Any) -> Vector:
        halves = (label + 0.5) * simd.tile(table[0], label)  # the bit is its first binary place
        return simd.where(halves < simd.rint(halves), simd.like(label, 1), -1)

    def cost(self, label: Vector, table: Any, C: float) -> Vector:
        return simd.like(label, C)

    def shifted(self, score: Vector, label: Vector) -> Vector:
        return score


class Target(NamedTuple):
    """The label is a number to be matched, and the margin is the residual."""

    def sign(self, label: Vector, table: Any) -> Vector:
        return simd.like(label, 1)

    def cost(self, label: Vector, table: Any, C: float) -> Vector:
        return simd.like(label, C)

    def shifted(self, score: Vector, label: Vector) -> Vector:
        return score - label


Labelling = Any  # a named tuple with the methods of `OneClass`


@kernel
def _sum_bits(tags: Tags, bit_of_class: np.ndarray, out: np.ndarray) -> None:
    for row in range(uint64(len(tags.offsets) - 1)):
        bits = 0
        for at in range(uint64(tags.offsets[row]), uint64(tags.offsets[row + uint64(1)])):
            bits |= bit_of_class[uint64(tags.classes[at])]
        out[row] = bits


class LaneBits:
    """Shows a `TaggedBlock` to a tile of up to 16 lanes: a row's label has a bit for each."""

    def __init__(self, lanes: np.ndarray, classes: int, rows: int) -> None:
        self._bit_of_class, self._rows = np.zeros(classes, np.uint16), rows
        self._bit_of_class[lanes] = 1 << np.arange(len(lanes))
        self._kept: tuple[Any, Any] = None, None

    def __call__(self, block: Any) -> Block:
        if block is self._kept[0]:
            return self._kept[1]
        bits = np.zeros_like(block.weights)
        _sum_bits(block.tags, self._bit_of_class, bits)
        viewed = Block(block.rows, block.length, bits, block.weights)
        if block.length == self._rows:  # the only block
            self._kept = block, viewed
        return viewed
