"""Where the best known weights of all lanes are kept: in memory, or on disk if they do not fit."""

import mmap

import numpy as np
from numpy import uint64

from margrave.data.disk import File
from margrave.errors import DataError
from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.memory import aligned_zeros, footprint

MAX_WEIGHTS = 2**34  # 64 GiB; more is a mistake, such as prices taken for classes
_AHEAD = 12  # features between a prefetch and its use


@kernel
def _copy_lanes(
    source: np.ndarray, positions: np.ndarray, slots: np.ndarray, lanes: np.ndarray, out: np.ndarray
) -> None:
    for feature in range(len(positions)):
        ahead = int(positions[uint64(min(feature + _AHEAD, len(positions) - 1))]) * source.shape[1]
        for at in range(0, source.shape[1], 16):
            simd.prefetch(source, ahead + at)
        given, wanted = source[positions[uint64(feature)]], out[uint64(feature)]
        for at in range(len(slots)):
            wanted[uint64(lanes[uint64(at)])] = given[uint64(slots[uint64(at)])]


class WeightTable:
    """float32 weights for the features at `positions` of a tile's weights, and the biases."""

    def __init__(self, positions: np.ndarray, lanes: int, bias_at: int) -> None:
        self._positions, self._bias_at = positions, bias_at
        self.biases = np.zeros(lanes, np.float32)
        self._weights = aligned_zeros((len(positions), lanes), np.float32)
        self.resident_bytes = footprint(self._weights.nbytes)

    def get(self, lane: int, out: np.ndarray) -> None:
        """Fill in one column of a tile's weights."""
        out[self._positions], out[self._bias_at] = self._weights[:, lane], self.biases[lane]

    def put(self, lanes: np.ndarray, source: np.ndarray, slots: np.ndarray) -> None:
        """Take some columns of a tile's weights."""
        self.biases[lanes] = source[self._bias_at, slots]
        _copy_lanes(source, self._positions, slots, lanes, self._weights)

    def array(self) -> np.ndarray:
        """[features, lanes]."""
        return self._weights


class WeightFile:
    """A `WeightTable` that holds each lane in one stretch of a file."""

    def __init__(self, positions: np.ndarray, lanes: int, bias_at: int, file: File) -> None:
        if lanes * len(positions) > MAX_WEIGHTS:
            raise DataError(
                f"{len(positions):,} features for each of {lanes:,} classes pass the limit of "
                f"{MAX_WEIGHTS:,} weights; if the labels are amounts, give --task regress"
            )
        self._positions, self._bias_at, self._file = positions, bias_at, file
        self.biases, self.resident_bytes = np.zeros(lanes, np.float32), 0
        self._lane_bytes = 4 * len(positions)
        file.write(lanes * self._lane_bytes, np.zeros(1, np.uint8))  # unwritten lanes read as zero

    def get(self, lane: int, out: np.ndarray) -> None:
        column = np.empty(len(self._positions), np.float32)
        self._file.read(int(lane) * self._lane_bytes, column)
        out[self._positions], out[self._bias_at] = column, self.biases[lane]

    def put(self, lanes: np.ndarray, source: np.ndarray, slots: np.ndarray) -> None:
        self.biases[lanes] = source[self._bias_at, slots]
        column, first = np.empty((len(self._positions), 1), np.float32), np.zeros(1, np.int64)
        for at, lane in enumerate(lanes.tolist()):
            _copy_lanes(source, self._positions, slots[at : at + 1], first, column)
            self._file.write(lane * self._lane_bytes, column)

    def array(self) -> np.ndarray:
        """A map of the file, which takes memory only where it is read."""
        shape = len(self.biases), len(self._positions)
        memory = mmap.mmap(self._file.descriptor, 0, access=mmap.ACCESS_READ)
        return np.frombuffer(memory, np.float32, shape[0] * shape[1]).reshape(shape).T


Answers = WeightTable | WeightFile
