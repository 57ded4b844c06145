"""From what users pass as data to a training set."""

from typing import Any, NamedTuple

import numpy as np

from margrave.data.arrays import as_rows
from margrave.data.dataset import Dataset
from margrave.data.labels import classes_of_array, classes_of_spellings
from margrave.data.sources import display_name, is_paths
from margrave.data.survey import Columns, compact, measure
from margrave.data.weighting import Tally, Weighting, checked_row_weights, weigh
from margrave.errors import DataError, OptionError
from margrave.kernels.rows import Rows
from margrave.options import Options
from margrave.progress import Progress


class TrainingSet(NamedTuple):
    data: Dataset
    weighting: Weighting
    columns: Columns
    width: int


def load_training_set(
    data: Any, y: Any, weights: Any, options: Options, threads: int, progress: Progress
) -> TrainingSet:
    row_weights = None
    if weights is not None:
        from margrave.data.weights import read_weights

        if is_paths(weights):
            weights = np.concatenate([np.empty(0), *read_weights(weights)])
        row_weights = checked_row_weights(weights)
    rows: Rows
    if is_paths(data):
        from margrave.data.svmlight import SvmlightReader, concatenate

        if y is not None:
            raise OptionError("files carry their own labels, so y must not be given")
        reader = SvmlightReader(data, threads=threads, on_progress=progress.reading)
        chunk = concatenate(reader)
        rows, labels, width = chunk.rows, chunk.labels, chunk.width
        classes, class_of_label = classes_of_spellings(reader.spellings)
        source = display_name(reader.sources[0]) if len(reader.sources) == 1 else "the data"
    else:
        if y is None:
            if not isinstance(data, tuple | list) or len(data) != 2:
                raise OptionError("a matrix needs labels: pass X and y")
            data, y = data
        rows, width = as_rows(data, threads)
        classes, labels = classes_of_array(y)
        class_of_label, source = np.arange(len(classes)), "y"
        if not rows.size():
            raise DataError("the matrix has no rows")
    for name, values in ("labels", labels), ("weights", row_weights):
        if values is not None and len(values) != rows.size():
            raise DataError(f"there are {rows.size():,} rows but {len(values):,} {name}")
    tally = Tally.of(labels, row_weights, len(class_of_label))
    weighting = weigh(classes, class_of_label, tally, options.class_weight, source)
    rows, columns = compact(rows, width, threads)
    shape = measure(rows, columns.features, weighting.heaviest, threads)
    dataset = Dataset(weighting.block(rows, labels, row_weights), shape)
    return TrainingSet(dataset, weighting, columns, width)
