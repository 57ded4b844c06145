"""Taking in a stream of chunks, once: into memory while they fit, and into a store after that."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from margrave.data.budget import Budget
from margrave.data.buffer import looks_dense, take_rows
from margrave.data.chunks import Chunk, concatenate
from margrave.data.numbering import FEATURE_BYTES, Numbering
from margrave.data.store.writer import StoreWriter
from margrave.data.tags import tag_count
from margrave.kernels.memory import HUGE_PAGE
from margrave.kernels.rows import DenseRows, Rows, SparseRows

_HELD_ROW_BYTES = 16  # an offset, a label and a weight
TAG_BYTES = 16  # a held tag's label, its class, and counting them
_SLACK = 4 * HUGE_PAGE  # each growing array ends in a part of a page


class Intake:
    """Numbers the features of the chunks that pass through it."""

    def __init__(
        self, chunks: Iterable[Chunk], budget: Budget, row_bytes: int = _HELD_ROW_BYTES
    ) -> None:
        self.numbering = Numbering(budget.reading_room)
        self.ended = False
        self.remaining = self._numbered(iter(chunks))
        self._budget, self._row_bytes = budget, row_bytes

    def hold(self) -> Chunk:
        """As many rows as there is room for."""
        return concatenate(self._while_room())

    def store(self, writer: StoreWriter, held: list[Chunk], header: Any) -> None:
        """Write the rows that were held, which are let go, and all the rest.

        `header` is called at the end, for what the store should remember.
        """
        while held:
            writer.add(held.pop(), len(self.numbering))
        for chunk in self.remaining:
            writer.add(chunk, len(self.numbering))
        writer.finish(self.numbering.ids, {"width": self.numbering.width, **header()})

    def _while_room(self) -> Iterator[Chunk]:
        size = _SLACK
        for chunk in self.remaining:
            yield chunk
            size += 8 * len(chunk.rows.ids) + self._row_bytes * len(chunk)
            if (given := chunk.given) is not chunk.labels:
                size += 8 * len(chunk) + TAG_BYTES * tag_count(given)
            if size + self.numbering.peak_bytes > self._budget.reading_room:
                return
        self.ended = True

    def _numbered(self, chunks: Iterator[Chunk]) -> Iterator[Chunk]:
        for chunk in chunks:
            self.numbering.number(chunk.rows.ids, chunk.width)
            if self.numbering.peak_bytes > self._budget.reading_room:
                features = self.numbering.estimate_with(chunks)
                raise self._budget.refusal(FEATURE_BYTES * features, "so many features")
            yield chunk


def in_best_layout(rows: SparseRows, features: int, room: int, row_bytes: int) -> Rows | None:
    """Held rows, made dense if that is no larger. None if `room` cannot hold both layouts."""
    count = rows.size()
    if not looks_dense(count, rows.values.size, features):
        return rows
    if entry_bytes(rows) + (4 * features + row_bytes) * count > room:
        return None
    return take_rows(rows, np.arange(count, dtype=np.uint32), features)


def entry_bytes(rows: Rows) -> int:
    return (4 if isinstance(rows, DenseRows) else 8) * rows.values.size
