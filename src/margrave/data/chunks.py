"""Runs of rows as readers deliver them, and joining them into one."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np

from margrave.data.tags import Labels, Tags
from margrave.kernels.memory import HUGE_PAGE, new_map
from margrave.kernels.rows import SparseRows


@dataclass
class Chunk:
    """Consecutive rows of a data set. A chunk owns its arrays."""

    rows: SparseRows  # offsets from 0; ids or hashes, rising within a row; no zeros
    labels: np.ndarray  # int32 index into the reader's spellings, or -1 for no label
    qids: np.ndarray | None  # strings as written, if they were asked for
    width: int  # the largest id written, plus one
    weights: np.ndarray | None = None  # float32 importances; None if all in this chunk are 1
    comments: np.ndarray | None = None  # a str for each row, maybe empty, if they were asked for
    source: int = 0  # index among the reader's sources; that of the first row in joined chunks
    grades: np.ndarray | None = None  # float64 labels, in place of `labels`, if they were asked for
    tags: Tags | None = None  # lists of indexes, in place of `labels`, if they were asked for
    kept: Any = None  # an Arrow batch of the columns of a table that were asked for

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def given(self) -> Labels:
        """Whichever kind of labels the rows have."""
        return self.tags or (self.labels if self.grades is None else self.grades)

    def labelled(self, given: Labels) -> "Chunk":
        if isinstance(given, Tags):
            return replace(self, tags=given)
        if given.dtype.kind == "f":
            return replace(self, grades=given.astype(np.float64, copy=False))
        return replace(self, labels=given)


def runs(qids: np.ndarray) -> tuple[list[str], np.ndarray]:
    """The qid and the length of each run of equal qids."""
    starts = np.flatnonzero(np.append(True, qids[1:] != qids[:-1]))
    return qids[starts].tolist(), np.diff(starts, append=len(qids))


def concatenate(chunks: Iterable[Chunk]) -> Chunk:
    """All rows in one chunk. Each is copied once as it comes, and need not be kept."""
    chunks = iter(chunks)
    head = list(islice(chunks, 2))
    if len(head) == 1:
        return head[0]
    offsets, labels = _GrowingArray(np.int64), _GrowingArray(np.int32)
    ids, values = _GrowingArray(np.uint32), _GrowingArray(np.float32)
    grades = _GrowingArray(np.float64)
    tag_offsets, tags = _GrowingArray(np.int64), _GrowingArray(np.int32)
    offsets.extend(np.zeros(1, dtype=np.int64))
    qids, comments, weights, width = [], [], [], 0
    for chunk in chain(head, chunks):
        offsets.extend(chunk.rows.offsets[1:] + len(ids))
        ids.extend(chunk.rows.ids)
        values.extend(chunk.rows.values)
        if chunk.weights is not None:
            weights.append((len(labels), chunk.weights))
        labels.extend(chunk.labels)
        if chunk.comments is not None:
            comments.append(chunk.comments)
        if chunk.qids is not None:
            qids.append(chunk.qids)
        if chunk.grades is not None:
            grades.extend(chunk.grades)
        if chunk.tags:
            tag_offsets.extend(chunk.tags.offsets[min(len(tag_offsets), 1) :] + len(tags))
            tags.extend(chunk.tags.classes)
        width = max(width, chunk.width)
    rows = SparseRows(offsets.finish(), ids.finish(), values.finish())
    return Chunk(
        rows,
        labels.finish(),
        np.concatenate(qids) if qids else None,
        width,
        _among_ones(weights, len(labels)) if weights else None,
        np.concatenate(comments) if comments else None,
        head[0].source if head else 0,
        grades.finish() if len(grades) else None,
        Tags(tag_offsets.finish(), tags.finish()) if len(tag_offsets) else None,
    )


def _among_ones(parts: list[tuple[int, np.ndarray]], length: int) -> np.ndarray:
    weights = np.ones(length, dtype=np.float32)
    for start, part in parts:
        weights[start : start + len(part)] = part
    return weights


class _GrowingArray:
    """A vector in its own memory map, which Linux can enlarge without copying or touching it."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._dtype = np.dtype(dtype)
        self._length = 0
        self._memory = new_map(HUGE_PAGE)

    def __len__(self) -> int:
        return self._length

    def extend(self, items: np.ndarray) -> None:
        start = self._length * self._dtype.itemsize
        needed = start + len(items) * self._dtype.itemsize
        if needed > len(self._memory):
            self._enlarge(HUGE_PAGE * (needed * 3 // 2 // HUGE_PAGE + 1), start)
        np.frombuffer(self._memory, self._dtype, len(items), start)[:] = items
        self._length += len(items)

    def finish(self) -> np.ndarray:
        """The vector. The unused end of the map was never touched, so it takes no memory."""
        return np.frombuffer(self._memory, self._dtype, self._length)

    def _enlarge(self, size: int, used: int) -> None:
        try:
            if sys.platform == "linux":
                self._memory.resize(size)
            else:
                old, self._memory = self._memory, new_map(size)
                self._memory[:used] = memoryview(old)[:used]
        except OSError as error:
            raise MemoryError(f"cannot allocate {size:,} bytes for the data") from error
