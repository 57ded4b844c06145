"""A piece of a store as bytes: the unit that is read, checked and mixed. See docs/store.md."""

from typing import NamedTuple

import numpy as np

from margrave.data.arrays import largest_magnitude
from margrave.data.tags import Labels, Tags
from margrave.kernels.rows import DenseRows, Rows, SparseRows

# A piece's record in the store's directory.
RECORD = np.dtype(
    [
        ("at", "<i8"),
        ("size", "<i8"),
        ("checksum", "<u8"),
        ("run", "<i8"),
        ("rows", "<i8"),
        ("entries", "<i8"),
        ("features", "<i8"),  # those numbered so far, and so the columns of a dense piece
        ("id_bytes", "<i4"),  # 2 or 4; 0 for a dense piece
        ("weighted", "<i4"),
    ]
)


class Record(NamedTuple):
    at: int
    size: int
    checksum: int
    run: int
    rows: int
    entries: int
    features: int
    id_bytes: int
    weighted: int

    @property
    def untagged_size(self) -> int:
        offsets = (self.rows + 1) * bool(self.id_bytes)
        return 4 * ((2 + self.weighted) * self.rows + offsets) + (4 + self.id_bytes) * self.entries

    @property
    def tags(self) -> int:
        """Tags take the bytes that nothing else does."""
        return (self.size - self.untagged_size) // 4

    def is_sound(self) -> bool:
        """Whether the counts are possible, and add up to the size."""
        dense = self.id_bytes == 0 and 0 < self.entries == self.rows * self.features
        counts = self.rows - 1, self.entries, self.features, self.tags
        layout = (dense or self.id_bytes in (2, 4)) and self.weighted in (0, 1)
        return layout and min(counts) >= 0 and self.size == self.size_of()

    def sections(self) -> list[tuple[str, int]]:
        """The type and length of the labels, weights, tags, places, offsets, values and ids."""
        sparse = bool(self.id_bytes)
        return [
            ("<i4", self.rows),
            ("<f4", self.rows * self.weighted),
            ("<i4", self.tags),
            ("<u4", self.rows),
            ("<u4", (self.rows + 1) * sparse),
            ("<f4", self.entries),
            ("<u2" if self.id_bytes == 2 else "<u4", self.entries * sparse),
        ]

    def size_of(self, sections: int = 7) -> int:
        """The bytes of the first so many sections."""
        return sum(int(dtype[-1]) * length for dtype, length in self.sections()[:sections])

    def split(self, content: np.ndarray, sections: int = 7) -> list[np.ndarray]:
        """The first so many sections, as views of the piece's bytes."""
        arrays, at = [], 0
        for dtype, length in self.sections()[:sections]:
            arrays.append(np.frombuffer(content, dtype, length, at))
            at += arrays[-1].nbytes
        return arrays


def decode_labels(words: np.ndarray, tags: np.ndarray, task: str | None) -> Labels:
    """A row's word is its count of tags, its target or its label, by the store's task."""
    if task == "multilabel":
        return Tags.of_counts(words, tags)
    return words.view("<f4") if task == "regress" else words


class Piece(NamedTuple):
    labels: Labels  # float32 targets, or indexes into the store's spellings
    weights: np.ndarray | None
    places: np.ndarray  # where each row stood in its run
    rows: Rows  # features by number; offsets and ids are as narrow as they are stored

    @classmethod
    def decode(cls, record: Record, content: np.ndarray, task: str | None = None) -> "Piece":
        words, weights, tags, places, offsets, values, ids = record.split(content)
        labels = decode_labels(words, tags, task)
        rows: Rows = SparseRows(offsets, ids, values)
        if not record.id_bytes:
            rows = DenseRows(values.reshape(record.rows, record.features))
        return cls(labels, weights if record.weighted else None, places, rows)

    def encode(self, record: Record) -> np.ndarray:
        content = np.empty(record.size_of(), np.uint8)
        offsets, ids = self.rows[:2] if isinstance(self.rows, SparseRows) else (None, None)
        if isinstance(self.labels, Tags):
            words, tags = np.diff(self.labels.offsets), self.labels.classes
        else:
            words, tags = self.labels.view(np.int32), None
        given = words, self.weights, tags, self.places, offsets, self.rows.values.reshape(-1), ids
        for section, array in zip(record.split(content), given, strict=True):
            if len(section):
                section[:] = array
        return content

    def is_sound(self, record: Record, spellings: int, largest: float) -> bool:
        """Whether kernels, which check nothing, can be given these rows."""
        if not are_sound(self.labels, self.weights, spellings):
            return False
        if not largest_magnitude(self.rows.values) <= largest:
            return False
        if isinstance(self.rows, DenseRows):
            return True
        offsets, ids, _ = self.rows
        longest = np.diff(offsets).max()  # they are unsigned, so a fall is very long too
        spanned = offsets[0] == 0 and offsets[-1] == len(ids) and offsets.max() == len(ids)
        known = not len(ids) or ids.max() < record.features
        return bool(spanned and known and longest <= min(record.features, len(ids)))


def are_sound(labels: Labels, weights: np.ndarray | None, spellings: int) -> bool:
    if weights is not None and len(weights) and not 0 <= weights.min() <= weights.max() < np.inf:
        return False
    if isinstance(labels, Tags):
        offsets, labels = labels
        if offsets[-1] != len(labels) or (offsets[1:] < offsets[:-1]).any():
            return False
    if labels.dtype.kind == "f":
        return bool(np.isfinite(labels).all())
    return not len(labels) or bool(0 <= labels.min() <= labels.max() < spellings)
