"""The memory of lanes that learn together. Tiles share nothing, so threads need no locks."""

import numpy as np

from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.simd import vectors
from margrave.solvers.online.state import CLOCK, LEAST_SCALE, PACK_SLOTS, WEIGHT, State
from margrave.solvers.online.sweeps import Targets

BY_LANE = ("weights", "squares", "lags", "inherited")  # float32 [slots, lanes]
BY_SLOT = {"scales": np.float32, "pulls": np.float64}  # alike in all tiles

_NARROWEST, _WIDEST = 2, 16  # at its widest a vector is one cache line


def tile_widths(lanes: int) -> list[int]:
    """Powers of two that cover the lanes."""
    whole, rest = divmod(lanes, _WIDEST)
    return [_WIDEST] * whole + [max(_NARROWEST, 1 << (rest - 1).bit_length())] * (rest > 0)


def tile_bytes(width: int, names: list[str], slots: int) -> int:
    length = _padded(slots)
    by_slot = (np.dtype(kind).itemsize * length for name, kind in BY_SLOT.items() if name in names)
    by_lane = 4 * width * length * len(set(BY_LANE).intersection(names))
    return sum(map(footprint, (by_lane, *by_slot)))


def _padded(slots: int) -> int:
    """Room in whole packs: one that ends with the bias, those of the features, and one more."""
    return slots + -(slots - 1) % PACK_SLOTS + 2 * PACK_SLOTS - 1


class Tile:
    def __init__(
        self, first: int, positives: np.ndarray, width: int, names: list[str], slots: int
    ) -> None:
        self.count, self.width, self.names = len(positives), width, names
        self.lanes = slice(first, first + self.count)
        # Whole cache lines keep each thread's writes away from the others'.
        self.clock = aligned_zeros((2 * len(CLOCK),), np.float64)[: len(CLOCK)]
        self.losses = aligned_zeros((1, width), np.float64)
        padded, real = np.zeros((2, 1, width), np.float32)
        padded[0, : self.count], real[0, : self.count] = positives, 1
        self.targets = Targets(vectors(padded), vectors(real), vectors(self.losses))
        self._allocate(slots)

    def _allocate(self, slots: int) -> None:
        lengths = {name: _padded(slots) * (name in self.names) for name in (*BY_LANE, *BY_SLOT)}
        ends = np.cumsum([lengths[name] for name in BY_LANE])
        memory = aligned_zeros((int(ends[-1]), self.width), np.float32)
        whole = dict(zip(BY_LANE, np.split(memory, ends[:-1]), strict=True))
        whole |= {name: aligned_zeros((lengths[name],), kind) for name, kind in BY_SLOT.items()}
        arrays = {name: array[PACK_SLOTS - 1 :] for name, array in whole.items()}
        arrays["scales"][:1], arrays["scales"][1:] = 1, -LEAST_SCALE
        marked = arrays | {name: vectors(arrays[name]) for name in BY_LANE}
        self.arrays, self.state, self._room = arrays, State(**marked, clock=self.clock), slots

    def reserve(self, slots: int) -> None:
        """Make room for so many slots. Growing by half keeps the copying in proportion."""
        if slots > self._room:
            old, room = self.arrays, self._room
            self._allocate(max(slots, room + room // 2))
            for name in self.names:
                self.arrays[name][:room] = old[name][:room]

    def restart_tallies(self) -> None:
        """Forget the losses of this pass, and which features it had."""
        self.losses[:] = self.clock[WEIGHT] = 0
        scales = self.arrays["scales"][1:]
        np.copysign(scales, -1, out=scales)

    def used(self, name: str, slots: int) -> np.ndarray:
        """A view of an array without its padding."""
        array = self.arrays[name][:slots]
        return array[:, : self.count] if name in BY_LANE else array
