"""Predictions as lines of text, with numbers in the style of `%.7g`."""

import numpy as np

from margrave.data.tags import Tags
from margrave.data.text.pairs import COLON, COMMA, LINE_FEED, TAB
from margrave.data.text.writing import (
    NUMBER_BYTES,
    SLACK,
    TABLES,
    Names,
    Tables,
    list_bytes,
    write_byte,
    write_name,
    write_number,
)
from margrave.kernels.jit import kernel
from margrave.threads import even_ranges, parallel_map


def format_rows(table: np.ndarray, threads: int) -> list[memoryview]:
    """Tab-separated lines, in pieces to be written in order."""
    values = np.ascontiguousarray(table, np.float32)

    def format_range(bounds: tuple[int, int]) -> memoryview:
        part = values[bounds[0] : bounds[1]]
        text = np.empty(part.size * NUMBER_BYTES + SLACK, np.uint8)
        return text[: _write_table(part, TABLES, text)].data

    return parallel_map(format_range, even_ranges(len(values), threads), threads)


def format_lists(tags: Tags, names: Names, values: np.ndarray) -> memoryview:
    """A line of names and commas for each row. With a value for each tag, `name:value`."""
    size = list_bytes(tags, names) + len(tags.offsets) + values.size * NUMBER_BYTES
    text, values = np.empty(size + SLACK, np.uint8), values.astype(np.float32).ravel()
    return text[: _write_lists(tags, names, values, TABLES, text)].data


@kernel
def _write_table(values: np.ndarray, tables: Tables, text: np.ndarray) -> int:
    end = 0
    for row in range(len(values)):
        for column in range(values.shape[1]):
            end = write_byte(TAB, text, write_number(values[row, column], False, tables, text, end))
        write_byte(LINE_FEED, text, end - 1)
    return end


@kernel
def _write_lists(
    tags: Tags, names: Names, values: np.ndarray, tables: Tables, text: np.ndarray
) -> int:
    end = 0
    for row in range(len(tags.offsets) - 1):
        start, stop = tags.offsets[row], tags.offsets[row + 1]
        for at in range(start, stop):
            end = write_name(names, tags.classes[at], text, end)
            if len(values):
                end = write_number(values[at], False, tables, text, write_byte(COLON, text, end))
            end = write_byte(COMMA, text, end)
        end = write_byte(LINE_FEED, text, end - (stop > start))
    return end
