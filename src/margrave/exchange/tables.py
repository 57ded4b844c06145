"""Tables of numbers in text files."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO

import numpy as np

from margrave.data.text.cutting import PADDING
from margrave.data.text.faults import quoted
from margrave.data.text.pairs import (
    LINE_FEED,
    RETURN,
    SPACE,
    TAB,
    any_number,
    byte_at,
    quick_number,
)
from margrave.data.text.parsed import MAX_TOKEN_BYTES
from margrave.data.text.writing import NUMBER_BYTES, SLACK, TABLES, Tables, write_byte, write_number
from margrave.kernels.jit import inline, kernel

_BATCH = 1 << 16  # numbers formatted at a time
_PIECE_BYTES = 1 << 20
_SPACES = b" \t\n\v\f\r"


class BadNumber(ValueError):
    """A token that is no finite number. `index` numbers and `lines` line feeds precede it."""

    def __init__(self, token: bytes, index: int, lines: int) -> None:
        super().__init__(quoted(token[:MAX_TOKEN_BYTES].decode(errors="replace")))
        self.index, self.lines = index, lines


def formatted(pattern: bytes, table: np.ndarray) -> Iterator[bytes]:
    """The `%` pattern of each row, in pieces."""
    step = 1 + _BATCH // pattern.count(b"%")
    for start in range(0, len(table), step):
        part = table[start : start + step] + 0.0  # turns −0 into 0
        yield pattern * len(part) % tuple(part.ravel().tolist())


def exactly(table: np.ndarray, separator: bytes, ending: bytes = b"") -> memoryview:
    """Float32s that read back as they were, each with a separator, and each row with any ending."""
    values = np.ascontiguousarray(table, np.float32)
    text = np.empty(values.size * (NUMBER_BYTES + 1) + len(values) + SLACK, np.uint8)
    marks = int.from_bytes(separator), int.from_bytes(ending)
    return text[: _write_rows(values, *marks, TABLES, text)].data


@kernel
def _write_rows(
    values: np.ndarray, separator: int, ending: int, tables: Tables, text: np.ndarray
) -> int:
    end = 0
    for row in range(len(values)):
        for column in range(values.shape[1]):
            value = values[row, column]
            end = write_byte(separator, text, write_number(value, True, tables, text, end))
        if ending:
            end = write_byte(ending, text, end)
    return end


def by_id(ids: np.ndarray, weights: np.ndarray, first: int, stop: int) -> Iterator[np.ndarray]:
    """The rows of the ids from `first` up to `stop`, in pieces. Those not in `ids` are zeros."""
    step = 1 + 4 * _BATCH // weights.shape[1]
    starts = range(first, stop, step)
    places = np.searchsorted(ids.astype(np.int64), [*starts, stop])
    for start, low, high in zip(starts, places, places[1:], strict=False):
        rows = np.zeros((min(step, stop - start), weights.shape[1]), np.float32)
        rows[ids[low:high].astype(np.int64) - start] = weights[low:high]
        yield rows


def blocks(head: bytes, stream: BinaryIO) -> Iterator[bytes]:
    """What has been read of a stream, and then the rest."""
    return chain([head], iter(partial(stream.read, _PIECE_BYTES), b""))


def read_numbers(blocks: Iterable[bytes], enough: float = np.inf) -> np.ndarray:
    """The numbers in a text, as float32, or BadNumber. Reading stops soon after `enough`."""
    parts, total, lines, unfinished = [], 0, 0, b""
    for block in chain(blocks, [b" "]):
        piece = b" " + unfinished + block
        size = 1 + max(map(piece.rfind, _SPACES))
        text, unfinished = np.frombuffer(piece + PADDING, np.uint8), piece[size:]
        numbers = np.empty(size // 2, np.float32)
        count = _scan_numbers(text, size, numbers)
        if count < 0 or len(unfinished) > MAX_TOKEN_BYTES:
            at = ~count if count < 0 else size
            before = total + len(piece[:at].split()), lines + piece.count(b"\n", 0, at)
            raise BadNumber(piece[at:].split(maxsplit=1)[0], *before)
        parts.append(numbers[:count].copy())
        total, lines = total + count, lines + int(np.count_nonzero(text == LINE_FEED))
        if total >= enough:
            break
    return np.concatenate(parts)


@kernel
def _scan_numbers(text: np.ndarray, size: int, numbers: np.ndarray) -> int:
    """Returns their count, or the complement of a bad token's place. The text starts blank."""
    at, count = 0, 0
    while at + 1 < size:
        if _is_space(byte_at(text, at + 1)):
            at += 1
            continue
        length, value = quick_number(text, at)
        stop = at + length
        if length == 0:
            stop, value = any_number(text, at + 1, False)
        if stop == 0 or not _is_space(byte_at(text, stop)):
            return ~(at + 1)
        numbers[np.uint64(count)] = value
        at, count = stop, count + 1
    return count


@inline
def _is_space(byte: int) -> bool:
    return byte == SPACE or TAB <= byte <= RETURN
