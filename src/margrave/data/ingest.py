"""Taking in a stream of chunks, once: into memory while they fit, and into a store after that."""

from collections.abc import Iterable, Iterator
from typing import Any

from margrave.data.budget import Budget
from margrave.data.chunks import Chunk, concatenate
from margrave.data.numbering import FEATURE_BYTES, Numbering
from margrave.data.store_writer import StoreWriter
from margrave.kernels.memory import HUGE_PAGE

_HELD_ROW_BYTES = 16  # an offset, a label and a weight
_SLACK = 4 * HUGE_PAGE  # each growing array ends in a part of a page


class Intake:
    """Numbers the features of the chunks that pass through it."""

    def __init__(self, chunks: Iterable[Chunk], budget: Budget) -> None:
        self.numbering = Numbering(budget.reading_room)
        self.ended = False
        self._budget, self._chunks = budget, self._numbered(iter(chunks))

    def hold(self) -> Chunk:
        """As many rows as there is room for."""
        return concatenate(self._while_room())

    def store(self, writer: StoreWriter, held: list[Chunk], header: Any) -> None:
        """Write the rows that were held, which are let go, and all the rest.

        `header` is called at the end, for what the store should remember.
        """
        while held:
            writer.add(held.pop(), len(self.numbering))
        for chunk in self._chunks:
            writer.add(chunk, len(self.numbering))
        writer.finish(self.numbering.ids, {"width": self.numbering.width, **header()})

    def _while_room(self) -> Iterator[Chunk]:
        size = _SLACK
        for chunk in self._chunks:
            yield chunk
            size += 8 * len(chunk.rows.ids) + _HELD_ROW_BYTES * len(chunk)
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
