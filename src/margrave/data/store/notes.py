"""A store's notes: the qids and comments of consecutive rows. See docs/store.md.

They lie between the pieces, so whoever does not ask for them reads none of their bytes.
"""

import struct
from bisect import bisect_right
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from margrave.data.chunks import Chunk

NOTE = struct.Struct("<qqqqqQ")  # a `Note` in the table of notes


class Note(NamedTuple):
    first: int  # row, in the first order
    rows: int
    source: int  # the index of their file among the store's sources
    at: int
    size: int
    checksum: int


def encode_note(chunk: Chunk) -> np.ndarray:
    """A line for each qid, a carriage return, and a line for each comment.

    Rows of the first source that have neither need no note.
    """
    qids = [] if chunk.qids is None else chunk.qids.tolist()
    comments = [] if chunk.comments is None else chunk.comments.tolist()
    parts = ["\n".join(lines) if any(lines) else "" for lines in (qids, comments)]
    needed = any(parts) or chunk.source
    return np.frombuffer("\r".join(parts).encode() if needed else b"", np.uint8)


def decode_note(content: memoryview, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The qids and the comments, which are empty where there are none."""
    qids, comments = (
        part.split("\n") if part else [""] * rows for part in str(content, "utf-8").split("\r")
    )
    if not len(qids) == len(comments) == rows:
        raise ValueError("a note has the wrong number of lines")
    return np.array(qids, str), np.array(comments, object)


def is_sound_table(table: bytes | memoryview, rows: int) -> bool:
    """Whether the notes cover some of so many rows, in order and each row once."""
    end = 0
    if len(table) % NOTE.size:
        return False
    for note in map(Note._make, NOTE.iter_unpack(table)):
        if note.first < end or note.rows < 1 or not 0 <= note.source < 2**31:
            return False
        end = note.first + note.rows
    return end <= rows


class NoteReader:
    """Gives chunks their qids, comments and source, as far as they are wanted."""

    def __init__(
        self, table: bytes | memoryview, read: Callable[[Note], tuple[np.ndarray, np.ndarray]],
        qids: bool, comments: bool,
    ) -> None:  # fmt: skip
        self._table = table
        self._read, self._qids, self._comments = lru_cache(1)(read), qids, comments

    def alike(self, first: int, most: int) -> int:
        """How many rows from `first` on have the same note, or none."""
        if not (note := self._next(first)):
            return most
        return min(most, note.first + note.rows * (note.first <= first) - first)

    def added_to(self, chunk: Chunk, first: int) -> Chunk:
        """Fill in a chunk of rows that are `alike`."""
        if (note := self._next(first)) and note.first <= first:
            part = slice(first - note.first, first - note.first + len(chunk))
            chunk.qids = self._read(note)[0][part] if self._qids else None
            chunk.comments = self._read(note)[1][part] if self._comments else None
            chunk.source = note.source
        elif self._comments:
            chunk.comments = np.full(len(chunk), "", object)
        return chunk

    def _next(self, row: int) -> Note | None:
        """The first note that ends after a row."""
        numbers = range(len(self._table) // NOTE.size)
        at = bisect_right(numbers, row, key=lambda at: self._note(at).first + self._note(at).rows)
        return self._note(at) if at in numbers else None

    def _note(self, number: int) -> Note:
        return Note(*NOTE.unpack_from(self._table, number * NOTE.size))
