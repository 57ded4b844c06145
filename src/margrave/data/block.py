"""A block: rows with their classes and weights."""

from typing import NamedTuple, cast

import numpy as np

from margrave.data.buffer import take_rows
from margrave.data.tags import Tags as Tags
from margrave.data.tags import take_labels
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
    taken = Block(take_rows(block.rows, chosen), len(chosen), classes, weights)
    return tagged(taken, take_labels(tags, chosen)) if (tags := tags_of(block)) else taken


def tagged(block: Block, tags: Tags) -> Block:
    """A `TaggedBlock`, which goes wherever a block does."""
    return cast(Block, TaggedBlock(*block, tags))


def tags_of(block: Block) -> Tags | None:
    return getattr(block, "tags", None)
