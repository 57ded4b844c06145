"""The exact area under the ROC curve, in memory that does not grow with the rows.

A row is a 64-bit key: its score, in bits that sort as the scores do, and then its weight, which is
negated for the first class. Keys beyond the room go to disk in sorted runs, to be merged.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from margrave.data.disk import Disk, File

ROW_BYTES = 24  # a key, and the copies that join and merge it
SUMMING_BYTES = 1 << 21
_BATCH_ROWS = SUMMING_BYTES // 64
_LEAST_READ = 256  # keys from one run


class RocTally:
    def __init__(self, room: int, work_dir: str | None = None) -> None:
        self._most, self._work_dir = max(room // ROW_BYTES, 1), work_dir
        self._held: list[np.ndarray] = []
        self._held_rows = 0
        self._file: File | None = None
        self._edges = [0]  # of the runs in the file

    def add(self, scores: np.ndarray, positive: np.ndarray, weights: Any = 1.0) -> None:
        bits = (scores.astype(np.float32) + 0).view(np.int32)  # adding makes −0 into 0
        rising = bits ^ (bits >> 31 & 0x7FFFFFFF)
        signed = np.where(positive, weights, -weights).astype(np.float32).view(np.uint32)
        self._hold(rising.astype(np.int64) << 32 | signed)

    def merge(self, other: "RocTally") -> None:
        for keys in other._in_order():
            self._hold(keys)

    def area(self) -> float | None:
        """The chance that a positive outscores a negative, a tie counting half."""
        pairs = negatives = positives = 0.0
        for low, high in self._by_score():
            pairs += (high * (negatives + low.cumsum() - low / 2)).sum()
            negatives, positives = negatives + low.sum(), positives + high.sum()
        return float(pairs / (negatives * positives)) if negatives and positives else None

    def __getstate__(self) -> dict[str, Any]:
        held = list(self._in_order())
        rows = sum(map(len, held))
        return vars(self) | {"_held": held, "_held_rows": rows, "_file": None, "_edges": [0]}

    def _by_score(self) -> Iterator[np.ndarray]:
        """The weight of the negatives and of the positives at each distinct score, rising."""
        last_score, last = None, np.zeros((2, 1))
        for keys in self._in_order():
            scores, signed = keys >> 32, keys.astype(np.uint32).view(np.float32)
            starts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))
            sums = np.add.reduceat(np.maximum([-signed, signed], 0), starts, 1, np.float64)
            if scores[0] == last_score:  # a tie goes on from the last batch
                sums[:, :1] += last
            else:
                yield last
            yield sums[:, :-1]
            last_score, last = scores[-1], sums[:, -1:]
        yield last

    def _hold(self, keys: np.ndarray) -> None:
        if self._held_rows and self._held_rows + len(keys) > self._most:
            self._write_run()
        self._held.append(keys)
        self._held_rows += len(keys)

    def _sorted_held(self) -> np.ndarray:
        self._held = [np.concatenate([np.empty(0, np.int64), *self._held])]
        self._held[0].sort()
        return self._held[0]

    def _write_run(self) -> None:
        self._file = self._file or Disk(self._work_dir).temporary()
        self._file.append(self._sorted_held())
        self._edges.append(self._edges[-1] + self._held_rows)
        self._held, self._held_rows = [], 0

    def _in_order(self) -> Iterator[np.ndarray]:
        for keys in self._merged_runs(self._file) if self._file else [self._sorted_held()]:
            for start in range(0, len(keys), _BATCH_ROWS):
                yield keys[start : start + _BATCH_ROWS]

    def _merged_runs(self, file: File) -> Iterator[np.ndarray]:
        """Read the head of every run. No unread key lies below the least of their last keys."""
        self._write_run()
        starts, stops = np.array(self._edges[:-1]), np.array(self._edges[1:])
        while len(runs := np.flatnonzero(starts < stops)):
            lengths = np.minimum((stops - starts)[runs], max(self._most // len(runs), _LEAST_READ))
            heads = [np.empty(length, np.int64) for length in lengths]
            for start, head in zip(starts[runs].tolist(), heads, strict=True):
                file.read(8 * start, head)
            limit = min(head[-1] for head in heads)
            heads = [head[: head.searchsorted(limit, "right")] for head in heads]
            starts[runs] += list(map(len, heads))
            (keys := np.concatenate(heads)).sort()
            yield keys
