"""Writing a store in one pass: each run of rows is shuffled in memory and cut into pieces."""

import json
from collections.abc import Callable
from typing import Any

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from margrave.data.arrays import largest_magnitude
from margrave.data.budget import ROW_BYTES, RUN_PIECES
from margrave.data.buffer import RowBuffer, entry_count, looks_dense, row_range
from margrave.data.chunks import Chunk
from margrave.data.disk import bytes_of
from margrave.data.sources import STORE_SIGNATURE
from margrave.data.store.index import CLOSING, OPENING, OWN_TASKS, VERSION
from margrave.data.store.notes import NOTE, Note, encode_note
from margrave.data.store.piece import RECORD, Piece, Record
from margrave.data.survey import sample_moments
from margrave.data.tags import Labels, join_labels, label_range, tag_count, take_labels
from margrave.data.weighting import Tally
from margrave.kernels.memory import mapped
from margrave.kernels.random import permutation, subkey

_NARROW_FEATURES = 1 << 16
_SMALL_PIECE_BYTES = 1 << 16  # a smaller piece takes longer to open and check than to learn from


class StoreWriter:
    """Takes rows whose features are numbered, and hands the store's bytes to `write` in order.

    With `blocks`, every run has a multiple of that many pieces, so they deal evenly into blocks.
    """

    def __init__(
        self, write: Callable[[np.ndarray], object], piece_bytes: int, blocks: int | None,
        task: str | None = None,
    ) -> None:  # fmt: skip
        self.rows = 0  # those written so far
        self._task = task if task in OWN_TASKS else None
        self._write, self._blocks, self._size = write, blocks, 0
        self._run_bytes = RUN_PIECES * piece_bytes
        self._run_pieces = RUN_PIECES + -RUN_PIECES % (blocks or 1)
        most_rows = self._run_bytes // ROW_BYTES
        self._run = RowBuffer(most_rows, self._run_bytes // 8)
        self._labels: list[Labels] = []  # of the run
        self._tags = 0
        self._weights = mapped((most_rows,), np.float32)
        self._directory: list[np.ndarray] = []  # an array for each run
        self._notes = bytearray()  # their table
        self._features, self._has_qids = 0, False
        self._largest, self._moments = 0.0, np.zeros(3)
        self._tally = Tally(np.zeros(0), np.zeros(0), 0.0)
        self._emit(
            np.frombuffer(OPENING.pack(STORE_SIGNATURE, VERSION if self._task else 1), np.uint8)
        )

    def add(self, chunk: Chunk, features: int) -> None:
        """Add rows. `features` have been numbered so far."""
        self._features, start = features, 0
        labels = chunk.labels if not self._task else chunk.given
        labels = np.asarray(labels, np.float32) if self._task == "regress" else labels
        self._add_note(chunk)
        while start < len(chunk):
            count, filled = self._fitting(chunk, start), self._run.length
            if not count and filled:
                self._flush()
                continue
            if not count:  # one row is longer than a run
                count, entries = 1, int(chunk.rows.offsets[start + 1] - chunk.rows.offsets[start])
                self._run = RowBuffer(len(self._weights), max(entries, self._run_bytes // 8))
            stop = start + count
            self._labels.append(label_range(labels, start, stop))
            self._tags += tag_count(self._labels[-1])
            weights = 1 if chunk.weights is None else chunk.weights[start:stop]
            self._weights[filled : filled + count] = weights
            self._run.append(row_range(chunk.rows, start, stop))
            start = stop

    def _fitting(self, chunk: Chunk, start: int) -> int:
        """How many rows from `start` on the run has room for."""
        room, offsets = self._run_bytes - self._used_bytes(), chunk.rows.offsets
        ahead = slice(start + 1, start + 1 + max(room, 0) // ROW_BYTES)
        ends = offsets[ahead] - offsets[start]
        costs = 8 * ends + ROW_BYTES * np.arange(1, len(ends) + 1)
        if chunk.tags:
            costs += 8 * (chunk.tags.offsets[ahead] - chunk.tags.offsets[start])
        return int(np.searchsorted(costs, room, "right"))

    def _used_bytes(self) -> int:
        return 8 * (self._run.rows.values.size + self._tags) + ROW_BYTES * self._run.length

    def _piece_count(self) -> int:
        """That of the run. Only a store that is small altogether has fewer than usual."""
        most = min(self._run.length, self._run_pieces)
        if self._blocks or self._directory:
            return most
        size = min(_SMALL_PIECE_BYTES, self._run_bytes // RUN_PIECES)
        return min(most, -(-self._used_bytes() // size))

    def finish(self, ids: np.ndarray, header: dict[str, Any]) -> None:
        """Write the index: the id of each feature, the directory and the header."""
        if self._run.length:
            self._flush()
        rows, weights, heaviest, squares = self._tally
        header = header | {
            "blocks": self._blocks,
            "qids": self._has_qids,
            "notes": self._emit_checked(np.frombuffer(self._notes, np.uint8)),
            "tally": [rows.tolist(), weights.tolist(), heaviest],
            "largest": self._largest,
            "moments": (self._moments[:2] / self._moments[2]).tolist(),
        }
        if self._task:
            header["task"] = self._task
            header["tally"].append(squares)
        text = np.frombuffer(json.dumps(header).encode(), np.uint8)
        directory, digest = np.concatenate(self._directory), xxh3_64()
        for part in map(bytes_of, (ids, directory, text)):
            digest.update(part.data)
            self._emit(part)
        closing = CLOSING.pack(len(ids), len(directory), len(text), digest.intdigest())
        self._emit(np.frombuffer(closing, np.uint8))

    def _add_note(self, chunk: Chunk) -> None:
        self._has_qids |= chunk.qids is not None
        if len(content := encode_note(chunk)):
            first = self.rows + self._run.length
            self._notes += NOTE.pack(
                *Note(first, len(chunk), chunk.source, *self._emit_checked(content))
            )

    def _emit_checked(self, content: np.ndarray) -> tuple[int, int, int]:
        """Returns the place, size and checksum."""
        at = self._size
        self._emit(content)
        return at, len(content), xxh3_64_intdigest(content.data)

    def _flush(self) -> None:
        rows, count, run = self._run.rows, self._run.length, len(self._directory)
        shares = np.array_split(permutation(count, subkey(run)), self._piece_count())
        labels, weights = join_labels(self._labels), self._weights[:count]
        self._labels, self._tags, self.rows = [], 0, self.rows + count
        self._tally = self._tally.plus(Tally.of(labels, weights, 0))
        self._largest = max(self._largest, largest_magnitude(rows.values))
        self._moments += count * np.append(sample_moments(rows), 1)

        dense, weighted = looks_dense(count, rows.values.size, self._features), (weights != 1).any()
        id_bytes = 0 if dense else 2 if self._features <= _NARROW_FEATURES else 4
        entries = max(entry_count(rows, share) for share in shares)
        buffer = RowBuffer(len(shares[0]), entries, self._features * dense)
        records = []
        for places in shares:
            buffer.length = 0
            buffer.append_chosen(rows, places)
            piece = Piece(take_labels(labels, places), weights.take(places), places, buffer.rows)
            sizes = len(places), piece.rows.values.size, self._features, id_bytes, int(weighted)
            record = Record(self._size, 0, 0, run, *sizes)
            record = record._replace(size=record.untagged_size + 4 * tag_count(piece.labels))
            content = piece.encode(record)
            checksum = xxh3_64_intdigest(content.data)
            records.append(record._replace(checksum=checksum))
            self._emit(content)
        self._directory.append(np.array(records, RECORD))
        self._run.length = 0

    def _emit(self, content: np.ndarray) -> None:
        self._write(content)
        self._size += len(content)
