"""Numbering sparse feature ids, so that weights take memory only for the ids that occur."""

import numpy as np
from numpy.typing import ArrayLike

from margrave.kernels.jit import inline, kernel
from margrave.kernels.simd import prefetch

# A slot is one word: an id in the low half, its number plus one in the high half. Zero is empty.
LOW_HALF = np.uint64(0xFFFFFFFF)
HALF = np.uint64(32)
GOLDEN_RATIO = np.uint64(0x9E3779B97F4A7C15)
FIRST_SLOTS = 1 << 12
LOOK_AHEAD = 16  # ids between a slot's prefetch and its use


@inline
def _home(slots: np.ndarray, feature: np.uint32) -> np.uint64:
    # Two rounds, since one leaves ids with certain common strides in long clusters.
    mixed = np.uint64(feature) * GOLDEN_RATIO
    mixed = (mixed ^ (mixed >> HALF)) * GOLDEN_RATIO
    return (mixed >> HALF) & np.uint64(len(slots) - 1)


@inline
def _probe(slots: np.ndarray, ids: np.ndarray, entry: int) -> np.uint64:
    """The slot that holds `ids[entry]`, or the empty one where it belongs."""
    prefetch(slots, _home(slots, ids[np.uint64(min(entry + LOOK_AHEAD, len(ids) - 1))]))
    feature = ids[np.uint64(entry)]
    slot = _home(slots, feature)
    while slots[slot] and slots[slot] & LOW_HALF != np.uint64(feature):
        slot = (slot + np.uint64(1)) & np.uint64(len(slots) - 1)
    return slot


@kernel
def _number_ids(
    slots: np.ndarray, known: np.ndarray, count: np.ndarray, ids: np.ndarray, out: np.ndarray
) -> int:
    """Number ids until they end or `known` is full. Returns how many were done."""
    for entry in range(len(ids)):
        slot = _probe(slots, ids, entry)
        if not slots[slot]:
            if count[0] == len(known):
                return entry
            known[count[0]] = ids[entry]
            count[0] += 1
            slots[slot] = (np.uint64(count[0]) << HALF) | np.uint64(ids[entry])
        out[np.uint64(entry)] = (slots[slot] >> HALF) - np.uint64(1)
    return len(ids)


@kernel
def _find_ids(slots: np.ndarray, ids: np.ndarray, out: np.ndarray, missing: int) -> None:
    for entry in range(len(ids)):
        number = np.int64(slots[_probe(slots, ids, entry)] >> HALF) - 1
        out[np.uint64(entry)] = number if number >= 0 else missing


class IdTable:
    """A growing hash table from uint32 ids to consecutive numbers, in the order first seen."""

    def __init__(self, ids: ArrayLike | None = None) -> None:
        self._count = np.zeros(1, dtype=np.int64)
        self._rebuild(np.array([] if ids is None else ids, dtype=np.uint32))

    def __len__(self) -> int:
        return int(self._count[0])

    @property
    def ids(self) -> np.ndarray:
        """The ids, in the order of their numbers."""
        return self._known[: len(self)]

    @property
    def nbytes(self) -> int:
        return self._slots.nbytes + self._known.nbytes

    def number(self, ids: np.ndarray, out: np.ndarray) -> None:
        """Write each id's number to `out`, which may be `ids`, adding the ids that are new."""
        _check(ids, out)
        done = 0
        while done < len(ids):
            done += _number_ids(self._slots, self._known, self._count, ids[done:], out[done:])
            if done < len(ids):
                self._rebuild(self.ids)

    def find(self, ids: np.ndarray, out: np.ndarray, missing: int) -> None:
        """Write each id's number, or `missing`, to `out`. Several threads may do so at once."""
        _check(ids, out)
        _find_ids(self._slots, ids, out, int(missing))

    def _rebuild(self, ids: np.ndarray) -> None:
        """Start again from `ids`, with room for more. Half stays empty."""
        size = max(FIRST_SLOTS, 2 << len(ids).bit_length())
        self._slots = np.zeros(size, dtype=np.uint64)
        self._known = np.empty(size // 2, dtype=np.uint32)
        self._count[0] = 0
        self.number(ids, np.empty_like(ids))


def _check(ids: np.ndarray, out: np.ndarray) -> None:
    if ids.dtype != np.uint32 or ids.ndim != 1 or out.shape != ids.shape:
        raise ValueError("ids must be a uint32 vector, and out must have the same length")
