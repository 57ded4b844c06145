"""LIBLINEAR's `predict`."""

import math
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from margrave.compat.liblinear.training import id_zero_refusal
from margrave.data.sources import expand
from margrave.errors import ModelError
from margrave.exchange.tables import exactly, formatted
from margrave.files import atomic_output, check_output
from margrave.model import Model, load
from margrave.prediction import Reading, winners

Scored = Iterator[tuple[np.ndarray, np.ndarray]]  # each batch's scores and true labels


def predict(data: str, model_path: str, output: str, probabilities: bool) -> list[str]:
    """Write the predictions, and give the lines that sum them up."""
    check_output(output, [model_path, *expand(data)])
    model = load(model_path, state=False)
    if "solver_type" not in model.options:
        raise ModelError(
            f"{model_path} is not LIBLINEAR's; use `margrave predict`, or convert it with "
            "`margrave export --format liblinear`"
        )
    if probabilities and not model.predictor.has_probabilities:
        raise ModelError("probability output is only supported for logistic regression")
    with atomic_output(output) as out:
        if model.task == "regress":
            return _regress(_scored(model, data), out)
        return _classify(model, _scored(model, data), out, probabilities)


def _scored(model: Model, data: str) -> Scored:
    for batch in model.predictor.batches(data, Reading(ignore_id_zero=True), grades=True):
        assert batch.chunk is not None and batch.chunk.grades is not None
        if not batch.chunk.rows.ids.all():
            raise id_zero_refusal(data)
        yield batch.scores, batch.chunk.grades


def _classify(model: Model, batches: Scored, out: BinaryIO, probabilities: bool) -> list[str]:
    labels, order = model.classes.values, model.options["label_order"]
    lines = np.array([b"%d\n" % label for label in labels], dtype=object)
    if probabilities:
        out.write(b"labels" + b"".join(b" %d" % label for label in labels[order]) + b"\n")
    right, rows, convert = 0, 0, model.predictor.converter("probabilities")
    for scores, truth in batches:
        best = winners(scores)
        if probabilities:
            table = np.column_stack([labels[best], convert(scores)[:, order]])
            out.writelines(formatted(b"%d" + b" %g" * len(labels) + b"\n", table))
        else:
            out.write(b"".join(lines[best].tolist()))
        right, rows = right + int((labels[best] == truth).sum()), rows + len(truth)
    return [f"Accuracy = {right / rows * 100:g}% ({right}/{rows})"]


def _regress(batches: Scored, out: BinaryIO) -> list[str]:
    """Sums are taken about the first row, so that a large mean does not cancel the variances."""
    sums, error, origin = np.zeros((3, 3)), 0.0, None
    for scores, truth in batches:
        out.write(exactly(scores, b"\n"))
        table = np.column_stack([np.ones(len(truth)), scores, truth])
        origin = table[0] * [0, 1, 1] if origin is None else origin
        sums += (table - origin).T @ (table - origin)
        error += np.square(scores[:, 0] - truth).sum()
    rows = sums[0, 0]
    moments = sums[1:, 1:] - np.outer(sums[0, 1:], sums[0, 1:]) / rows
    spread = moments[0, 0] * moments[1, 1]
    correlation = moments[0, 1] ** 2 / spread if spread > 0 else math.nan
    return [
        f"Mean squared error = {error / rows:g} (regression)",
        f"Squared correlation coefficient = {correlation:g} (regression)",
    ]
