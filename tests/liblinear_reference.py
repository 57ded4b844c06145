"""Small problems, and LIBLINEAR's objective and programs."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

FEATURES = 8


def write_rows(path, labels, rows=120, seed=0):
    """Noisy rows of these labels, which first appear in this order; real targets for none.

    The last row is empty, so that without a bias its scores tie. Id 3 never occurs.
    """
    random = np.random.default_rng(seed)
    centres = np.random.default_rng(1).normal(size=(max(len(labels), 1), FEATURES))
    places = np.append(np.arange(len(centres)), random.integers(len(centres), size=rows))[:rows]
    X = (centres[places] / 2 + random.normal(size=(rows, FEATURES))).round(3)
    X *= random.random(X.shape) < 0.7
    X[-1] = X[:, 2] = 0
    noise = random.normal(size=rows)
    y = np.array(labels)[places] if labels else (X @ centres[0] + 3 + noise).round(3)
    pairs = ("".join(f" {i}:{x}" for i, x in enumerate(row, 1) if x) for row in X)
    Path(path).write_text("".join(f"{a}{b}\n" for a, b in zip(y, pairs, strict=True)))
    return X, y


def original(program, *arguments):
    """What `liblinear-train` or `liblinear-predict` prints."""
    if not (path := shutil.which(f"liblinear-{program}")):
        pytest.skip("LIBLINEAR's programs are not installed")
    command = [path, *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def parts(path):
    """A model file's header and its table of weights."""
    header, table = Path(path).read_text().split("\nw\n")
    return header, np.loadtxt(table.splitlines(), ndmin=2)


def objective(path, X, y, solver, C=1.0, p=0.1, factors=None, free_bias=False):
    header, W = parts(path)
    fields = dict(line.split(maxsplit=1) for line in header.splitlines())
    if len(W) > X.shape[1]:
        X = np.column_stack([X, np.full(len(X), float(fields["bias"]))])
    scores, penalised = X @ W, W[:-1] if free_bias else W
    penalty = np.abs(penalised).sum() if solver in (5, 6) else np.square(penalised).sum() / 2
    if solver > 10:
        excess = np.maximum(np.abs(scores[:, 0] - y) - p, 0)
        return penalty + C * (excess ** (1 if solver == 13 else 2)).sum()
    own = y[:, None] == np.array(fields["label"].split(), int)[: W.shape[1]]
    factor = np.array([(factors or {}).get(label, 1) for label in y])
    if solver == 4:
        return penalty + C * factor @ ((scores + ~own).max(axis=1) - scores[own])
    margins = np.where(own, scores, -scores)
    losses = np.maximum(1 - margins, 0) ** (1 if solver == 3 else 2)
    if solver in (0, 6, 7):
        losses = np.logaddexp(0, -margins)
    return penalty + C * (np.where(own | (W.shape[1] == 1), factor[:, None], 1) * losses).sum()
