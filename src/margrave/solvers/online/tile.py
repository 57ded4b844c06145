"""The memory of lanes that learn together. Tiles share nothing, so threads need no locks."""

from typing import Any

import numpy as np

from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.simd import vectors
from margrave.solvers.online.rules import CLOCK, LEAST_SCALE, NARROW, WEIGHT, Scratch, State
from margrave.solvers.online.sweeps import Targets

BY_LANE = ("weights", "squares", "lags", "inherited")  # float32 [slots, lanes]
BY_SLOT = {"scales": np.float32, "pulls": np.float64}  # alike in all tiles

_NARROWEST, _WIDEST = 2, 16  # at its widest a vector is one cache line
_KEPT_SCRATCH = 512  # entries; making so little room would be much of a small batch's time


def tile_widths(lanes: int) -> list[int]:
    """Powers of two that cover the lanes."""
    whole, rest = divmod(lanes, _WIDEST)
    return [_WIDEST] * whole + [max(_NARROWEST, 1 << (rest - 1).bit_length())] * (rest > 0)


def tile_bytes(width: int, names: list[str], slots: int) -> int:
    by_lane = footprint(4 * width * slots * len(set(BY_LANE).intersection(names)))
    return by_lane + sum(np.dtype(BY_SLOT[n]).itemsize * slots for n in names if n in BY_SLOT)


class Tile:
    def __init__(
        self, first: int, positives: np.ndarray, width: int, names: list[str], slots: int
    ) -> None:
        self.count, self.width, self.names = len(positives), width, names
        self.lanes = slice(first, first + self.count)
        self.arrays = self._blank(slots)
        # Whole cache lines keep each thread's writes away from the others'.
        self.clock = aligned_zeros((2 * len(CLOCK),), np.float64)[: len(CLOCK)]
        self.losses = aligned_zeros((1, width), np.float64)
        padded, real = np.zeros((2, 1, width), np.float32)
        padded[0, : self.count], real[0, : self.count] = positives, 1
        self.targets = Targets(vectors(padded), vectors(real), vectors(self.losses))
        self._scratch: tuple[np.ndarray, Any, Any] | None = None

    def _blank(self, slots: int) -> dict[str, np.ndarray]:
        lengths = {name: slots * (name in self.names) for name in (*BY_LANE, *BY_SLOT)}
        ends = np.cumsum([lengths[name] for name in BY_LANE])
        memory = aligned_zeros((int(ends[-1]), self.width), np.float32)
        arrays = dict(zip(BY_LANE, np.split(memory, ends[:-1]), strict=True))
        arrays |= {name: np.zeros(lengths[name], dtype) for name, dtype in BY_SLOT.items()}
        arrays["scales"][:1], arrays["scales"][1:] = 1, -LEAST_SCALE
        return arrays

    def reserve(self, slots: int) -> None:
        """Make room for so many slots. Growing by half keeps the copying in proportion."""
        if slots > (room := len(self.arrays["weights"])):
            larger = self._blank(max(slots, room + room // 2))
            for name in self.names:
                larger[name][:room] = self.arrays[name]
            self.arrays = larger

    def restart_tallies(self) -> None:
        """Forget the losses of this pass, and which features it had."""
        self.losses[:] = self.clock[WEIGHT] = 0
        scales = self.arrays["scales"][1:]
        np.copysign(scales, -1, out=scales)

    def used(self, name: str, slots: int) -> np.ndarray:
        """A view of an array without its padding."""
        array = self.arrays[name][:slots]
        return array[:, : self.count] if name in BY_LANE else array

    def state(self, slots: int) -> State:
        by_lane = {name: vectors(self.arrays[name][:slots]) for name in BY_LANE}
        return State(**by_lane, **{name: self.arrays[name] for name in BY_SLOT}, clock=self.clock)

    def scratch(self, longest_row: int, sums_in_order: bool) -> Scratch:
        length = (longest_row + _WIDEST) * ("squares" in self.names)
        if self._scratch and length <= len(self._scratch[0]):
            return Scratch(*self._scratch, sums_in_order)
        directions, squares = (
            vectors(aligned_zeros((count, self.width), np.float32))
            for count in (length, length * (self.width <= NARROW))
        )
        arrays = aligned_zeros((length,), np.float32), directions, squares
        if length <= _KEPT_SCRATCH:
            self._scratch = arrays
        return Scratch(*arrays, sums_in_order)
