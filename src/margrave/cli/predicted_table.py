"""Predictions as the columns of a table."""

from collections.abc import Iterable
from typing import Any, BinaryIO

import numpy as np

from margrave.data.tables import arrow
from margrave.data.tables.writer import Columns, label_column, write_table
from margrave.kernels.best import best_classes
from margrave.model import Model

_HEADINGS = {"scores": "score", "probabilities": "probability"}


def write_predictions(
    stream: BinaryIO, path: str, model: Model, batches: Iterable[Any], values: str | None,
    top: int | None,
) -> None:  # fmt: skip
    """Write the kept columns, then the labels, or else the `values` that the batches hold."""
    names = model.classes.names
    labels = label_column(names, model.classes.values, path)

    def ranked(batch: np.ndarray, best: np.ndarray) -> Columns:
        columns = []
        for rank, classes in enumerate(best.T, 1):
            columns.append((f"label_{rank}", labels.take(arrow.of_numbers(classes))))
            if values:
                chosen = arrow.of_numbers(batch[np.arange(len(batch)), classes])
                columns.append((f"{_HEADINGS[values]}_{rank}", chosen))
        return columns

    def predicted(batch: np.ndarray) -> Columns:
        if top:
            return ranked(batch, best_classes(batch, top))
        if values:
            return list(zip(names or ["prediction"], map(arrow.of_numbers, batch.T), strict=True))
        if batch.ndim == 1:
            return [("prediction", labels.take(arrow.of_numbers(batch)))]
        lists = [",".join(names[at] for at in row.nonzero()[0]) for row in batch]
        return [("prediction", arrow.of_texts(lists))]

    def kept(chunk: Any) -> Columns:
        found = chunk and chunk.kept
        return list(zip(found.schema.names, found.columns, strict=True)) if found else []

    write_table(stream, path, (kept(chunk) + predicted(batch) for batch, chunk in batches))
