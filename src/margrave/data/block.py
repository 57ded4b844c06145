"""A block: rows with their classes and weights."""

from typing import NamedTuple

import numpy as np
from numpy import uint64

from margrave.kernels.jit import kernel
from margrave.kernels.rows import DenseRows, Rows, SparseRows

PACK_ROWS = 8  # the most rows in a pack of float64


def padded_length(count: int) -> int:
    """Arrays with an entry for each row are padded with zeros, so kernels can read whole packs."""
    return count + -count % PACK_ROWS


class Block(NamedTuple):
    rows: Rows
    length: int
    classes: np.ndarray  # float32, padded
    weights: np.ndarray  # float32, padded


def padded(values: np.ndarray) -> np.ndarray:
    result = np.zeros(padded_length(len(values)), np.float32)
    result[: len(values)] = values
    return result


def take(block: Block, chosen: np.ndarray) -> Block:
    """The rows numbered in `chosen` (uint32), in that order."""
    classes, weights = padded(block.classes.take(chosen)), padded(block.weights.take(chosen))
    return Block(take_rows(block.rows, chosen), len(chosen), classes, weights)


@kernel
def _copy_entries(rows: SparseRows, chosen: np.ndarray, out: SparseRows) -> None:
    for at in range(len(chosen)):
        rows.prefetch_span(chosen[min(at + 12, len(chosen) - 1)])
        rows.prefetch(chosen[min(at + 6, len(chosen) - 1)])
        start, stop = rows.span(chosen[at])
        shift = uint64(out.offsets[at]) - start
        for position in range(start, stop):
            out.ids[position + shift] = rows.ids[position]
            out.values[position + shift] = rows.values[position]


def take_rows(rows: Rows, chosen: np.ndarray) -> Rows:
    if isinstance(rows, DenseRows):
        return DenseRows(rows.values.take(chosen, axis=0))
    offsets = np.zeros(len(chosen) + 1, np.int64)
    np.cumsum(rows.offsets[1:].take(chosen) - rows.offsets.take(chosen), out=offsets[1:])
    out = SparseRows(
        offsets, np.empty(offsets[-1], rows.ids.dtype), np.empty(offsets[-1], np.float32)
    )
    _copy_entries(rows, chosen, out)
    return out
