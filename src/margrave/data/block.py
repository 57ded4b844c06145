"""A block: rows with their classes and weights."""

from typing import NamedTuple

import numpy as np

from margrave.data.buffer import take_rows
from margrave.kernels.rows import Rows

PACK_ROWS = 8  # the most rows in a pack of float64


def padded_length(count: int) -> int:
    """Arrays with an entry for each row are padded with zeros, so kernels can read whole packs."""
    return count + -count % PACK_ROWS


class Block(NamedTuple):
    rows: Rows
    length: int
    classes: np.ndarray  # float32, padded; the targets in regression
    weights: np.ndarray  # float32, padded


class Tags(NamedTuple):
    """Row i has the classes from offsets[i] to offsets[i + 1]."""

    offsets: np.ndarray  # int64
    classes: np.ndarray  # int32


class TaggedBlock(NamedTuple):
    """A block whose rows have any number of classes each. `classes` is not used."""

    rows: Rows
    length: int
    classes: np.ndarray
    weights: np.ndarray
    tags: Tags


def padded(values: np.ndarray) -> np.ndarray:
    result = np.zeros(padded_length(len(values)), np.float32)
    result[: len(values)] = values
    return result


def take(block: Block, chosen: np.ndarray) -> Block:
    """The rows numbered in `chosen` (uint32), in that order."""
    classes, weights = padded(block.classes.take(chosen)), padded(block.weights.take(chosen))
    return Block(take_rows(block.rows, chosen), len(chosen), classes, weights)
