"""Numbering the features of a stream as they come, within a memory budget."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from margrave.data.chunks import Chunk
from margrave.data.features import IdTable
from margrave.kernels.jit import kernel
from margrave.kernels.memory import mapped

# The most that a feature costs while it is numbered, or in one lane of any solver.
FEATURE_BYTES = 130

_SMALL_TABLE = 1 << 22
_SAMPLED_IDS = 256  # one id in so many is counted to estimate them all


@kernel
def _number_by_position(numbers: np.ndarray, known: np.ndarray, count: int, ids: np.ndarray) -> int:
    for entry in range(np.uint64(len(ids))):
        feature = ids[entry]
        if not numbers[feature]:
            known[count] = feature
            count += 1
            numbers[feature] = count
        ids[entry] = numbers[feature] - 1
    return count


class _PositionTable:
    """An `IdTable` for ids below a bound, which looks them up by position."""

    def __init__(self, ids: np.ndarray, bound: int) -> None:
        self.bound, self._count = bound, 0
        self._numbers, self._known = mapped((bound,), np.uint32), mapped((bound,), np.uint32)
        self.number(ids.copy())

    @property
    def ids(self) -> np.ndarray:
        return self._known[: self._count]

    def number(self, ids: np.ndarray) -> None:
        self._count = _number_by_position(self._numbers, self._known, self._count, ids)


class Numbering:
    """Gives ids consecutive numbers in the order first seen, by whichever table suits them."""

    def __init__(self, room: int) -> None:
        self.width = 0
        self._room, self._entries = room, 0
        self._table: IdTable | _PositionTable = _PositionTable(np.empty(0, np.uint32), 0)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def ids(self) -> np.ndarray:
        """The id of each number."""
        return self._table.ids

    @property
    def peak_bytes(self) -> int:
        """The memory that the table takes when it next grows."""
        if isinstance(self._table, IdTable):
            return 3 * self._table.nbytes
        return 4 * self._table.bound + 20 * len(self)

    def number(self, ids: np.ndarray, width: int) -> None:
        """Replace ids, which are below `width`, by their numbers."""
        table = self._table
        self.width, self._entries = max(self.width, width), self._entries + len(ids)
        most = min(self._room // 8, max(_SMALL_TABLE, 16 * self._entries), 2**32 - 1)
        if self.width > most:
            table = table if isinstance(table, IdTable) else IdTable(table.ids)
            table.number(ids, ids)
        else:
            if isinstance(table, IdTable) or table.bound < self.width:
                table = _PositionTable(table.ids, min(2 * self.width, self._room // 8))
            table.number(ids)
        self._table = table

    def estimate_with(self, rest: Iterable[Chunk]) -> int:
        """Somewhat more than the features that there would be after the remaining chunks."""
        sample = np.empty(0, np.uint32)
        for ids in chain([self.ids], (chunk.rows.ids for chunk in rest)):
            scattered = ids * np.uint32(0x9E3779B1)
            sample = np.union1d(sample, ids[scattered < 2**32 // _SAMPLED_IDS])
        return int(1.2 * _SAMPLED_IDS * len(sample))
