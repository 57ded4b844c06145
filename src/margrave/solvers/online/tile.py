"""The memory of lanes that learn together. Tiles share nothing, so threads need no locks.

A narrow tile with very many features is interleaved, so that a feature costs one cache miss instead
of one in each array. Elsewhere that is slower, and keeps dense rows from meeting whole packs.
"""

import numpy as np

from margrave.kernels.memory import aligned_zeros, footprint
from margrave.kernels.simd import vectors
from margrave.solvers.online.state import CLOCK, LEAST_SCALE, PACK_SLOTS, WEIGHT, Interleaved, State
from margrave.solvers.online.sweeps import Targets
from margrave.solvers.online.walks import NARROW
from margrave.threads import even_ranges, parallel_map, useful_threads

BY_LANE = ("weights", "squares", "lags", "inherited")  # float32 [slots, lanes]
BY_SLOT = {"scales": np.float32, "pulls": np.float64}  # alike in all tiles

_NARROWEST, _WIDEST = 2, 16  # at its widest a vector is one cache line
_MANY_SLOTS = 1 << 19


def tile_widths(lanes: int) -> list[int]:
    """Powers of two that cover the lanes."""
    whole, rest = divmod(lanes, _WIDEST)
    return [_WIDEST] * whole + [max(_NARROWEST, 1 << (rest - 1).bit_length())] * (rest > 0)


def tile_bytes(width: int, names: list[str], slots: int) -> int:
    joined, length = _joined(width, names, slots), _padded(slots)
    apart = (np.dtype(BY_SLOT[name]).itemsize * length for name in names if name not in joined)
    return sum(map(footprint, (4 * width * len(joined) * length, *apart)))


def _joined(width: int, names: list[str], slots: int) -> list[str]:
    """The arrays that share one memory. If the scales are among them, it is interleaved."""
    with_scales = slots > _MANY_SLOTS and width <= NARROW
    return [name for name in names if name in BY_LANE or (name == "scales" and with_scales)]


def _padded(slots: int) -> int:
    """Room in whole packs: one that ends with the bias, those of the features, and one more."""
    return slots + -(slots - 1) % PACK_SLOTS + 2 * PACK_SLOTS - 1


class Tile:
    """It has `room` for so many slots, which take memory once they are brought into `use`."""

    def __init__(
        self, first: int, positives: np.ndarray, width: int, names: list[str], room: int
    ) -> None:
        self.count, self.width, self.names = len(positives), width, names
        self.lanes, self._ready = slice(first, first + self.count), 1
        # Whole cache lines keep each thread's writes away from the others'.
        self.clock = aligned_zeros((2 * len(CLOCK),), np.float64)[: len(CLOCK)]
        self.losses = aligned_zeros((1, width), np.float64)
        padded, real = np.zeros((2, 1, width), np.float32)
        padded[0, : self.count], real[0, : self.count] = positives, 1
        self.targets = Targets(vectors(padded), vectors(real), vectors(self.losses))
        self._allocate(room)

    def _allocate(self, slots: int) -> None:
        joined = _joined(self.width, self.names, slots)
        self._room, self._stride = slots, len(joined) if "scales" in joined else 1
        state = State(**self._stretches(joined, _padded(slots)), clock=self.clock)
        strides = self._stride, self._stride * self.width
        self.storage = Interleaved(state, *strides) if self._stride > 1 else state
        self._memory, opened = state._asdict(), self.storage.opened()._asdict()
        self.arrays = {name: np.asarray(array) for name, array in opened.items()}
        self.arrays["scales"][:1] = 1

    def _stretches(self, joined: list[str], length: int) -> dict[str, np.ndarray]:
        """Zeroed memory for each array, from the bias's slot on."""
        memory = aligned_zeros((len(joined) * length, self.width), np.float32)
        stretches = dict.fromkeys(BY_LANE, vectors(memory[:0]))
        for name, kind in BY_SLOT.items():
            count = length * (name in self.names and name not in joined)
            stretches[name] = aligned_zeros((count,), kind)[PACK_SLOTS - 1 : -1]
        for at, name in enumerate(joined):
            own = memory[at if self._stride > 1 else at * length :]
            stretch = own[(PACK_SLOTS - 1) * self._stride : (length - 1) * self._stride]
            stretches[name] = vectors(stretch) if name in BY_LANE else stretch.reshape(-1)
        return stretches

    def reserve(self, slots: int) -> None:
        """Make room for so many slots. Growing by half keeps the copying in proportion."""
        if slots > self._room:
            old = self.arrays
            self._allocate(max(slots, self._room + self._room // 2))
            for name in self.names:
                whole = f"V{4 * self.width}" if name in BY_LANE else BY_SLOT[name]  # copies faster
                self.arrays[name].view(whole)[: self._ready] = old[name].view(whole)[: self._ready]

    def use(self, slots: int, threads: int) -> None:
        """Make so many slots ready, and the rest of their last pack."""
        self.reserve(slots)
        fresh = self.arrays["scales"][self._ready : slots + PACK_SLOTS - 1]
        self._ready = max(self._ready, slots + PACK_SLOTS - 1)
        threads = useful_threads(threads, len(fresh) // 4)  # most of the work is page faults
        parts = [fresh[start:stop] for start, stop in even_ranges(len(fresh), threads)]
        parallel_map(lambda part: part.fill(-LEAST_SCALE), parts, threads)

    def restart_tallies(self) -> None:
        """Forget the losses of this pass, and which features it had."""
        self.losses[:] = self.clock[WEIGHT] = 0
        scales = self.arrays["scales"][1 : self._ready]
        np.copysign(scales, -1, out=scales)

    def used(self, name: str, slots: int) -> np.ndarray:
        """A view of an array without its padding."""
        array = self.arrays[name][:slots]
        return array[:, : self.count] if name in BY_LANE else array

    def table(self, name: str) -> np.ndarray:
        """Contiguous memory with a row for each slot, whose first columns are an array's lanes."""
        return np.asarray(self._memory[name]).reshape(-1, self._stride * self.width)
