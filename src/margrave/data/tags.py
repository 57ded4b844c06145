"""Tags, which give each row any number of labels, and what is done to labels of every kind."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy import uint64

from margrave.kernels.jit import kernel


class Tags(NamedTuple):
    """Row i has the classes from offsets[i] to offsets[i + 1]."""

    offsets: np.ndarray  # int64, from 0
    classes: np.ndarray  # int32; until they are translated, indexes into a reader's spellings

    @classmethod
    def of_counts(cls, counts: np.ndarray, classes: np.ndarray) -> "Tags":
        offsets = np.zeros(len(counts) + 1, np.int64)
        np.cumsum(counts, dtype=np.int64, out=offsets[1:])
        return cls(offsets, np.ascontiguousarray(classes, np.int32))


# What rows are labelled with: an int32 index each, a floating-point target each, or tags.
Labels: TypeAlias = np.ndarray | Tags


def as_tags(labels: Labels) -> Tags:
    """An index for each row is one tag for each."""
    return labels if isinstance(labels, Tags) else Tags.of_counts(np.ones_like(labels), labels)


def tags_of_indicator(indicator: np.ndarray) -> Tags:
    rows, classes = np.nonzero(indicator)
    return Tags.of_counts(np.bincount(rows, minlength=len(indicator)), classes)


def rows_of(tags: Tags) -> np.ndarray:
    """The row of each tag."""
    return np.arange(len(tags.offsets) - 1, dtype=np.uint32).repeat(np.diff(tags.offsets))


def tag_count(labels: Labels) -> int:
    return len(labels.classes) if isinstance(labels, Tags) else 0


def label_range(labels: Labels, start: int, stop: int) -> Any:
    """A copy of the labels of consecutive rows."""
    if not isinstance(labels, Tags):
        return labels[start:stop].copy()
    offsets = labels.offsets[start : stop + 1]
    return Tags(offsets - offsets[0], labels.classes[offsets[0] : offsets[-1]].copy())


def take_labels(labels: Labels, chosen: np.ndarray) -> Any:
    """The labels of the rows numbered in `chosen` (uint32)."""
    if not isinstance(labels, Tags):
        return labels.take(chosen)
    counts = labels.offsets[1:].take(chosen) - labels.offsets.take(chosen)
    taken = Tags.of_counts(counts, np.empty(counts.sum(), np.int32))
    _copy_tags(labels, chosen, taken)
    return taken


def join_labels(parts: Sequence[Any]) -> Any:
    if not isinstance(parts[0], Tags):
        return np.concatenate(parts)
    counts = np.concatenate([np.diff(part.offsets) for part in parts])
    return Tags.of_counts(counts, np.concatenate([part.classes for part in parts]))


def translated(tags: Tags, table: np.ndarray) -> Tags:
    """Each tag's entry in `table`, once in a row. Negative entries are dropped."""
    table = np.asarray(table, np.int32)
    out = Tags(np.zeros_like(tags.offsets), np.empty_like(tags.classes))
    _translate_tags(tags, table, np.full(table.max(initial=0) + 1, -1, np.int64), out)
    return Tags(out.offsets, out.classes[: out.offsets[-1]])


@kernel
def _copy_tags(tags: Tags, chosen: np.ndarray, out: Tags) -> None:
    for row in range(len(chosen)):
        shift = tags.offsets[chosen[row]] - out.offsets[row]
        for at in range(out.offsets[row], out.offsets[row + 1]):
            out.classes[uint64(at)] = tags.classes[uint64(at + shift)]


@kernel
def _translate_tags(tags: Tags, table: np.ndarray, last_row: np.ndarray, out: Tags) -> None:
    count = 0
    for row in range(len(tags.offsets) - 1):
        for at in range(tags.offsets[row], tags.offsets[row + 1]):
            number = table[uint64(tags.classes[uint64(at)])]
            if number >= 0 and last_row[uint64(number)] != row:
                last_row[uint64(number)], out.classes[uint64(count)] = row, number
                count += 1
        out.offsets[row + 1] = count
