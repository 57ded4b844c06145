"""LIBLINEAR's training command and its model file."""

from itertools import takewhile
from pathlib import Path

import numpy as np

from .cases import Case
from .datasets import svmlight_file
from .settings import LIBLINEAR_COMMAND, LIBLINEAR_SOLVERS, Setting
from .workspace import Workspace


def train(
    space: Workspace, case: Case, setting: Setting, tol: float, model: Path
) -> list[str | Path]:
    options = f"-q -B 1 -s {LIBLINEAR_SOLVERS[case.loss][setting.solver]} -c {case.C} -e {tol}"
    return [LIBLINEAR_COMMAND, *options.split(), svmlight_file(space, case.dataset), model]


def read_weights(model: Path) -> np.ndarray:
    """One column for each class in sorted order, or only the greater label's if there are two."""
    with model.open() as lines:
        header = dict(line.split(maxsplit=1) for line in takewhile("w\n".__ne__, lines))
        weights = np.loadtxt(lines, ndmin=2)
    labels = [int(label) for label in header["label"].split()]
    if len(labels) == 2:
        return weights if labels[0] > labels[1] else -weights
    return weights[:, np.argsort(labels)]
