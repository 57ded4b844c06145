"""Writing predictions as a table, in the format that the output's name shows."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from itertools import chain
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import compute, csv

from margrave.data.sources import TABLE_SUFFIXES, suffixes
from margrave.data.tables import arrow, is_parquet
from margrave.errors import DataError

_FORMULA = r"^(\s*[-=+@＝＋－＠]\s*\S|[\t\r])"
_NUMBER = r"^[-+][0-9.,]+([eE][-+]?[0-9]+)?$"  # with either decimal mark
_ROW_GROUP_BYTES = 4 << 20

Columns = list[tuple[str, pa.Array]]


def label_column(names: Sequence[str], values: np.ndarray, path: str) -> pa.Array:
    """A model's classes: as they were spelled, or in Parquet with their type."""
    if is_parquet(path) and values.dtype.kind in "biuf":
        numbers = arrow.of_numbers(values.view(np.uint8) if values.dtype == bool else values)
        return numbers.cast(pa.from_numpy_dtype(values.dtype))
    return arrow.of_texts(names)


def write_table(stream: BinaryIO, path: str, parts: Iterable[Columns]) -> None:
    """Nothing is written until the first rows have come."""
    batches, (suffix, archive) = map(_batch_of, parts), suffixes(path)
    first = next(batches)
    with ExitStack() as opened:
        if archive:
            from fsspec.compression import compr
            from fsspec.utils import infer_compression

            codec = infer_compression(f"table{archive}".replace("zstd", "zst"))
            own = opened.enter_context(open(stream.fileno(), "wb", closefd=False))
            stream = opened.enter_context(compr[codec](own, mode="wb"))
        try:
            alike = (b if b.schema == first.schema else _like(b, first) for b in batches)
            if is_parquet(path):
                _write_parquet(stream, first.schema, chain([first], alike))
            else:
                delimiter = "\t" if TABLE_SUFFIXES.get(suffix) == "tsv" else ","
                _write_csv(stream, delimiter, chain([first], alike))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"the columns of --keep cannot be written so ({error})") from None


def _batch_of(columns: Columns) -> pa.RecordBatch:
    names = [name for name, _ in columns]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"--keep {twice} would give the output two columns of that name")
    return pa.RecordBatch.from_arrays([column for _, column in columns], names)


def _like(batch: pa.RecordBatch, first: pa.RecordBatch) -> pa.RecordBatch:
    """Parts may type a column differently. Text never becomes a number, as 007 would change."""
    for ours, theirs in zip(batch.schema, first.schema, strict=True):
        if arrow.is_text(ours.type) and not arrow.is_text(theirs.type):
            raise DataError(f"the column {theirs.name!r} holds text only in some of the parts")
    return batch.rename_columns(first.schema.names).cast(first.schema)


def _write_parquet(stream: BinaryIO, schema: pa.Schema, batches: Iterator[Any]) -> None:
    from pyarrow import parquet

    repeating = [column.name for column in schema if not pa.types.is_floating(column.type)]
    with parquet.ParquetWriter(stream, schema, use_dictionary=repeating) as writer:
        group, size = [], 0
        for batch in batches:
            group.append(batch)
            if (size := size + batch.nbytes) >= _ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _write_csv(stream: BinaryIO, delimiter: str, batches: Iterator[Any]) -> None:
    for number, batch in enumerate(batches):
        names = _inert(arrow.of_texts(batch.schema.names)).to_pylist()
        batch = pa.RecordBatch.from_arrays(list(map(_inert, batch.columns)), names)
        text = pa.BufferOutputStream()
        csv.write_csv(batch, text, csv.WriteOptions(include_header=not number, delimiter=delimiter))
        stream.write(text.getvalue())
        stream.flush()


def _inert(column: pa.Array) -> pa.Array:
    """Text with an apostrophe before what a spreadsheet would run as a formula."""
    if not (arrow.is_text(column.type) or column.type in (pa.binary(), pa.large_binary())):
        return column
    column = column.cast(pa.string())
    is_number = compute.match_substring_regex(column, _NUMBER)
    return compute.if_else(
        is_number, column, compute.replace_substring_regex(column, _FORMULA, r"'\1")
    )
