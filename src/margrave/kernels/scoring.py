"""Scores X·W + b of a trained model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from margrave.kernels import simd
from margrave.kernels.jit import kernel
from margrave.kernels.memory import aligned_zeros
from margrave.kernels.rows import DenseRows, Rows, SparseRows
from margrave.kernels.simd import vectors
from margrave.threads import even_ranges, parallel_map, useful_threads

_WIDEST = 64  # lanes held in registers for the whole of a row


@kernel
def _score(
    rows: Rows, start: int, stop: int, weights: Any, spill: Any, spilled: np.ndarray,
    bias: np.ndarray, first_lane: int, scores: np.ndarray,
) -> None:  # fmt: skip
    for row in range(start, stop):
        spill[0] = rows.dot(row, weights)
        out = scores[np.uint64(row), first_lane:]
        for lane in range(min(len(bias), simd.width(weights))):  # a bound that the compiler knows
            out[np.uint64(lane)] = spilled[np.uint64(lane)] + bias[np.uint64(lane)]


class Scorer:
    """Weights [features, lanes] and a bias [lanes], laid out for the kernel."""

    def __init__(self, weights: np.ndarray, bias: np.ndarray) -> None:
        self.features, self.lanes = weights.shape
        self._bias = np.ascontiguousarray(bias, np.float32)
        self._width = min(_WIDEST, 1 << (self.lanes - 1).bit_length())
        self._tiles = {}
        for first in range(0, self.lanes, self._width):
            columns = weights[:, first : first + self._width]
            # The extra row of zeros serves unknown ids.
            self._tiles[first] = aligned_zeros((self.features + 1, self._width), np.float32)
            self._tiles[first][:-1, : columns.shape[1]] = columns

    def scores(self, rows: Rows, threads: int, width: int = 1 << 32) -> np.ndarray:
        """float32 [rows, lanes], of ids below `width`. Those without weights score nothing."""
        if isinstance(rows, SparseRows):
            if width > self.features and rows.ids.max(initial=0) > self.features:
                rows = rows._replace(ids=np.minimum(rows.ids, np.uint32(self.features)))
        elif rows.values.shape[1] > self.features:
            rows = DenseRows(rows.values[:, : self.features].copy())
        return self.scores_of_view(lambda: rows, rows.size(), rows.values.size, threads)

    def scores_of_view(
        self, view: Callable[[], Any], count: int, entries: int, threads: int
    ) -> np.ndarray:
        """The scores of `count` rows of any kind, whose ids must all have weights.

        Each thread calls `view` for its rows, so that they may hold working space.
        """
        scores = np.empty((count, self.lanes), np.float32)

        def score_range(span: tuple[int, int]) -> None:
            rows, spill = view(), np.empty((1, self._width), np.float32)
            for first, tile in self._tiles.items():
                bias = self._bias[first : first + self._width]
                _score(rows, *span, vectors(tile), vectors(spill), spill[0], bias, first, scores)

        threads = useful_threads(threads, entries * len(self._tiles))
        parallel_map(score_range, even_ranges(count, threads), threads)
        return scores
