"""Reading a store: rows in binary, in pieces that are random samples of their part of the data.

The format is in docs/store.md. A store is never written to once it is whole.
"""

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import cast

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from margrave.data import headers
from margrave.data.budget import ROW_BYTES, RUN_PIECES
from margrave.data.buffer import RowBuffer, nonzeros, take_rows
from margrave.data.chunks import Chunk
from margrave.data.disk import Disk, File
from margrave.data.sources import STORE_SIGNATURE
from margrave.data.store import provenance
from margrave.data.store.index import OWN_TASKS, checked_bytes, read_index
from margrave.data.store.notes import Note, NoteReader, decode_note, is_sound_table
from margrave.data.store.piece import Piece, Record
from margrave.data.tags import Labels, join_labels, tag_count, take_labels
from margrave.data.text.formats import TextFormat
from margrave.data.weighting import Tally
from margrave.errors import DataError
from margrave.kernels.rows import DenseRows, Rows, SparseRows
from margrave.threads import even_ranges

_MOST_SPANS = 16


def is_store(source: str) -> bool:
    if source == "-" or not os.path.isfile(source) or not os.access(source, os.R_OK):  # noqa: PTH113
        return False
    with Path(source).open("rb") as file:
        return file.read(len(STORE_SIGNATURE)) == STORE_SIGNATURE


class Store:
    def __init__(self, file: File) -> None:
        self.file = file
        try:
            self.ids, self.directory, self.tag_counts, self.header = read_index(file)
        except DataError:
            raise
        except ValueError as error:
            raise self.damaged() from error
        self.spellings: list[str] = self.header["spellings"]
        self.width: int = self.header["width"]
        self.has_qids: bool = self.header["qids"]
        self.task: str | None = self.header.get("task")
        rows, weights, *figures = self.header["tally"]
        self.tally = Tally(np.array(rows, float), np.array(weights, float), *map(float, figures))
        self._checked = np.zeros(len(self.directory), bool)

    @classmethod
    def open(cls, path: str, disk: Disk) -> "Store":
        """Open a store that was kept, unless its sources have changed."""
        store = cls(File(Path(path).open("rb", buffering=0), path, disk))  # noqa: SIM115
        try:
            headers.check(store.header, {"sources": provenance.FORM, "format": dict})
            TextFormat(**store.header["format"])
        except (TypeError, ValueError) as error:
            raise store.damaged() from error
        if change := provenance.change(store.header["sources"]):
            raise DataError(f"the store {path} is stale: {change}; run `margrave split` again")
        return store

    def check_task(self, task: str | None) -> None:
        """A store of classes serves any task that its labels suit, and others only their own."""
        if self.task not in (None, task):
            raise DataError(
                f"the store {self.file.name} holds {OWN_TASKS[self.task]}, for --task {self.task}; "
                "for another task, split the data again"
            )

    def decode(self, number: int, content: np.ndarray) -> Piece:
        return Piece.decode(self.record(number), content, self.task)

    def record(self, number: int) -> Record:
        return Record(*self.directory[number].item())

    def read(self, number: int, out: np.ndarray) -> np.ndarray:
        """A piece's bytes, checked, at the start of `out`."""
        record = self.record(number)
        content = out[: record.size]
        self.file.read(record.at, content)
        if checksum(content.data) != record.checksum:
            raise self.damaged()
        if not self._checked[number]:
            piece = self.decode(number, content)
            if not piece.is_sound(record, len(self.spellings), self.header["largest"]):
                raise self.damaged()
            self._checked[number] = True
        return content

    def chunks(
        self, chunk_bytes: int, report: Callable[[int, int], None] | None = None,
        qids: bool = False, comments: bool = False,
    ) -> Iterator[Chunk]:  # fmt: skip
        """The rows in their first order, with their own ids, as a text reader would give them."""
        buffer, first = RowBuffer(*map(int, self._run_sizes()[1][:2].max(axis=1))), 0
        notes = self._note_reader(qids, comments)
        for numbers, span in self._spans(2 * RUN_PIECES * chunk_bytes):
            labels, weights, order = self._gather(numbers, *span, buffer)
            if report:
                report(*(int(self.directory["size"][:end].sum()) for end in (numbers.stop, None)))
            parts = 1 + 8 * (buffer.rows.values.size + tag_count(labels)) // chunk_bytes
            step = -(-len(order) // parts)
            while len(order):
                chosen, order = np.split(order, [notes.alike(first, step)])
                own = cast(SparseRows, take_rows(buffer.rows, chosen))
                self.ids.take(own.ids, out=own.ids)
                given = None if weights is None else weights.take(chosen)
                chunk = Chunk(own, np.full(len(chosen), -1, np.int32), None, self.width, given)
                yield notes.added_to(chunk.labelled(take_labels(labels, chosen)), first)
                first += len(chosen)

    def _run_sizes(self) -> tuple[np.ndarray, np.ndarray]:
        """Each run's first piece, and its rows, entries and tags."""
        starts = np.flatnonzero(np.diff(self.directory["run"], prepend=-1))
        counts = np.stack([self.directory["rows"], self.directory["entries"], self.tag_counts])
        return starts, np.add.reduceat(counts, starts, axis=1)

    def _spans(self, room: int) -> Iterator[tuple[range, tuple[int, int]]]:
        """Each run's pieces, once for each span of its rows if it was made with more `room`."""
        starts, sizes = self._run_sizes()
        runs = pairwise([*starts, len(self.directory)])
        for run, (rows, entries, tags) in zip(runs, sizes.T.tolist(), strict=True):
            count = -(-(8 * (entries + tags) + ROW_BYTES * rows) // room)
            for span in even_ranges(rows, min(count, rows, _MOST_SPANS)):
                yield range(*run), span

    def _note_reader(self, qids: bool, comments: bool) -> NoteReader:
        """Without qids each source may be a query, so whoever asks for them gets the sources."""
        table = self._checked_bytes(*self.header["notes"]) if qids or comments else b""
        if not is_sound_table(table, int(self.directory["rows"].sum())):
            raise self.damaged()
        return NoteReader(table, self._read_note, qids and self.has_qids, comments)

    def _read_note(self, note: Note) -> tuple[np.ndarray, np.ndarray]:
        content = self._checked_bytes(note.at, note.size, note.checksum)
        try:
            return decode_note(content, note.rows)
        except ValueError as error:
            raise self.damaged() from error

    def _checked_bytes(self, at: int, size: int, expected: int) -> memoryview:
        try:
            return checked_bytes(self.file, at, size, expected)
        except ValueError as error:
            raise self.damaged() from error

    def _gather(
        self, numbers: range, first: int, end: int, buffer: RowBuffer
    ) -> tuple[Labels, np.ndarray | None, np.ndarray]:
        """Put a span of a run in `buffer`. Returns its labels, weights and first order."""
        buffer.length, columns = 0, []
        content = np.empty(self.directory["size"][numbers.start : numbers.stop].max(), np.uint8)
        for number in numbers:
            piece = self.decode(number, self.read(number, content))
            kept = np.flatnonzero((first <= piece.places) & (piece.places < end)).astype(np.uint32)
            offsets, ids, values = self._in_id_order(piece.rows)
            usual = SparseRows(np.asarray(offsets, np.int64), np.asarray(ids, np.uint32), values)
            buffer.append_chosen(usual, kept)
            weights = np.ones(len(piece.places), "f4") if piece.weights is None else piece.weights
            columns.append(
                [take_labels(each, kept) for each in (piece.labels, weights, piece.places)]
            )
        labels, weights, places = map(join_labels, zip(*columns, strict=True))
        order = np.full(end - first, len(places), np.uint32)
        order[places - first] = np.arange(len(places))
        if len(places) != len(order) or order.max() == len(places):  # each place must come once
            raise self.damaged()
        return labels, weights if self.directory["weighted"][numbers].any() else None, order

    def _in_id_order(self, rows: Rows) -> SparseRows:
        """A dense piece holds zeros, and its columns go by number."""
        if isinstance(rows, SparseRows):
            return rows
        by_id = np.argsort(self.ids[: rows.values.shape[1]]).astype(np.uint32)
        rows = nonzeros(DenseRows(rows.values.take(by_id, axis=1)))
        return rows._replace(ids=by_id.take(rows.ids))

    def damaged(self) -> DataError:
        return DataError(f"the store {self.file.name} is damaged or cut off; split the data again")
