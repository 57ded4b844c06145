"""Rows of hashed cross products, made as they are used and never stored.

With 2^B slots, φ(x) has x_i in slot h1(i) for each entry, bias included, and x_i·x_j in slot
h2(i, j) for each i ≤ j. Collisions add. The hashes are sofia-ml's, so its models can be read:
Jenkins's one-at-a-time hash, fed whole ids.
"""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy import int32, uint32, uint64

from margrave.kernels import simd
from margrave.kernels.jit import inline
from margrave.kernels.pairs import UNKNOWN, Bias, drain_entries
from margrave.kernels.rows import Rows, SparseRows, longest_row
from margrave.kernels.scoring import Scorer
from margrave.kernels.simd import Vector

BIAS_ID = 2**32 - 1  # in Margrave's own models; sofia-ml's is 0
_RUN = 32  # slots are hashed in whole runs of this many, so that vector code does them all


@inline
def _hash_of_id(feature: Any) -> uint32:
    """h1, whose shifts copy the sign."""
    bits = int32(feature * 1025)
    bits = int32((bits ^ (bits >> 6)) * 9)
    return uint32((bits ^ (bits >> 11)) * 32769)


@inline
def _mix(value: Any) -> uint32:
    bits = uint32(value * uint32(1025))
    return uint32(bits ^ (bits >> uint32(6)))


@inline
def _hash_of_ids(lesser: Any, greater: Any) -> uint32:
    """h2, whose shifts fill with zeros."""
    bits = uint32(_mix(_mix(lesser) + greater) * uint32(9))
    return uint32((bits ^ (bits >> uint32(11))) * uint32(32769))


def products(ids: np.ndarray, values: np.ndarray, bits: int, bias: bool) -> tuple[Any, Any]:
    """The slots and values of one row's φ, by NumPy alone."""
    if bias:
        ids, values = np.append(ids, uint32(BIAS_ID)), np.append(values, np.float32(1))
    i, j = np.triu_indices(len(ids))
    pairs = _hash_of_ids(np.minimum(ids[i], ids[j]), np.maximum(ids[i], ids[j]))
    slots = np.append(_hash_of_id(ids.astype(np.int64)), pairs) & uint32((1 << bits) - 1)
    return slots, np.append(values, values[i] * values[j])


class CrossedRows(NamedTuple):
    """φ of stored rows. The arrays are working space, so each thread needs its own `crossed`.

    A row of n entries is set out in a ring, and φ is made in parts of n entries: the entries
    themselves, then each times the one 0, 1, ... n/2 places on. Unlike the rows of a triangle,
    these parts are all long enough for vectors.
    """

    rows: Rows
    bias: Bias
    mask: int
    names: np.ndarray  # the id that each stored feature stands for; empty if that is its own
    ring_ids: np.ndarray
    ring_values: np.ndarray
    part: SparseRows  # one row

    def set_out(self, row: Any) -> int:
        """Fill the ring, twice round, with a row's non-zeros, and return their count."""
        ids, values = self.ring_ids, self.ring_values
        ids[0], values[0] = self.bias.feature, self.bias.value
        count = int(self.bias.value != 0)
        start, stop = self.rows.span(row)
        for position in range(start, stop):
            feature, value = self.rows.entry(row, uint64(position))
            name = uint64(self.names[feature]) if len(self.names) else feature
            ids[uint64(count)], values[uint64(count)] = name, value
            count += int(value != 0)
        for at in range(uint64(count)):
            ids[at + uint64(count)], values[at + uint64(count)] = ids[at], values[at]
        return count

    def make_part(self, count: int, distance: int) -> None:
        """Make the products of the entries `distance` apart, or at −1 the entries themselves."""
        ids, values, mask = self.ring_ids, self.ring_values, uint32(self.mask)
        offsets, slots, products = self.part
        # Half way round, each pair would be met from both of its ends.
        offsets[1] = distance if 2 * distance == count else count
        if distance < 0:
            for at in range(uint64(count)):
                slots[at], products[at] = _hash_of_id(np.int64(ids[at])) & mask, values[at]
            return
        for at in range(uint64((count + _RUN - 1) & -_RUN)):
            first, second = ids[at], ids[at + uint64(distance)]
            slots[at] = _hash_of_ids(min(first, second), max(first, second)) & mask
            products[at] = values[at] * values[at + uint64(distance)]

    def dot(self, row: Any, weights: Any) -> Vector:
        count, score = self.set_out(row), simd.like(weights, 0)
        for distance in range(-1, count // 2 + 1):
            self.make_part(count, distance)
            score += self.part.dot(0, weights)
        return score

    def add_scaled(self, row: Any, scale: Vector, weights: Any) -> Vector:
        count, scores = self.set_out(row), simd.like(weights, 0)
        for distance in range(-1, count // 2 + 1):
            self.make_part(count, distance)
            scores += self.part.add_scaled(0, scale, weights)
        return scores

    def quick_norm(self, row: Any, weights: Any) -> float:
        return UNKNOWN

    def drain(self, row: Any, spare: Any) -> float:
        count, squares = self.set_out(row), 0.0
        for distance in range(-1, count // 2 + 1):
            self.make_part(count, distance)
            squares += drain_entries(self.part, 0, spare)
        return squares

    def prefetch_span(self, row: Any) -> None:
        self.rows.prefetch_span(row)

    def prefetch(self, row: Any) -> None:
        self.rows.prefetch(row)


def crossed(rows: Rows, bias: Bias, bits: int, names: np.ndarray | None = None) -> CrossedRows:
    """φ of the rows, in 2^bits slots, for one thread."""
    room = longest_row(rows) + 1 + _RUN
    part = SparseRows(np.zeros(2, np.int64), np.zeros(room, uint32), np.zeros(room, np.float32))
    ring = np.zeros(2 * room, uint32), np.zeros(2 * room, np.float32)
    names = np.empty(0, uint32) if names is None else names
    return CrossedRows(rows, bias, (1 << bits) - 1, names, *ring, part)


class CrossScorer(Scorer):
    """Scores φ(X)·W for weights [2^B, lanes], which hold the bias's terms too."""

    def __init__(self, weights: np.ndarray, bias: Bias) -> None:
        super().__init__(weights, np.zeros(weights.shape[1]))
        self._constant = Bias(int(bias.feature), float(bias.value))

    def scores(self, rows: Rows, threads: int, width: int = 1 << 32) -> np.ndarray:
        """float32 [rows, lanes]."""
        view = partial(crossed, rows, self._constant, self.features.bit_length() - 1)
        entries = rows.values.size**2 // max(1, rows.size())
        return self.scores_of_view(view, rows.size(), entries, threads)
