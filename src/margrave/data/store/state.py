"""A solver's vector for each row, kept on disk in a slot for each piece of the store.

Duals are mostly zero, so a slot holds only the non-zero words and their places when that is short.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy import uint64
from numpy.typing import DTypeLike

from margrave.data.block import Block, padded_length
from margrave.data.disk import File
from margrave.data.store.windows import Window
from margrave.kernels.jit import kernel

_PLAIN = -1  # in place of the length of a slot that is not packed


@kernel
def _pack(words: np.ndarray, bounds: np.ndarray, packed: np.ndarray, lengths: np.ndarray) -> None:
    """Pack each slot into (place, word) pairs at its own start, if that takes under half of it."""
    for slot in range(len(lengths)):
        given, pairs = words[bounds[slot] : bounds[slot + 1]], packed[bounds[slot] :]
        most, length, at = uint64(len(given) // 2), uint64(0), uint64(0)
        while at < uint64(len(given)) and length + uint64(1) < most:
            pairs[length], pairs[length + uint64(1)] = at, given[at]
            length += uint64(2) * uint64(given[at] != 0)
            at += uint64(1)
        lengths[slot] = np.int64(length) if at == uint64(len(given)) else _PLAIN


@kernel
def _unpack(words: np.ndarray, bounds: np.ndarray, packed: np.ndarray, lengths: np.ndarray) -> None:
    for slot in range(len(lengths)):
        if lengths[slot] != _PLAIN:
            wanted, pairs = words[bounds[slot] : bounds[slot + 1]], packed[bounds[slot] :]
            for at in range(uint64(len(wanted))):
                wanted[at] = 0
            for at in range(0, lengths[slot], 2):
                wanted[pairs[uint64(at)]] = pairs[uint64(at + 1)]


class Surroundings(NamedTuple):
    """What a state needs of its data set."""

    first_rows: np.ndarray  # the number of each piece's first row, and the end of the last
    window: Callable[[], Window]  # the one being visited
    buffer: Callable[[str, int], np.ndarray]  # so many uint32, by name, for the length of a visit


class StoredState:
    def __init__(
        self, name: str, width: int, dtype: DTypeLike, file: File, around: Surroundings
    ) -> None:
        self._name, self._width, self._dtype = name, width, dtype
        self._file, self._around = file, around
        self._row_words = width * np.dtype(dtype).itemsize // 4
        self._lengths = np.zeros(len(around.first_rows) - 1, np.int64)
        self._newer: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def read(self, block: Block) -> np.ndarray:
        _, pieces, starts = self._around.window()
        words = self._around.buffer(self._name, padded_length(block.length) * self._row_words)
        words[block.length * self._row_words :] = 0
        return self._load(pieces, starts, words, self._around.buffer("packed", len(words)))

    def write(self, block: Block, values: np.ndarray) -> None:
        _, pieces, starts = self._around.window()
        words = np.frombuffer(values, np.uint32)
        self._save(pieces, starts, words, self._around.buffer("packed", len(words)))

    def parts(self, changing: bool = False) -> Iterator[np.ndarray]:
        for piece, rows in enumerate(np.diff(self._around.first_rows)):
            words, packed = np.empty((2, rows * self._row_words), np.uint32)
            slot = np.array([piece]), np.array([0, rows]), words, packed
            yield self._load(*slot)
            if changing:
                self._save(*slot)

    def overlay(self, numbers: np.ndarray | None, values: np.ndarray | None = None) -> None:
        """From now on, read these values for the rows of these numbers; with None, no longer."""
        self._newer = None
        if numbers is not None and values is not None:
            order = np.argsort(numbers)
            self._newer = numbers[order], order, values

    def _load(
        self, pieces: np.ndarray, starts: np.ndarray, words: np.ndarray, packed: np.ndarray
    ) -> np.ndarray:
        bounds, lengths = starts * self._row_words, self._lengths[pieces]
        self._transfer(self._file.read, pieces, bounds, lengths, words, packed)
        _unpack(words, bounds, packed, lengths)
        values = words.view(self._dtype).reshape(-1, self._width)
        if self._newer:
            numbers, order, newer = self._newer
            firsts = self._around.first_rows
            spans = zip(
                *np.searchsorted(numbers, [firsts[pieces], firsts[pieces + 1]]), strict=True
            )
            for shift, (first, end) in zip(starts[:-1] - firsts[pieces], spans, strict=True):
                values[numbers[first:end] + shift] = newer[order[first:end]]
        return values

    def _save(
        self, pieces: np.ndarray, starts: np.ndarray, words: np.ndarray, packed: np.ndarray
    ) -> None:
        bounds, lengths = starts * self._row_words, np.empty(len(pieces), np.int64)
        _pack(words, bounds, packed, lengths)
        self._transfer(self._file.write, pieces, bounds, lengths, words, packed)
        self._lengths[pieces] = lengths

    def _transfer(
        self, move: Callable[[int, np.ndarray], None], pieces: np.ndarray, bounds: np.ndarray,
        lengths: np.ndarray, words: np.ndarray, packed: np.ndarray,
    ) -> None:  # fmt: skip
        places = self._around.first_rows[pieces] * (4 * self._row_words)
        slots = np.stack([places, bounds[:-1], bounds[1:], lengths], axis=1)
        for at, start, stop, length in slots.tolist():
            if length:
                move(at, words[start:stop] if length == _PLAIN else packed[start : start + length])
