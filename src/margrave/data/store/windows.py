"""Windows: blocks that are put together from a store's pieces, while the last one is in use."""

import threading
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from margrave.data.block import Block
from margrave.data.buffer import RowBuffer
from margrave.data.store.piece import Piece, are_sound, decode_labels
from margrave.data.store.reader import Store
from margrave.data.tags import Labels, join_labels, label_range
from margrave.data.weighting import Weighting
from margrave.kernels.memory import mapped
from margrave.threads import read_ahead


class Window(NamedTuple):
    block: Block
    pieces: np.ndarray
    starts: np.ndarray  # each piece's first row in the block, and the end of the last


class PieceCache:
    """Reads pieces, and keeps the first that come. All are read equally often, so any would do."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._kept: dict[int, np.ndarray] = {}
        self._free = 0
        self._scratch = mapped((int(store.directory["size"].max()),), np.uint8)
        self._lock = threading.Lock()

    def limit(self, size: int) -> None:
        self._free = 0
        self.lend(sum(content.nbytes for content in self._kept.values()) - size)

    def lend(self, size: int) -> None:
        """Give up so many bytes; a negative size takes them back. Never call it during a sweep."""
        with self._lock:
            self._free -= size
            while self._free < 0 and self._kept:
                self._free += self._kept.popitem()[1].nbytes

    def piece(self, number: int) -> Piece:
        """A piece, which lasts until the next call."""
        record = self.store.record(number)
        if (content := self._kept.get(number)) is None:
            if record.size <= self._free:
                content = self.store.read(number, mapped((record.size,), np.uint8))
                self._kept[number], self._free = content, self._free - record.size
            else:
                content = self.store.read(number, self._scratch)
        return Piece.decode(record, content, self.store.task)

    def labels_and_weights(self, number: int) -> tuple[Labels, np.ndarray | None]:
        """Those of `piece`, without reading its rows."""
        record = self.store.record(number)
        if (content := self._kept.get(number)) is None:
            content = self._scratch[: record.size_of(3)]
            self.store.file.read(record.at, content)
        words, weights, tags = record.split(content, 3)
        labels = decode_labels(words, tags, self.store.task)
        if not are_sound(labels, weights, len(self.store.spellings)):  # a part has no checksum
            raise self.store.damaged()
        return labels, weights if record.weighted else None


class WindowReader:
    """With two buffers, a thread fills one while the other is in use."""

    def __init__(self, cache: PieceCache, weighting: Weighting, buffers: list[RowBuffer]) -> None:
        self._cache, self._weighting, self._buffers = cache, weighting, buffers

    def windows(self, schedule: Sequence[np.ndarray], with_rows: bool) -> Iterator[Window]:
        """A window for each list of pieces, which lasts until the next is asked for."""
        buffers, count = self._buffers, len(schedule)

        def fill(at: int) -> Window:
            return self._fill(buffers[at % len(buffers)], schedule[at], with_rows)

        return read_ahead(fill, count) if len(buffers) > 1 else map(fill, range(count))

    def _fill(self, buffer: RowBuffer, pieces: np.ndarray, with_rows: bool) -> Window:
        starts = np.append(0, np.cumsum(self._cache.store.directory["rows"][pieces]))
        labels, weights = [], np.ones(starts[-1], np.float32)
        buffer.length = 0
        for number, (start, stop) in zip(pieces.tolist(), pairwise(starts.tolist()), strict=True):
            if with_rows:
                own_labels, own_weights, _, rows = self._cache.piece(number)
                buffer.append(rows)
            else:
                own_labels, own_weights = self._cache.labels_and_weights(number)
            labels.append(label_range(own_labels, 0, stop - start))
            if own_weights is not None:
                weights[start:stop] = own_weights
        joined = join_labels(labels)
        del labels
        return Window(self._weighting.block(buffer.rows, joined, weights), pieces, starts)
