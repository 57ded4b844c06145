"""Measuring the real LIBLINEAR, with its default solver. It tells nothing of its passes.

Its package parses text in Python, far slower than its own program, so Margrave reads for it.
"""

import sys
import time
from typing import Any

import numpy as np
from scipy.sparse import csr_matrix

from margrave.compare.trial import Outcome, Trial
from margrave.data.budget import peak_memory
from margrave.data.chunks import concatenate
from margrave.data.inputs import format_of, open_paths
from margrave.data.labels import classes_of_spellings
from margrave.errors import DataError
from margrave.model import Model
from margrave.options import Options

_MOST_WIDTH = 2**31 - 2  # its ids are ints from 1, and the bias takes one


def measure(trial: Trial) -> Outcome:
    # With Numba, the package would spend a second and 100 MB compiling a copy of the rows.
    sys.modules["numba"] = None  # type: ignore[assignment]
    from liblinear import liblinearutil

    import margrave.kernels.cache  # noqa: F401 (no method's start-up is timed)

    options, start = Options(**trial.options, solver="block"), time.perf_counter()
    text_format = format_of(trial.train, options)
    reader = open_paths(trial.train, text_format, threads=options.threads)
    chunk = concatenate(reader)
    if chunk.weights is not None and (chunk.weights != 1).any():
        raise DataError("LIBLINEAR cannot weigh rows")
    if (width := chunk.width) > _MOST_WIDTH:
        raise DataError(f"LIBLINEAR takes no feature id above {_MOST_WIDTH - 1:,}")
    classes, class_of_label = classes_of_spellings(reader.spellings)
    matrix = csr_matrix(tuple(chunk.rows)[::-1], (len(chunk), width))
    problem = liblinearutil.problem(class_of_label[chunk.labels], matrix)
    used = np.zeros(width, bool)
    used[chunk.rows.ids] = True
    del chunk, matrix
    found = liblinearutil.train(problem, f"-c {options.C!r} -B 1 -q")
    seconds, peak = time.perf_counter() - start, peak_memory()

    table, ids = _table(found, width), np.flatnonzero(used).astype(np.uint32)
    model = Model(classes, width, ids, table[ids], table[-1], {}, None, text_format)
    tested = model.evaluate(trial.test, **options.for_held_out, ignore_id_zero=trial.ignore_id_zero)
    return Outcome([(None, seconds, tested.accuracy)], peak)


def _table(model: Any, width: int) -> np.ndarray:
    """Weights [width + 1, lanes] in the order of our classes; LIBLINEAR's come as it met them."""
    labels = model.get_labels()
    lanes = len(labels) if len(labels) > 2 else 1
    table = np.ctypeslib.as_array(model.w, (width + 1, lanes)).astype(np.float32)
    if lanes == 1:
        return table if labels[0] == 1 else -table
    return table.take(np.argsort(labels), axis=1)
