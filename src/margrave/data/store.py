"""Reading a store: rows in binary, in pieces that are random samples of their part of the data.

The format is in docs/store.md. A store is never written to once it is whole.
"""

import json
import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest as checksum

from margrave.data import provenance
from margrave.data.buffer import RowBuffer, nonzeros, take_rows
from margrave.data.chunks import Chunk
from margrave.data.disk import Disk, File
from margrave.data.notes import Note, NoteReader, decode_note
from margrave.data.piece import RECORD, Piece, Record
from margrave.data.weighting import Tally
from margrave.errors import DataError

SIGNATURE = b"\x89Margrave store\n"
VERSION = 1
OPENING = struct.Struct("<16sq")  # the signature and the version
CLOSING = struct.Struct("<qqqQ")  # the counts of features, pieces and header bytes; their checksum


def is_store(source: str) -> bool:
    if source == "-" or not os.path.isfile(source) or not os.access(source, os.R_OK):  # noqa: PTH113
        return False
    with Path(source).open("rb") as file:
        return file.read(len(SIGNATURE)) == SIGNATURE


class Store:
    def __init__(self, file: File) -> None:
        self.file = file
        try:
            self._read_index()
        except DataError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise self._damaged() from error
        self._checked = np.zeros(len(self.directory), bool)

    @classmethod
    def open(cls, path: str, disk: Disk) -> "Store":
        """Open a store that was kept, unless its sources have changed."""
        store = cls(File(Path(path).open("rb", buffering=0), path, disk))  # noqa: SIM115
        if change := provenance.change(store.header["sources"]):
            raise DataError(f"the store {path} is stale: {change}; run `margrave split` again")
        return store

    def record(self, number: int) -> Record:
        return Record(*self.directory[number].item())

    def read(self, number: int, out: np.ndarray) -> np.ndarray:
        """A piece's bytes, checked, at the start of `out`."""
        record = self.record(number)
        content = out[: record.size]
        self.file.read(record.at, content)
        if checksum(content.data) != record.checksum:
            raise self._damaged()
        if not self._checked[number]:
            if not Piece.decode(record, content).is_sound(record, len(self.spellings)):
                raise self._damaged()
            self._checked[number] = True
        return content

    def chunks(
        self, chunk_bytes: int, report: Callable[[int, int], None] | None = None,
        qids: bool = False, comments: bool = False,
    ) -> Iterator[Chunk]:  # fmt: skip
        """The rows in their first order, with their own ids, as a text reader would give them."""
        runs = self.directory["run"]
        starts = np.flatnonzero(np.append(True, runs[1:] != runs[:-1]))
        rows, entries = (np.add.reduceat(self.directory[n], starts) for n in ("rows", "entries"))
        buffer, first = RowBuffer(int(rows.max()), int(entries.max())), 0
        notes = self._note_reader(qids and self.has_qids, comments)
        for start, stop in zip(starts, [*starts[1:], len(runs)], strict=True):
            labels, weights, order = self._gather(range(start, stop), buffer)
            if report:
                report(*(int(self.directory["size"][:end].sum()) for end in (stop, len(runs))))
            step = -(-len(order) // (1 + 8 * buffer.rows.values.size // chunk_bytes))
            while len(order):
                chosen, order = np.split(order, [notes.alike(first, step)])
                own = nonzeros(take_rows(buffer.rows, chosen))  # dense pieces store their zeros
                self.ids.take(own.ids, out=own.ids)
                given = None if weights is None else weights.take(chosen)
                yield notes.added_to(
                    Chunk(own, labels.take(chosen), None, self.width, given), first
                )
                first += len(chosen)

    def _note_reader(self, qids: bool, comments: bool) -> NoteReader:
        table = self._checked_bytes(*self._notes) if qids or comments else b""
        return NoteReader(table, self._read_note, qids, comments)

    def _read_note(self, note: Note) -> tuple[np.ndarray, np.ndarray]:
        content = self._checked_bytes(note.at, note.size, note.checksum)
        try:
            return decode_note(content, note.rows)
        except ValueError as error:
            raise self._damaged() from error

    def _checked_bytes(self, at: int, size: int, expected: int) -> memoryview:
        within = 0 <= size <= os.fstat(self.file.descriptor).st_size - at
        if not within or checksum(content := self._bytes(at, at + size)) != expected:
            raise self._damaged()
        return content

    def _gather(
        self, numbers: range, buffer: RowBuffer
    ) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
        """Put a run's rows in `buffer`. Returns their labels and weights, and their first order."""
        buffer.length, columns = 0, []
        content = np.empty(self.directory["size"][numbers.start : numbers.stop].max(), np.uint8)
        for number in numbers:
            piece = Piece.decode(self.record(number), self.read(number, content))
            buffer.append(piece.rows)
            weights = np.ones(len(piece.labels)) if piece.weights is None else piece.weights
            columns.append((piece.labels.copy(), weights.astype(np.float32), piece.places.copy()))
        labels, weights, places = map(np.concatenate, zip(*columns, strict=True))
        order = np.zeros(len(places), np.uint32)
        order.put(places, np.arange(len(places)), mode="clip")
        return labels, None if piece.weights is None else weights, order

    def _read_index(self) -> None:
        size = os.fstat(self.file.descriptor).st_size
        end = size - CLOSING.size
        _, version = OPENING.unpack(self._bytes(0, OPENING.size))
        if version > VERSION:
            raise DataError(
                f"{self.file.name} is a version {version} store and this Margrave reads up to "
                f"version {VERSION}; upgrade Margrave"
            )
        features, pieces, header_size, self.checksum = CLOSING.unpack(self._bytes(end, size))
        start = end - 4 * features - RECORD.itemsize * pieces - header_size
        if version < 1 or min(features, pieces - 1, header_size, start - OPENING.size) < 0:
            raise self._damaged()
        index = self._bytes(start, end)
        if checksum(index) != self.checksum:
            raise self._damaged()
        self.ids = np.frombuffer(index, "<u4", features)
        self.directory = np.frombuffer(index, RECORD, pieces, self.ids.nbytes)
        self.header: dict[str, Any] = json.loads(bytes(index[len(index) - header_size :]))
        self.spellings: list[str] = self.header["spellings"]
        self.width: int = self.header["width"]
        self.has_qids = bool(self.header["qids"])
        at, table_size, table_checksum = map(int, self.header["notes"])
        self._notes = at, table_size, table_checksum
        rows, weights, heaviest = self.header["tally"]
        self.tally = Tally(np.array(rows), np.array(weights), heaviest)
        for record in map(self.record, range(pieces)):
            whole = record.size == record.size_of() and 0 < record.at <= start - record.size
            if not whole or min(record.rows - 1, record.entries, features - record.features) < 0:
                raise self._damaged()

    def _bytes(self, start: int, stop: int) -> memoryview:
        if start < 0:
            raise self._damaged()
        content = np.empty(stop - start, np.uint8)
        self.file.read(start, content)
        return content.data

    def _damaged(self) -> DataError:
        return DataError(f"the store {self.file.name} is damaged or cut off; split the data again")
